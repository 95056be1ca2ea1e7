"""Emits a loop nest for a block of threads: free loops outside, and the loops that combine values inside."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from ...ir import FLOAT32, possibly, surely
from ...llvm.floats import integer_dtype
from ...llvm.memory import Pointer
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value, Variable, constant, count, lane_numbers, select
from ...loops.index import ordered
from ...loops.ir import Loop, Nest, Order, Store
from ...primitives import reduce_sum
from .block import Block, Condition, both, provided
from .layout import Layout, is_combining

Body = Callable[[Scope], None]

_SHORT_SUM = 64
_SHORT_BODY, _UNROLL = 40, 4  # a loop that waits for memory is unrolled, so that several loads are in flight


def _accumulate_atomically(place: Pointer, value: Value, keeps_larger: bool) -> None:
    def update(operation: str, operand: Value) -> None:
        place.code.let(f"atomicrmw {operation} {place}, {operand} monotonic")

    if not keeps_larger:
        update("fadd" if value.dtype.kind == "f" else "add", value)
    elif value.dtype.kind != "f":
        update("umax" if value.dtype.kind == "u" else "max", value)
    else:  # PTX has no maximum of floats. Positive ones are in the order of their bits, and negative ones in reverse.
        bits = value.bits_as(integer_dtype(value))
        with place.code.when(bits >= 0):
            update("max", bits)
        with place.code.when(bits < 0):
            update("umin", bits)


class _Total:
    """One thread's share of a reduction. A long float32 sum also keeps what each addition rounds off."""

    def __init__(self, store: Store, initial: Value, additions: int) -> None:
        assert store.reduction
        self.combine, self._total = store.reduction.combine.emit, Variable(initial)
        is_long = store.reduction is reduce_sum and initial.dtype == FLOAT32 and possibly(additions > _SHORT_SUM)
        self._lost = Variable(initial) if is_long else None

    def add(self, value: Value) -> None:
        before = self._total.get()
        after = self.combine(before, value)
        self._total.set(after)
        if self._lost:
            taken = after - before
            self._lost.set(self._lost.get() + ((before - (after - taken)) + (value - taken)))

    def get(self) -> Value:
        total = self._total.get()
        return select(abs(total) < math.inf, total + self._lost.get(), total) if self._lost else total


