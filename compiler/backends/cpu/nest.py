"""Emits a loop nest: free loops outside, reducing loops inside, and the vector loop last among its kind."""

import math
from collections.abc import Callable, Container, Sequence

from ...ir import FLOAT32, FLOAT64, possibly, surely, typical
from ...llvm.casts import cast
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value, Variable, constant, count, select
from ...loops.ir import ALIGNMENT, Buffer, Loop, Nest, Order, Store, Within
from ...primitives import reduce_sum
from .interior import Interior
from .prefetch import Prefetch
from .target import Target
from .vectorize import choose_vector

Body = Callable[[Scope], None]

# A float32 total takes no more additions than this. A longer sum moves it into a float64 one from time to time, so that
# the error does not grow with length.
_SHORT_SUM = 64
_NARROWEST_STREAM = 16  # bytes
_VECTORS = 16  # along a loop with edges, so that those at the edges are few among them


def emit_loop(scope: Scope, loop: Loop, lanes: int, body: Body, now_and_then: Callable[[], None] | None = None) -> None:
    """Whole vectors first, then what is left as one masked step."""
    code, extent, run = scope.code, scope.extent(loop), lanes * _SHORT_SUM // 2

    def steps(start: Value | int, stop: Value | int) -> None:
        with count(code, stop, lanes, start) as position:
            body(scope.bind(loop.var, position, lanes))

    def whole_steps(stop: Value | int) -> None:
        if now_and_then is None or surely(loop.var.extent <= run):
            steps(0, stop)
            return
        with count(code, stop, run) as start:
            steps(start, (start + run).at_most(stop))
            now_and_then()

    if not may_be_ragged(loop, lanes):
        whole_steps(extent)
    elif isinstance(extent, int):
        if extent > lanes:
            whole_steps(extent - extent % lanes)
        body(scope.bind(loop.var, constant(code, extent - extent % lanes, loop.var.dtype), lanes, extent % lanes))
    else:
        whole = extent & -lanes
        if possibly(loop.var.extent >= lanes):
            with code.when(whole > 0):
                whole_steps(whole)
        with code.when(whole < extent):
            body(scope.bind(loop.var, whole, lanes, extent - whole))


def _has_edges(nest: Nest, vector: Loop, target: Target) -> bool:
    """Whether it tests some, and is large enough for a second body to pay."""
    is_long = typical(vector.var.extent) >= 3 * target.lanes(FLOAT32)
    is_large = typical(math.prod(loop.var.extent for loop in nest.loops)) >= target.costs.map_tile // 8
    return is_long and is_large and any(isinstance(expr, Within) for expr in nest.expressions)


class NestEmitter:
    def __init__(self, nest: Nest, target: Target, prefetches: Sequence[Prefetch], unread: Container[Buffer]) -> None:
        """`unread` has the streamed buffers that the kernel itself does not read."""
        self.nest, self.prefetches = nest, prefetches
        self.vector, self.lanes = choose_vector(nest, target)
        loops = sorted(nest.loops, key=lambda loop: loop is self.vector)
        self.reducing = [loop for loop in loops if loop.order in (Order.REDUCING, Order.RUNNING)]
        self.outer = [loop for loop in loops if loop not in self.reducing]
        self.is_running = any(loop.order is Order.RUNNING for loop in loops)
        self.reduces_lanes = self.vector in self.reducing
        self.interior = None
        if self.vector and self.vector is [*self.outer, *self.reducing][-1] and _has_edges(nest, self.vector, target):
            interior = Interior(nest, self.vector.var)
            self.interior = interior if interior.is_simpler else None
            while self.interior and self.lanes > max(
                target.lanes(FLOAT32), typical(self.vector.var.extent) // _VECTORS
            ):
                self.lanes //= 2
        self.streamed = {store.buffer for store in nest.stores if store.buffer in unread and self.fills_lines(store)}

    def fills_lines(self, store: Store) -> bool:
        """Streaming part of a cache line costs more than fetching it."""
        size = store.buffer.dtype.itemsize
        if not self.vector or store.reduction or self.lanes * size < _NARROWEST_STREAM:
            return False
        is_long = (
            typical(self.vector.var.extent) * size >= 4 * ALIGNMENT and self.vector is [*self.outer, *self.reducing][-1]
        )
        return is_long and not store.accumulate and store.index.starts_whole_vectors(self.vector.var, ALIGNMENT // size)

    def emit(self, scope: Scope) -> None:
        self.loops(scope, self.outer, self.reduce)

    def loops(self, scope: Scope, loops: Sequence[Loop], body: Body, carry: Callable[[], None] | None = None) -> None:
        scope.emit(self.nest.expressions)
        if not loops:
            body(scope)
            return
        lanes, is_last = self.lanes if loops[0] is self.vector else 1, len(loops) == 1
        bounds = self.interior.bounds(scope.emit(self.interior.expressions)) if self.interior and lanes > 1 else None

        def inside(inner: Scope) -> None:
            if not (bounds and self.interior and inner.vector and inner.vector.mask is None):
                self.loops(inner, loops[1:], body, carry)
                return
            is_inside = (inner[loops[0].var] >= bounds[0]) & (inner[loops[0].var] + lanes <= bounds[1])
            with scope.code.when(is_inside):
                body(inner.child().emit(self.interior.expressions).replacing(self.interior.values))
            with scope.code.when(~is_inside):
                self.loops(inner.child(), (), body)

        emit_loop(scope, loops[0], lanes, inside, carry if is_last else None)
        if carry and is_last:
            carry()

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
        return store.reduction is reduce_sum and store.buffer.dtype == FLOAT32 and possibly(additions > _SHORT_SUM)

    def initial(self, scope: Scope, store: Store) -> Value:
        assert store.reduction
        return constant(scope.code, store.reduction.initial(store.buffer.dtype), store.buffer.dtype, self.lanes)

    def step(self, scope: Scope, totals: dict[Store, Variable]) -> None:
        mask = scope.vector.mask if scope.vector and self.reduces_lanes else None
        for buffer, index in self.prefetches:
            if self.vector and index.stride(self.vector.var) == 1 and not buffer.is_streamed:
                scope.address(buffer, index).prefetch(self.lanes)
        for store in self.nest.stores:
            value = scope[store.value]
            if store.reduction:
                before = totals[store].get()
                after = store.reduction.combine.emit(before, cast(value, before.dtype))
                totals[store].set(after if mask is None else select(mask, after, before))
                if self.is_running:
                    scope.store(store.buffer, store.index, cast(after, store.buffer.dtype))
            elif store.accumulate:
                scope.store(store.buffer, store.index, scope.load(store.buffer, store.index) + value)
            elif store.buffer in self.streamed and scope.vector and scope.vector.mask is None:
                alignment = min(ALIGNMENT, self.lanes * store.buffer.dtype.itemsize)
                scope.address(store.buffer, store.index).stream(value.spread(self.lanes), alignment)
            else:
                scope.store(store.buffer, store.index, value)
