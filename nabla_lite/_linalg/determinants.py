"""Determinants. The value is the product of the pivots, and the derivatives are taken from something else."""

import functools
import operator
from typing import NamedTuple

from .._array.operands import TensorLike
from .._array.products import product
from .._tracing import Tensor
from ..compiler import primitives as p
from ..compiler.ir import INT64, Node
from ..compiler.linalg import small
from ..compiler.linalg.factorizations import factored
from ..compiler.linalg.matrices import as_row, diagonal, past_diagonal, positions
from ..compiler.linalg.solves import log_det_change
from ..compiler.primitives.formulas import Formula, exp, from_parts, log, select
from .operands import Matrices, precision

_MOST_FOR_MINORS = 5  # rows


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _signed_product(factors: Formula, pivots: Node) -> Formula:
    """With a change of sign for each swap."""
    signed = select(Formula(pivots).astype(INT64).equals(positions(pivots.shape[-1]) + 1), factors, -factors)
    return Formula(product(signed.node, (pivots.ndim - 1,))).reshape(*pivots.shape[:-1])


def _log_change(a: Node, factors: Node, pivots: Node) -> Formula:
    return Formula(log_det_change(p.full(a.shape[:-2], 0, a.dtype), a, factors, pivots))


def _by_minors(a: Formula) -> Formula:
    """A polynomial, so its derivatives are right to every order, whatever the rank."""
    rows = small.entries(a)

    @functools.cache
    def minor(columns: tuple[int, ...]) -> Formula:
        row = rows[-len(columns)]
        if len(columns) == 1:
            return row[columns[0]]
        terms = (row[j] * minor(columns[:n] + columns[n + 1 :]) for n, j in enumerate(columns))
        return functools.reduce(operator.add, (-term if n % 2 else term for n, term in enumerate(terms)))

    return minor(tuple(range(len(rows)))).reshape(*a.shape[:-2])


def _nudged_from_singular(a: Node, factors: Node, pivots: Node) -> Formula:
    """The gradient is det(a) inv(a)', which stays accurate however small a pivot is, as long as it is not 0."""
    both = Formula(factors)
    size = as_row(abs(diagonal(both))).max(-1)
    least = select(size.equals(0), 1, size) * precision(both.dtype)
    both = select(past_diagonal(both.shape).equals(0) & both.equals(0), least, both)
    return _signed_product(diagonal(both), pivots) * exp(_log_change(a, both.node, pivots))


def det(x: TensorLike, /) -> Tensor:
    """The determinant. Its gradient is the matrix of cofactors, at a singular matrix too."""
    given = Matrices("det", x)
    _, factors, pivots = known = factored(given.a)
    value = _signed_product(diagonal(Formula(factors)), pivots) + 0  # which is never -0
    is_small = 0 < given.a.shape[-1] <= _MOST_FOR_MINORS
    return given.result(
        p.overwrite(value.node, (_by_minors(given.a) if is_small else _nudged_from_singular(*known)).node)
    )


def slogdet(x: TensorLike, /) -> SlogdetResult:
    """The determinant's sign and the logarithm of its size, which stay in range where it does not. 0 and -inf for 0."""
    given = Matrices("slogdet", x)
    _, factors, pivots = known = factored(given.a)
    pivot_values, change = diagonal(Formula(factors)), _log_change(*known)
    sizes = abs(pivot_values)
    sign = _signed_product(pivot_values / select(sizes.equals(0), 1, sizes), pivots) + 0
    turn = exp(from_parts(0, change.imag)) if change.dtype.kind == "c" else None
    logarithm = log(sizes).sum(-1).reshape(*given.batch) + change.real
    return SlogdetResult(given.result(sign * turn if turn else sign), given.result(logarithm))
