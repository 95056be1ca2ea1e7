"""A strip: the few neighbouring rows that a block of registers has, each with a scope of its own.

    before:  for n < 4: y[96 * (i + n) + 192 * ((i + n) // 56)]      a division and an address for each row
    after:   at = 96 * i + 192 * (i // 56)      y[at], y[at + 96], ...

That needs strips which the loop's end never cuts, and for the division, which never straddle two lines of an image.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ...ir import divides
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value
from ...loops.index import Expr, Index, Quotient, Var
from ...loops.ir import Loop


class Row(NamedTuple):
    """The last of the loop stands in for those past its end."""

    var: Var
    position: Value
    displacement: int
    is_inside: Value | None
    values: dict[Expr, Value]  # of what is the same all along it

    def within(self, scope: Scope) -> Scope:
        return scope.bind(self.var, self.position, displacement=self.displacement).given(self.values)


def strip_of_rows(scope: Scope, loop: Loop, first: Value, height: int, expressions: Iterable[Expr]) -> list[Row]:
    """From `first`, a multiple of `height`. Each has the values of those `expressions` that need no further loop."""
    var, end, is_ragged = loop.var, first.like(scope.extent(loop)), may_be_ragged(loop, height)
    of_row = [x for x in expressions if x is not var and x.variables <= {*scope.bound, var}]
    rows: list[Row] = []
    for n in range(height):
        shared = {x: value for x, value in rows[0].values.items() if _is_shared(x, var, height)} if rows else {}
        if n and is_ragged:
            row = Row(var, (first + n).at_most(end - 1), 0, first + n < end, shared)
        else:
            row = Row(var, first, n, None, shared)
        inner = row.within(scope).emit(of_row)
        rows.append(row._replace(values={x: inner[x] for x in of_row}))
    return rows


def is_regular(loop: Loop, height: int, index: Index) -> bool:
    """Whether the rows of every strip are equally far apart there."""
    others = (term for term in index.terms if term is not loop.var)
    return not may_be_ragged(loop, height) and all(_is_shared(term, loop.var, height) for term in others)


def _is_shared(expr: Expr, var: Var, height: int) -> bool:
    """Whether it is the same for all the rows of a strip."""
    if var not in expr.variables:
        return True
    if not isinstance(expr, Quotient):
        return False
    is_aligned = divides(height, expr.divisor) and expr.index.starts_whole_vectors(var, height)
    return is_aligned or all(_is_shared(term, var, height) for term in expr.index.terms)
