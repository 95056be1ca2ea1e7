"""Parts of matrices, as formulas."""

import functools
import math
from collections.abc import Callable

from .. import primitives as p
from ..ir import DType, Lengths, least
from ..primitives.formulas import Formula, select
from ..primitives.indexing import picked_along
from ..primitives.windows import every


def positions(length: int) -> Formula:
    return Formula(p.iota(shape=(length,)))


def past_diagonal(shape: Lengths) -> Formula:
    """How far each element is to the right of it."""
    return positions(shape[-1]) - as_column(positions(shape[-2]))


def identity(shape: Lengths, dtype: DType) -> Formula:
    return past_diagonal(shape).equals(0).astype(dtype).broadcast_to(shape)


def lower(a: Formula, k: int = 0) -> Formula:
    return select(past_diagonal(a.shape) <= k, a, 0)


def upper(a: Formula, k: int = 0) -> Formula:
    return select(past_diagonal(a.shape) >= k, a, 0)


def corner(a: Formula, rows: int, columns: int, top: int = 0, left: int = 0) -> Formula:
    """With zeros for whatever lies outside `a`."""
    return Formula(p.framed(a.node, len(a.shape) - 2, [-top, -left], [rows, columns]))


def diagonal(a: Formula) -> Formula:
    """In a matrix that has been flattened, it is every (columns + 1)th element."""
    *batch, rows, columns = a.shape
    flat = every(a.reshape(*batch, rows * columns).node, len(batch), columns + 1)
    return Formula(p.framed(flat, len(batch), [0], [least(rows, columns)]))


def as_row(x: Formula) -> Formula:
    return x.reshape(*x.shape[:-1], 1, x.shape[-1])


def as_column(x: Formula) -> Formula:
    return x.reshape(*x.shape, 1)


def rows_picked(a: Formula, order: Formula) -> Formula:
    return Formula(picked_along(a.node, as_column(order).node, len(a.shape) - 2))


def only_if(holds: Formula, x: Formula) -> Formula:
    """NaN in each matrix, or vector, for which it does not. `holds` has the batch's axes and two of length 1."""
    nan = complex(math.nan, math.nan) if x.dtype.kind == "c" else math.nan
    return select(holds.reshape(*holds.shape[: len(x.shape)]), x, nan)


def all_of(tests: list[Formula]) -> Formula:
    return functools.reduce(Formula.__and__, tests)


def side_by_side(solve: Callable[[Formula], Formula], b: Formula, axes: int) -> Formula:
    """For a `solve` whose matrices lack the first `axes` of `b`. Those become more columns of one right-hand side."""
    order = (*range(axes, len(b.shape) - 1), *range(axes), len(b.shape) - 1)
    moved = Formula(p.permute(b.node, axes=order))
    x = solve(moved.reshape(*b.shape[axes:-1], math.prod(b.shape[:axes]) * b.shape[-1]))
    return Formula(p.permute(x.reshape(*moved.shape).node, axes=p.inverse_order(order)))
