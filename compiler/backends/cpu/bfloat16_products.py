"""Dot products of two bfloat16 operands, with AVX-512's instruction for them.

That instruction flushes subnormal numbers to zero, which a matmul here may not. So a sum counts only if it is too large
for that to have changed it. Any other is computed again, in float32.
"""

import math
from typing import NamedTuple

from ... import primitives as p
from ...ir import BFLOAT16, FLOAT32, INT64
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, count, select
from ...loops.index import Expr
from ...loops.ir import Apply, Matmul
from .operands import Vectors

_SMALLEST_NORMAL = 2.0**-126


class HalfFactors(NamedTuple):
    left: Expr
    right: Expr


def bfloat16_factors(stage: Matmul) -> HalfFactors | None:
    casts = [x for x in (stage.left, stage.right) if isinstance(x, Apply) and x.op is p.cast and x.dtype == FLOAT32]
    halves = [x.operands[0] for x in casts if x.operands[0].dtype == BFLOAT16]
    return HalfFactors(*halves) if len(halves) == 2 else None


def least_trusted(stage: Matmul, scope: Scope, rows: Value | int, lanes: int) -> Value:
    """Above this, all that flushing can lose is less than a rounding of the sum.

    A subnormal number on the right costs at most the left's largest times the smallest normal number, and a flushed sum
    that number once. One on the left could meet anything, so then no sum is trusted.
    """
    code, inner = scope.code, stage.inner.var
    left, largest = Vectors(stage.left, inner, lanes), Variable(constant(code, 0, FLOAT32, lanes))
    with count(code, rows) as row, count(code, -(-inner.extent // lanes)) as step:
        remaining = constant(code, inner.extent, INT64) - step * lanes
        size = abs(left.read(scope.bind(stage.rows.var, row), step, remaining=remaining))
        largest.set(largest.get().at_least(select((size > 0) & (size < _SMALLEST_NORMAL), math.inf, size)))
    found = largest.get()
    while found.lanes > 1:
        found = found.shuffle(range(0, found.lanes, 2)).at_least(found.shuffle(range(1, found.lanes, 2)))
    return (found + 1) * (_SMALLEST_NORMAL * 2**24) * constant(code, inner.extent, INT64).convert("sitofp", FLOAT32)
