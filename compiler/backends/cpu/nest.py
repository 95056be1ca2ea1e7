"""Emits a loop nest: free loops outside, reducing loops inside, and the vector loop last among its kind."""

import math
from collections.abc import Callable, Container, Sequence

from ...ir import FLOAT32, FLOAT64, INT64, is_symbolic, possibly, typical
from ...llvm.casts import cast
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, select
from ...loops.ir import ALIGNMENT, Buffer, Loop, Nest, Order, Store, Within
from ...primitives import add, maximum, reduce_sum
from .epilogues import Epilogue, Sums
from .interior import Interior
from .jamming import emit_jammed, plan_jam
from .prefetch import Prefetch
from .target import Target
from .transposes import crossing_loads, emit_squares, interleaving_stores, store_interleaved
from .vector_loop import SHORT_SUM, Body, emit_loop
from .vectorize import choose_vector

_NARROWEST_STREAM = 16  # bytes
_MOST_UNROLLED = 100  # work
_VECTORS = 16  # along a loop with edges, so that those at the edges are few among them


def _has_edges(nest: Nest, vector: Loop, target: Target) -> bool:
    """Whether it tests some, and is large enough for a second body to pay."""
    is_long = typical(vector.var.extent) >= 3 * target.lanes(FLOAT32)
    is_large = typical(math.prod(loop.var.extent for loop in nest.loops)) >= target.costs.map_tile // 8
    return is_long and is_large and any(isinstance(expr, Within) for expr in nest.expressions)


