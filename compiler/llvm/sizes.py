"""Computes a kernel's symbolic sizes, each once, at its entry."""

import functools
import operator
from collections.abc import Callable

from ..ir import INT64, Size
from ..ir.sizes import Atom
from .builder import Function
from .values import Value, constant, select


def provide_sizes(code: Function, load_symbol: Callable[[int], Value]) -> None:
    """From now on a `Size` can stand wherever a number can. `load_symbol` is given a symbol's number."""

    @functools.cache
    def atom_value(atom: Atom) -> Value:
        if not atom.function:
            return load_symbol(atom.number)
        x, *others = (constant(code, operand, INT64) for operand in atom.operands)
        if atom.function == "quotient":
            return select(x < 0, ~(~x / others[0]), x / others[0]) if atom.low < 0 else x / others[0]
        if atom.function == "positive_part":
            return x.at_least(0)
        return 64 - Value(code, code.call("i64", "llvm.ctlz.i64", str(x), "i1 false"), INT64)

    @functools.cache
    def value_of_size(size: Size) -> str:
        with code.at_entry():
            products = [
                functools.reduce(operator.mul, map(atom_value, atoms), constant(code, coefficient, INT64))
                for atoms, coefficient in size.terms.items()
            ]
            return functools.reduce(operator.add, products).name

    code.value_of_size = value_of_size
