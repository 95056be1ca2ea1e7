"""Unroll-and-jam: several sums of products share each load of an operand that they have in common.

    before:  for i: for c: y[i, c] = sum(x[i + k, c] * w[k, c] over k)            two loads for each product
    after:   for i in steps of 4: for c: for k: load w[k, c], and add to 4 sums    one and a quarter

It is to a depthwise convolution what the register tile is to a matmul.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...ir import is_symbolic, surely, typical
from ...llvm.scope import Scope
from ...llvm.values import Variable, constant, count
from ...loops.index import ordered
from ...loops.ir import Apply, Load, Loop, Nest
from ...primitives import multiply, reduce_sum
from .epilogues import Epilogue
from .strips import strip_of_rows
from .target import Target
from .vector_loop import SHORT_SUM, emit_loop

_ROWS, _VECTORS = 4, 2  # of sums in registers
_MOST_UNROLLED = 9  # terms. Each load then has one stride, which the hardware can prefetch.


class Jam(NamedTuple):
    nest: Nest
    rows: Loop
    vector: Loop
    reducing: Sequence[Loop]
    lanes: int
    distant: Sequence[Load]  # from buffers that the caches do not hold


def plan_jam(nest: Nest, rows: Loop, vector: Loop, reducing: Sequence[Loop], target: Target) -> Jam | None:
    """If the nest is one short sum of products of two loads, of which one is the same for all the rows."""
    (store, *others), terms = nest.stores, math.prod(loop.var.extent for loop in reducing)
    product, lanes = store.value, target.lanes(store.buffer.dtype)
    if others or store.reduction is not reduce_sum or not isinstance(product, Apply) or product.op is not multiply:
        return None
    is_plain = all(isinstance(x, Load) and x.index.stride(vector.var) == 1 for x in product.operands)
    is_shared = any(rows.var not in x.variables for x in product.operands)
    is_short = not is_symbolic(terms) and terms <= SHORT_SUM and product.dtype == store.buffer.dtype
    if not (is_plain and is_shared and is_short and product.dtype.kind == "f"):
        return None
    wanted = lanes if surely(vector.var.extent <= lanes) else _VECTORS * lanes
    moving = (x for x in product.operands if isinstance(x, Load) and rows.var in x.index.terms)
    distant = [x for x in moving if typical(x.buffer.nbytes) > target.costs.second_cache and not x.buffer.is_scratch]
    return Jam(nest, rows, vector, reducing, wanted, distant) if typical(rows.var.extent) >= _ROWS else None


def emit_jammed(jam: Jam, scope: Scope, epilogue: Epilogue | None) -> None:
    nest, (store,), code, extent = jam.nest, jam.nest.stores, scope.code, scope.extent(jam.rows)

    def add_products(inner: Scope, loops: Sequence[Loop], totals: Sequence[Variable]) -> None:
        inner.emit(nest.expressions)
        if not loops:
            for row, total in zip(rows, totals, strict=True):
                a, b = map(row.within(inner).emit(nest.expressions).__getitem__, store.value.operands)
                total.set(a.intrinsic("fmuladd", b, total.get()))
        elif not any(x.limit for x in loops) and math.prod(x.var.extent for x in loops) <= _MOST_UNROLLED:
            for step in range(loops[0].var.extent):
                add_products(inner.bind(loops[0].var, first.like(0), displacement=step), loops[1:], totals)
        else:
            emit_loop(inner, loops[0], 1, lambda deeper: add_products(deeper, loops[1:], totals))

    def prefetch(inner: Scope, load: Load) -> None:
        """The last corner of the next rows' windows, which is new. The hardware loses track of interleaved rows."""
        for loop in jam.reducing:
            inner = inner.bind(loop.var, first.like(loop.var.extent - 1))
        ahead = load.index + _ROWS * load.index.terms[jam.rows.var]
        for row in rows:
            row.within(inner).emit(ordered(ahead.terms)).address(load.buffer, ahead).prefetch(jam.lanes)

    def sums(inner: Scope) -> None:
        for load in jam.distant:
            prefetch(inner, load)
        totals = [Variable(constant(code, 0, store.buffer.dtype, jam.lanes)) for _ in rows]
        add_products(inner, jam.reducing, totals)
        if epilogue:
            epilogue.emit(inner, finished, [total.get() for total in totals])
            return
        for row, total in zip(rows, totals, strict=True):
            row.within(inner).emit(ordered(store.index.terms)).store(store.buffer, store.index, total.get())

    with count(code, extent, _ROWS) as first:
        rows = strip_of_rows(scope, jam.rows, first, _ROWS, nest.expressions)
        finished = epilogue.rows(scope, first, _ROWS) if epilogue else []
        emit_loop(scope, jam.vector, jam.lanes, sums)
