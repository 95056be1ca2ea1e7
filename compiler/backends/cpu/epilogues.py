"""Register epilogues: a light map that follows a matmul, or a jammed sum, takes its values before they are stored.

    before:  for each block: tile[block] = sums            for i, j: y[i, j] = max(tile[i, j] + b[j], 0)
    after:   for each block: y[block] = max(sums + b, 0)

That spares a pass over the tile, and the next block's arithmetic hides the wait for `y`'s memory. The map's code is
repeated for each row of the block, so a heavy one stays a stage of its own.
"""

import itertools
import math
from collections.abc import Container, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from ...costs import CostModel
from ...ir import typical
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value
from ...loops.index import Index, Var, flatten, ordered
from ...loops.ir import Buffer, Load, Loop, Nest, Order, Position, Stage, Store, Within, reads
from ...loops.substitution import substituted
from .strips import Row, strip_of_rows
from .target import Target


class Sums(NamedTuple):
    """What a stage leaves in scratch. The last two loops are the rows and the columns of its blocks."""

    loops: Sequence[Loop]
    buffer: Buffer
    offset: Index
    prefetches: bool  # for an epilogue, which it can afford only if its own time goes on arithmetic


class Epilogue:
    """The stage `nest`, with its `stores` in the variables of the stage before it."""

    def __init__(
        self, sums: Sums, nest: Nest, stores: Sequence[Store], prefetched: Container[Buffer], costs: CostModel
    ) -> None:
        self.nest, self.stores, (*_, self._rows, self._columns) = nest, stores, sums.loops
        self.expressions = Nest((), tuple(stores)).expressions
        self.loads = [x for x in self.expressions if isinstance(x, Load)]
        self.sums = [load for load in self.loads if load.buffer is sums.buffer]
        accesses: list[Load | Store] = [*self.loads, *self.stores]
        self.distant = {x.buffer: x.index for x in accesses if self._is_distant(x, costs)}
        self._to_prefetch = [(buffer, index) for buffer, index in self.distant.items() if buffer not in prefetched]

    def _is_distant(self, access: Load | Store, costs: CostModel) -> bool:
        moves = {self._rows.var, self._columns.var} <= Position(access.index).variables
        return moves and not access.buffer.is_scratch and typical(access.buffer.nbytes) > costs.second_cache

    def rows(self, scope: Scope, first: Value, count: int) -> list[Row]:
        """Outside the loop over the columns."""
        return strip_of_rows(scope, self._rows, first, count, self.expressions)

    def prefetch(self, scope: Scope, rows: Sequence[Row]) -> None:
        """What `emit` will touch for the block below this one."""
        assert scope.vector
        for (buffer, index), row in itertools.product(self._to_prefetch, rows):
            ahead = index + len(rows) * index.terms.get(self._rows.var, 0)
            row.within(scope).emit(ordered(index.terms)).address(buffer, ahead).prefetch(scope.vector.lanes)

    def emit(self, scope: Scope, rows: Sequence[Row], sums: Sequence[Value]) -> None:
        """In the `scope` of one vector of columns."""
        scope = scope.child().emit(self.expressions)
        for row, total in zip(rows, sums, strict=True):
            with nullcontext() if row.is_inside is None else scope.code.when(row.is_inside):
                inner = row.within(scope).given(dict.fromkeys(self.sums, total)).emit(self.expressions)
                for store in self.stores:
                    inner.store(store.buffer, store.index, inner[store.value])


def _substituted(store: Store, var: Var, position: Index) -> Store:
    value, place = (substituted(x, var, position, 1) for x in (store.value, Position(store.index)))
    assert isinstance(place, Position)
    return Store(store.buffer, place.index, value)


def _stores_in(loops: Sequence[Loop], nest: Nest) -> Sequence[Store] | None:
    """In the variables of `loops`, if each loop of `nest` takes the same steps as a run of those."""
    stores, remaining = nest.stores, list(loops)
    for loop in nest.loops:
        run: list[Loop] = []
        while remaining and math.prod(x.var.extent for x in run) != loop.var.extent:
            run.append(remaining.pop(0))
        extents, limits = [x.var.extent for x in run], [x.limit for x in run]
        if math.prod(extents) != loop.var.extent or limits != ([loop.limit] if loop.limit else [None] * len(run)):
            return None
        position = flatten([Index.of(x.var) for x in run], extents)
        if position != Index.of(loop.var):
            stores = tuple(_substituted(store, loop.var, position) for store in stores)
    return None if remaining else stores


def _is_light_map(nest: Nest, costs: CostModel) -> bool:
    is_map = all(loop.order is Order.FREE for loop in nest.loops)
    is_plain = not any(store.reduction or store.accumulate or store.buffer.is_streamed for store in nest.stores)
    has_edges = any(isinstance(x, Within) or (isinstance(x, Load) and x.guarded) for x in nest.expressions)
    return is_map and is_plain and not has_edges and nest.arithmetic <= costs.light_epilogue


def plan_epilogue(sums: Sums, later: Sequence[Stage], prefetched: Container[Buffer], target: Target) -> Epilogue | None:
    """If the first of the `later` stages is a light map of the sums, in whole vectors, and nothing else reads them."""
    (nest, *others), (*_, rows, columns) = later, sums.loops
    if not sums.buffer.is_scratch or any(sums.buffer in reads(stage) for stage in others):
        return None
    if rows.var.extent == 1 or may_be_ragged(columns, target.lanes(sums.buffer.dtype)):
        return None
    if not (isinstance(nest, Nest) and _is_light_map(nest, target.costs) and (stores := _stores_in(sums.loops, nest))):
        return None
    epilogue = Epilogue(sums, nest, stores, prefetched, target.costs)
    is_contiguous = all(load.index.stride(columns.var) in (0, 1) for load in epilogue.loads)
    is_contiguous &= all(store.index.stride(columns.var) == 1 for store in stores)
    is_pointwise = {load.index for load in epilogue.sums} == {sums.offset}
    return epilogue if is_contiguous and is_pointwise and (sums.prefetches or not epilogue.distant) else None
