"""Collects ONNX's nodes and constants, and turns symbolic sizes into arithmetic on the inputs' shapes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import helper

from ...compiler.ir import Array, DType, is_symbolic
from ...compiler.ir.sizes import Atom, Length


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.dtype)


class Writer:
    def __init__(self, taken: Sequence[str]) -> None:
        self.nodes: list[Any] = []
        self.prelude: list[Any] = []  # the sizes, which every subgraph may use
        self.constants: dict[str, Array] = {}
        self.symbols: list[str] = []
        self._names = (name for n in itertools.count() if (name := f"v{n}") not in taken)
        self._small: dict[tuple[Any, ...], str] = {}
        self._sizes: dict[tuple[Length, tuple[str, ...]], str] = {}

    def name(self) -> str:
        return next(self._names)

    def several(self, operator: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        outputs = [self.name() for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.several(operator, inputs, 1, **attributes)[0]

    def cast(self, x: str, dtype: DType) -> str:
        return self("Cast", x, to=element_type(dtype))

    def weight(self, array: Array) -> str:
        self.constants[name := self.name()] = array
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array = np.array(value, dtype)
        key = array.dtype, array.shape, array.tobytes()
        return self._small.get(key) or self._small.setdefault(key, self.weight(array))

    @contextmanager
    def into(self, nodes: list[Any]) -> Iterator[list[Any]]:
        outer, self.nodes = self.nodes, nodes
        yield nodes
        self.nodes = outer

    def size(self, length: Length, symbols: Sequence[str] | None = None) -> str:
        """As an int64 vector of one element."""
        if not is_symbolic(length):
            return self.constant([length])
        given = tuple(self.symbols if symbols is None else symbols)
        if (length, given) not in self._sizes:
            with self.into(self.prelude):
                terms = []
                for atoms, coefficient in length.terms.items():
                    factors = [self._atom(atom, given) for atom in atoms] + [self.size(coefficient)] * (
                        coefficient != 1 or not atoms
                    )
                    terms.append(functools.reduce(self._of_two("Mul"), factors))
                self._sizes[length, given] = functools.reduce(self._of_two("Add"), terms)
        return self._sizes[length, given]

    def _of_two(self, operator: str) -> Callable[[str, str], str]:
        return functools.partial(self, operator)

    def _atom(self, atom: Atom, symbols: Sequence[str]) -> str:
        if not atom.function:
            return symbols[atom.number]
        x, *others = (self.size(operand, symbols) for operand in atom.operands)
        if atom.function == "quotient":
            return self("Div", self("Sub", x, self("Mod", x, *others)), *others)
        if atom.function == "positive_part":
            return self("Max", x, self.size(0))
        reached = self("LessOrEqual", self.constant([2**n for n in range(63)]), x)
        return self("ReduceSum", self.cast(reached, DType.of(np.int64)))

    def scalar(self, length: Length) -> str:
        return self("Squeeze", self.size(length)) if is_symbolic(length) else self.constant(length)

    def shape(self, lengths: Sequence[Length]) -> str:
        return (
            self("Concat", *map(self.size, lengths), axis=0)
            if any(map(is_symbolic, lengths))
            else self.constant(lengths)
        )

    def reshape(self, x: str, shape: Sequence[Length]) -> str:
        return self("Reshape", x, self.shape(shape), **{"allowzero": 1} if 0 in shape else {})

    def range(self, length: Length) -> str:
        return self("Range", self.constant(0), self.scalar(length), self.constant(1))
