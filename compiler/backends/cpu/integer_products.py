"""Integer dot products: where both factors are small whole numbers, and a scale holds for a run of them.

    before:  total += f32(a[k]) * (f32(b[k]) * scale)          for each k in a run
    after:   total += f32(sum(a[k] * b[k])) * scale

The sum is exact, and `dot_instructions.py` adds several products to it at once.
"""

from typing import NamedTuple

from ... import primitives as p
from ...ir import FLOAT32
from ...loops.index import Expr, ordered
from ...loops.ir import Apply, Constant, Matmul
from ...primitives import special
from .operands import Vectors

_RUNS = (128, 64, 32, 16, 8)


class IntegerFactors(NamedTuple):
    left: Expr
    right: Expr
    scale: Expr | None
    run: int
    left_bits: int  # each fits in a signed integer of one bit more
    right_bits: int


def integer_factors(stage: Matmul, lanes: int) -> IntegerFactors | None:
    """`lanes` is that of float32."""
    right, inner = stage.right, stage.inner.var
    is_scaled = isinstance(right, Apply) and right.op is p.multiply
    for factor, scale in (right.operands, right.operands[::-1]) if is_scaled else [(right, None)]:
        if (a := _integer(stage.left)) and (b := _integer(factor)):
            for run in (run for run in _RUNS if 2 * lanes <= run <= inner.extent):
                scales = Vectors(scale or Constant(FLOAT32.scalar(1)), inner, run)
                if scales.lane not in scales.parts[0].variables and 2 ** (_bits(a) + _bits(b)) * run // lanes < 2**31:
                    return IntegerFactors(a, b, scale, run, _bits(a), _bits(b))
    return None


def _integer(expr: Expr) -> Expr | None:
    if not (isinstance(expr, Apply) and expr.op is p.cast and expr.dtype == FLOAT32):
        return None
    (source,) = expr.operands
    return source if source.dtype.kind in "iu" and source.dtype.itemsize <= 2 else None


def _bits(root: Expr) -> int:
    """Its magnitude is at most 2 to this power."""
    found: dict[Expr, int] = {}
    for expr in ordered([root]):
        most = found[expr] = 8 * expr.dtype.itemsize - (expr.dtype.kind == "i")
        if not isinstance(expr, Apply):
            continue
        first, last = expr.operands[0], expr.operands[-1]
        keeps_its_value = first.dtype.kind == "u" or first.dtype.kind == expr.dtype.kind
        if expr.op is p.cast and keeps_its_value:
            found[expr] = min(most, found[first])
        elif expr.op is p.where:
            found[expr] = max(found[operand] for operand in expr.operands[1:])
        elif expr.op is special.shift_right and isinstance(last, Constant) and last.number >= 0:
            found[expr] = max(0, found[first] - int(last.number))
    return found[root]
