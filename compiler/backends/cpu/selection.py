"""Emits a heap selection of each row's first few elements in order.

The heap holds the best so far, with the worst of them at its root. Few elements beat that, so the row is read in
vectors, and only one that has such an element is looked into.
"""

from ...ir import INT64, UINT64
from ...llvm.bits import in_unsigned_order
from ...llvm.casts import cast
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, count
from ...loops.ir import Sort
from .vector_loop import emit_loop

Entry = tuple[Value, Value]  # a key and its position, which settles ties


def selection_scratch_bytes(stage: Sort) -> int:
    return 16 * (stage.count + 1)


def _is_worse(a: Entry, b: Entry) -> Value:
    return (a[0] > b[0]) | (a[0].equals(b[0]) & (a[1] > b[1]))


class _Heap:
    def __init__(self, scratch: Pointer) -> None:
        self.code, self._words = scratch.code, scratch.viewed_as(UINT64)

    def __getitem__(self, place: Value | int) -> Entry:
        return (self._words + place * 2).load(), (self._words + (place * 2 + 1)).load()

    def __setitem__(self, place: Value, entry: Entry) -> None:
        for word, value in enumerate(entry):
            (self._words + (place * 2 + word)).store(value)

    def replace_root(self, entry: Entry, size: Value | int) -> None:
        code, place = self.code, Variable(constant(self.code, 0, INT64))
        with code.forever() as leave:
            with code.when((child := place.get() * 2 + 1) >= size):
                code.leave(leave)
            child += cast((child + 1 < size) & _is_worse(self[child + 1], self[child]), INT64)
            with code.when(~_is_worse(self[child], entry)):
                code.leave(leave)
            self[place.get()] = self[child]
            place.set(child)
        self[place.get()] = entry


def emit_selection(stage: Sort, scope: Scope, scratch: Pointer, lanes: int) -> None:
    code, heap, var = scope.code, _Heap(scratch), stage.along.var
    with count(code, stage.count + 1) as place:
        heap[place] = (constant(code, 2**64 - 1, UINT64),) * 2  # worse than any element

    def look(inner: Scope) -> None:
        keys = in_unsigned_order(inner.emit(stage.expressions)[stage.key], stage.descending).spread(lanes)
        enters = (keys < cast(heap[0][0], keys.dtype)) | (inner[var] < stage.count)
        if inner.vector and inner.vector.mask is not None:
            enters &= inner.vector.mask
        waiting = Variable(enters.as_bits())
        with code.forever() as leave:
            with code.when((bits := waiting.get()).equals(0)):
                code.leave(leave)
            waiting.set(bits & (bits - 1))
            lane = Value(code, code.call("i64", "llvm.cttz.i64", str(bits), "i1 true"), INT64)
            entry = cast(keys.lane(lane), UINT64), (inner[var] + lane).bits_as(UINT64)
            with code.when(_is_worse(heap[0], entry)):
                heap.replace_root(entry, stage.count)

    emit_loop(scope, stage.along, lanes, look)
    with count(code, stage.count) as taken:
        last = taken.like(stage.count - 1) - taken
        scope.bind(var, last).emit(stage.expressions).store(stage.result, stage.index, heap[0][1].bits_as(INT64))
        heap.replace_root(heap[last], last)
