"""Shares the loops of a nest among the threads of a block.

Each loop gets some bits of the thread's number, which say which of its steps the thread takes. The lowest bits go to
the loop along which memory is contiguous, so that a warp reads neighbouring addresses, 16 bytes a thread if they are
aligned. Whether a reduction then runs within a warp, across a block or down columns follows from which bits it gets.
"""

import math
from collections.abc import Iterator

from ...ir import known_factor, typical
from ...ir.sizes import power_of_two_above
from ...llvm.scope import may_be_ragged
from ...loops.index import Index, Var
from ...loops.ir import Buffer, Load, Loop, Nest, Order
from .target import VECTOR_BYTES, WARP

_MOST_LANES = 4
_LONG_BODY = 600  # in the units of `Primitive.cost`. Beyond it memory is no limit, and lanes would only cost registers.


def alignment(buffer: Buffer) -> int:
    """In bytes. A cursor moves along its buffer by its own size, and takes along any temporary that lives in it."""
    step = buffer.whole.nbytes if buffer.whole.is_cursor or buffer.whole.is_local else 0
    return math.gcd(VECTOR_BYTES, known_factor(buffer.start * buffer.dtype.itemsize), known_factor(step))


def is_aligned(buffer: Buffer, index: Index, var: Var, lanes: int) -> bool:
    """Whether the elements at `lanes` steps of `var` can be moved by one instruction."""
    needed = min(VECTOR_BYTES, lanes * buffer.dtype.itemsize)
    return index.starts_whole_vectors(var, lanes) and alignment(buffer) >= needed


def _accesses(nest: Nest) -> Iterator[tuple[Buffer, Index]]:
    yield from ((expr.buffer, expr.index) for expr in nest.expressions if isinstance(expr, Load))
    yield from ((store.buffer, store.index) for store in nest.stores)


def contiguous_loop(nest: Nest) -> Loop:
    """The one along which a warp touches the fewest sectors. A scattered store costs more than a scattered load."""
    stored = {store.buffer for store in nest.stores}

    def cost(loop: Loop) -> float:
        total = 0.0
        for buffer, index in _accesses(nest):
            stride = index.stride(loop.var)
            sectors = 4 if stride is None else min(8, max(1, abs(typical(stride)), 8 / typical(loop.var.extent)))
            is_reduced = any(store.buffer is buffer and store.reduction for store in nest.stores)
            is_cheap = buffer.is_scratch or (is_reduced and loop.order is not Order.RUNNING)
            total += sectors * (0.1 if is_cheap else 1.5 if buffer in stored else 1) * (stride != 0 or 0.5)
        return total

    return min(reversed(nest.loops), key=cost)


def _lanes(nest: Nest, loop: Loop) -> int:
    moving = [(buffer, index) for buffer, index in _accesses(nest) if index.stride(loop.var) and not buffer.is_scratch]
    is_plain = loop.order in (Order.FREE, Order.REDUCING) and not any(store.accumulate for store in nest.stores)
    if not is_plain or nest.arithmetic > _LONG_BODY or typical(loop.var.extent) < _MOST_LANES:
        return 1
    moving = moving or [(buffer, index) for buffer, index in _accesses(nest) if index.stride(loop.var)]
    # Threads exchange their totals through shared memory, which has room for one vector each.
    widest = [*(buffer for buffer, _ in moving), *(store.buffer for store in nest.stores if store.reduction)]
    lanes = min(_MOST_LANES, VECTOR_BYTES // max((buffer.dtype.itemsize for buffer in widest), default=1))
    has_loops_inside = loop.order is not Order.REDUCING and any(store.reduction for store in nest.stores)
    aligned = sum(is_aligned(buffer, index, loop.var, lanes) for buffer, index in moving)
    return 1 if 2 * aligned < len(moving) or (has_loops_inside and may_be_ragged(loop, lanes)) else lanes


def is_combining(loop: Loop) -> bool:
    return loop.order in (Order.REDUCING, Order.RUNNING)


class Layout:
    def __init__(self, nest: Nest, threads: int) -> None:
        self.vector = contiguous_loop(nest) if nest.loops else None
        self.lanes = _lanes(nest, self.vector) if self.vector else 1
        self.loops = sorted(nest.loops, key=lambda loop: loop is self.vector)  # the outermost first
        self.threads = dict.fromkeys(reversed(self.loops), 1)

        # A warp's worth go to the contiguous loop. Then free loops come first, since their threads need no exchange.
        first = [(self.vector, WARP)] if self.vector else []
        others = sorted((loop for loop in self.threads if loop.order is not Order.RUNNING), key=is_combining)
        for loop, most in (*first, *((loop, threads) for loop in others)):
            steps = -(-typical(loop.var.extent) // self.lanes_of(loop))
            self.threads[loop] = min(most, power_of_two_above(steps), threads * self.threads[loop] // self.used)

    @property
    def used(self) -> int:
        return math.prod(self.threads.values())

    def lanes_of(self, loop: Loop) -> int:
        return self.lanes if loop is self.vector else 1

    def bits(self, loop: Loop) -> int:
        """Those of a thread's number that say which steps of `loop` it takes."""
        below = math.prod(self.threads[other] for other in self.loops[self.loops.index(loop) + 1 :])
        return (self.threads[loop] - 1) * below