class NestEmitter:
    def __init__(self, nest: Nest, block: Block) -> None:
        self.nest, self.block, self.code = nest, block, block.code
        self.layout = layout = Layout(nest, block.threads)
        self.combining = list(filter(is_combining, layout.loops))
        self.free = [loop for loop in layout.loops if not is_combining(loop)]
        self.team = sum(map(layout.bits, self.combining))  # threads that differ only in these bits share a result

    def emit(self, scope: Scope) -> None:
        has_work = self.block.thread < self.layout.used if self.layout.used < self.block.threads else None
        if self.team:
            self.in_step(scope, self.free, has_work)
        else:
            with provided(self.code, has_work):
                self.own_steps(scope.child(), self.free, lambda inner: self.combine(inner, None))

    def stride(self, loop: Loop) -> int:
        return self.layout.threads[loop] * self.layout.lanes_of(loop)

    def first_step(self, loop: Loop) -> Value:
        bits = self.layout.bits(loop)
        return ((self.block.thread & bits) >> max(0, (bits & -bits).bit_length() - 1)) * self.layout.lanes_of(loop)

    def in_step(self, scope: Scope, loops: Sequence[Loop], has_work: Condition) -> None:
        """Loops that all threads go round equally often, since there is an exchange inside."""
        if not loops:
            self.combine(scope, has_work)
            return
        loop, extent = loops[0], scope.extent(loops[0])
        with count(self.code, extent, self.stride(loop)) as start:
            position = start + self.first_step(loop)
            is_inside = position < extent if may_be_ragged(loop, self.stride(loop)) else None
            self.in_step(
                scope.bind(loop.var, position, self.layout.lanes_of(loop)), loops[1:], both(has_work, is_inside)
            )

    def own_steps(self, scope: Scope, loops: Sequence[Loop], body: Body) -> None:
        """Loops in which each thread takes its own steps."""
        scope.emit(self.nest.expressions)
        if not loops:
            body(scope)
            return
        loop, code = loops[0], self.code
        extent, lanes, stride, first = (
            scope.extent(loop),
            self.layout.lanes_of(loop),
            self.stride(loop),
            self.first_step(loop),
        )

        def step(position: Value) -> None:
            is_whole = position + lanes <= extent if may_be_ragged(loop, lanes) else None
            with provided(code, is_whole):
                self.own_steps(scope.bind(loop.var, position, lanes), loops[1:], body)
            if is_whole is not None:
                with code.when(~is_whole), count(code, extent, start=position) as single:
                    self.own_steps(scope.bind(loop.var, single), loops[1:], body)

        unroll = _UNROLL if len(loops) == 1 and self.nest.arithmetic <= _SHORT_BODY else 1
        if not may_be_ragged(loop, stride):
            with count(code, extent, stride, unroll=unroll) as start:
                step(start + first)
        elif surely(loop.var.extent <= stride):
            with code.when(first < extent):
                step(first)
        else:
            with code.when(first < extent), count(code, extent, stride, first, unroll) as position:
                step(position)

    def combine(self, scope: Scope, has_work: Condition) -> None:
        """All that happens at one step of the free loops."""
        additions = math.prod(-(-loop.var.extent // self.stride(loop)) for loop in self.combining)
        totals = {
            store: _Total(store, constant(self.code, reduction.initial(dtype), dtype, self.layout.lanes), additions)
            for store in self.nest.stores
            for reduction, dtype in [(store.reduction, store.buffer.dtype)]
            if reduction
        }
        if any(loop.order is Order.RUNNING for loop in self.combining):
            self.run_along(scope, has_work, *totals.popitem())
            return
        with provided(self.code, has_work):
            self.own_steps(scope.child(), self.combining, lambda inner: self.step(inner, totals))
        for store, total in totals.items():
            value = total.get()
            if self.layout.vector in self.combining:
                value = reduce(total.combine, map(value.lane, range(value.lanes)))
            value = self.block.reduce(value, self.team, total.combine)
            with provided(self.code, both(has_work, (self.block.thread & self.team).equals(0) if self.team else None)):
                scope.child().emit(ordered(store.index.terms)).store(store.buffer, store.index, value)

    def step(self, scope: Scope, totals: dict[Store, _Total]) -> None:
        # Past the last whole vector the steps come singly, and go to the first lane.
        mask = None if scope.vector else lane_numbers(self.code, self.layout.lanes).equals(0)
        for store in self.nest.stores:
            value = scope[store.value]
            if store.reduction:
                nothing = store.reduction.initial(value.dtype)
                totals[store].add(value if mask is None else select(mask, value, nothing))
            elif store.accumulate:  # other threads may have the same place
                _accumulate_atomically(scope.address(store.buffer, store.index), value, store.accumulate == "max")
            else:
                scope.store(store.buffer, store.index, value)

    def run_along(self, scope: Scope, has_work: Condition, store: Store, carried: _Total) -> None:
        """A running sum. Up to a warp's worth of steps are taken at once, and their total is carried to the next."""
        (loop,), block = self.combining, self.block
        width, extent = self.layout.threads[loop], loop.var.extent
        with count(self.code, extent, width) as start:
            position = start + self.first_step(loop)
            is_inside = both(has_work, position < extent if extent % width else None)
            own = Variable(constant(self.code, 0, store.buffer.dtype, self.layout.lanes))
            with provided(self.code, is_inside):
                own.set(scope.bind(loop.var, position).emit(self.nest.expressions)[store.value])
            sums = block.running_sums(own.get(), width)
            with provided(self.code, is_inside):
                inner = scope.bind(loop.var, position).emit(ordered(store.index.terms))
                inner.store(store.buffer, store.index, carried.get() + sums)
            carried.add(block.from_thread(sums, block.thread | (width - 1)) if width > 1 else sums)