class NestEmitter:
    def __init__(self, nest: Nest, target: Target, prefetches: Sequence[Prefetch], unread: Container[Buffer]) -> None:
        """`unread` has the streamed buffers that the kernel itself does not read."""
        self.nest, self.target, self.prefetches = nest, target, prefetches
        self.vector, self.lanes = choose_vector(nest, target)
        self.is_hot = typical(math.prod(loop.var.extent for loop in nest.loops)) >= target.costs.map_tile // 2
        side = min(target.lanes(store.buffer.dtype) for store in nest.stores) if nest.stores else 1
        is_map = not any(store.reduction for store in nest.stores)
        self.crossing = crossing_loads(nest, self.vector, side) if self.vector and is_map else None
        self.lanes = side if self.crossing else self.lanes
        last = [self.crossing and self.crossing[0], self.vector]
        loops = sorted(nest.loops, key=lambda loop: last.index(loop) if loop in last else -1)
        self.reducing = [loop for loop in loops if loop.order in (Order.REDUCING, Order.RUNNING)]
        self.outer = [loop for loop in loops if loop not in self.reducing]
        self.is_running = any(loop.order is Order.RUNNING for loop in loops)
        self.reduces_lanes = self.vector in self.reducing
        self.interior = None
        if (
            self.vector
            and self.vector is [*self.outer, *self.reducing][-1]
            and not self.crossing
            and _has_edges(nest, self.vector, target)
        ):
            interior = Interior(nest, self.vector.var)
            self.interior = interior if interior.is_simpler else None
            while self.interior and self.lanes > max(
                target.lanes(FLOAT32), typical(self.vector.var.extent) // _VECTORS
            ):
                self.lanes //= 2
        self.rows = interleaving_stores(nest, self.vector) if self.vector else []
        self.streamed = {store.buffer for store in nest.stores if store.buffer in unread and self.fills_lines(store)}
        is_free = self.vector and self.outer[1:] and self.outer[-1] is self.vector and not self.is_running
        self.jam = (
            plan_jam(nest, self.outer[-2], self.outer[-1], self.reducing, target) if is_free and self.is_hot else None
        )

    @property
    def sums(self) -> Sums | None:
        """What it has in registers, a block at a time."""
        return self.jam and Sums(self.outer, self.nest.stores[0].buffer, self.nest.stores[0].index, prefetches=False)

    def fills_lines(self, store: Store) -> bool:
        """Streaming part of a cache line costs more than fetching it."""
        size = store.buffer.dtype.itemsize
        if not self.vector or store.reduction or self.lanes * size < _NARROWEST_STREAM:
            return False
        is_long = (
            typical(self.vector.var.extent) * size >= 4 * ALIGNMENT and self.vector is [*self.outer, *self.reducing][-1]
        )
        return is_long and not store.accumulate and store.index.starts_whole_vectors(self.vector.var, ALIGNMENT // size)

    def emit(self, scope: Scope, epilogue: Epilogue | None = None) -> None:
        if jam := self.jam:
            self.loops(scope, self.outer[:-2], lambda inner: emit_jammed(jam, inner, epilogue))
        else:
            self.loops(scope, self.outer, self.reduce)

    def loops(self, scope: Scope, loops: Sequence[Loop], body: Body, carry: Callable[[], None] | None = None) -> None:
        scope.emit(self.nest.expressions)
        if not loops:
            body(scope)
            return
        if self.crossing and loops[0] is self.crossing[0]:
            emit_squares(
                scope, loops[0], loops[1], self.crossing[1], self.lanes, lambda inner: self.loops(inner, (), body)
            )
            return
        lanes, is_last = self.lanes if loops[0] is self.vector else 1, len(loops) == 1
        bounds = self.interior.bounds(scope.emit(self.interior.expressions)) if self.interior and lanes > 1 else None

        def inside(inner: Scope) -> None:
            if not (bounds and self.interior and inner.vector and inner.vector.mask is None):
                self.loops(inner, loops[1:], body, carry)
                return
            is_inside = (inner[loops[0].var] >= bounds[0]) & (inner[loops[0].var] + lanes <= bounds[1])
            with scope.code.when(is_inside):
                plain = inner.child().emit(self.interior.expressions)
                body(plain.given({expr: plain[other] for expr, other in self.interior.values.items()}))
            with scope.code.when(~is_inside):
                self.loops(inner.child(), (), body)

        if self.is_unrolled(loops):
            for step in range(loops[0].var.extent):
                inside(scope.bind(loops[0].var, constant(scope.code, step, INT64)))
        else:
            emit_loop(scope, loops[0], lanes, inside, carry if is_last else None)
        if carry and is_last:
            carry()

    def is_unrolled(self, loops: Sequence[Loop]) -> bool:
        """Whether these are the last few loops of a light reduction, as over a window, whose steps cost most of it."""
        steps = math.prod(loop.var.extent for loop in loops)
        is_plain = all(loop.order is Order.REDUCING and loop is not self.vector and not loop.limit for loop in loops)
        is_light = not is_symbolic(steps) and steps * (self.nest.arithmetic + 3) <= _MOST_UNROLLED
        return self.is_hot and is_plain and is_light

    def reduce(self, scope: Scope) -> None:
        totals = {store: Variable(self.initial(scope, store)) for store in self.nest.stores if store.reduction}
        long_totals = {store: Variable(cast(totals[store].get(), FLOAT64)) for store in totals if self.is_long(store)}

        def carry() -> None:
            for store, total in long_totals.items():
                total.set(total.get() + cast(totals[store].get(), FLOAT64))
                totals[store].set(self.initial(scope, store))

        if self.is_running:
            self.loops(scope, self.reducing, lambda inner: self.step(inner, totals | long_totals))
            return
        self.loops(scope, self.reducing, lambda inner: self.step(inner, totals), carry if long_totals else None)
        for store, variable in (totals | long_totals).items():
            assert store.reduction
            total = variable.get()
            while self.reduces_lanes and total.lanes > 1:
                half = total.lanes // 2
                total = store.reduction.combine.emit(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
            scope.store(store.buffer, store.index, cast(total, store.buffer.dtype))

    def is_long(self, store: Store) -> bool:
        additions = math.prod(loop.var.extent for loop in self.reducing) // (self.lanes if self.reduces_lanes else 1)
        return store.reduction is reduce_sum and store.buffer.dtype == FLOAT32 and possibly(additions > SHORT_SUM)

    def initial(self, scope: Scope, store: Store) -> Value:
        assert store.reduction
        return constant(scope.code, store.reduction.initial(store.buffer.dtype), store.buffer.dtype, self.lanes)

    def step(self, scope: Scope, totals: dict[Store, Variable]) -> None:
        mask = scope.vector.mask if scope.vector and self.reduces_lanes else None
        for buffer, index in self.prefetches:
            if self.vector and index.stride(self.vector.var) == 1 and not buffer.is_streamed:
                scope.address(buffer, index).prefetch(self.lanes)
        is_whole = scope.vector is not None and scope.vector.mask is None
        for row in self.rows if is_whole else ():
            store_interleaved(scope, row)
        for store in (x for x in self.nest.stores if not (is_whole and any(x in row for row in self.rows))):
            value = scope[store.value]
            if store.reduction:
                before = totals[store].get()
                after = store.reduction.combine.emit(before, cast(value, before.dtype))
                totals[store].set(after if mask is None else select(mask, after, before))
                if self.is_running:
                    scope.store(store.buffer, store.index, cast(after, store.buffer.dtype))
            elif store.accumulate:
                combine = maximum if store.accumulate == "max" else add
                scope.store(
                    store.buffer, store.index, combine.emit(*scope.load(store.buffer, store.index).align(value))
                )
            elif store.buffer in self.streamed and scope.vector and scope.vector.mask is None:
                alignment = min(ALIGNMENT, self.lanes * store.buffer.dtype.itemsize)
                scope.address(store.buffer, store.index).stream(value.spread(self.lanes), alignment)
            else:
                scope.store(store.buffer, store.index, value)
