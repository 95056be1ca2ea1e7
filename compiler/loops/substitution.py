"""Substitution: an expression with an index in place of a loop variable, simplified again.

before:  scale[k // 32]      k = 32 * group + lane
after:   scale[group]
"""

import math

from ..ir import BOOL, surely
from .index import Expr, Index, Quotient, Var, ordered
from .ir import Apply, Constant, Indirect, Load, Position, Within, as_index


def substituted(root: Expr, var: Var, position: Index, lanes: int) -> Expr:
    """`position` is a multiple of `lanes`, plus a lane."""
    terms: dict[Expr, Index] = {var: position}
    values: dict[Expr, Expr] = {}

    def moved(index: Index) -> Index:
        parts = (terms.get(term, Index.of(term)) * factor for term, factor in index.terms.items())
        return sum(parts, Index.of(index.constant)).bounded(index.low, index.high)

    for expr in (expr for expr in ordered([root]) if var in expr.variables):
        match expr:
            case Quotient():
                terms[expr] = _quotient(moved(expr.index), expr.divisor, lanes).bounded(expr.low, expr.high)
            case Indirect():
                terms[expr] = as_index(values[expr.operands[0]], expr.low, expr.high)
            case Load():
                values[expr] = Load(expr.buffer, moved(expr.index))
            case Position():
                values[expr] = Position(moved(expr.index), expr.dtype)
            case Within():
                values[expr] = _within(moved(expr.index), expr.length)
            case Apply():
                values[expr] = Apply(expr.op, tuple(values.get(x, x) for x in expr.operands), expr.dtype, expr.params)
    return values.get(root, root)


def _quotient(index: Index, divisor: int, lanes: int) -> Index:
    """In two steps, if the first leaves out the lane: `(8 * vector + lane) // 32` is `vector // 4`."""
    first = math.gcd(divisor, lanes) if type(divisor) is int else 1
    return index // first // (divisor // first)


def _within(index: Index, length: int) -> Expr:
    is_known = index.lies_within(length) or surely(index.high < 0) or surely(index.low >= length)
    return Constant(BOOL.scalar(index.lies_within(length))) if is_known else Within(index, length)
