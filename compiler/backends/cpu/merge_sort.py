"""Emits a merge sort of each row, in vectors. Blocks are sorted in registers by a bitonic network, and then runs are
merged by the same network, a few vectors at a time, between two copies of the row."""

from functools import reduce

from ...ir import INT64, surely
from ...ir.dtypes import extremes
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, count, select
from ...loops.ir import Load, Sort
from ...primitives.ordered import MERGE_BLOCK
from .vector_loop import emit_loop

_VECTORS = 4  # that one step of a merge takes in, and gives out


def _padded(stage: Sort) -> int:
    return -(-stage.along.var.extent // MERGE_BLOCK) * MERGE_BLOCK


def merge_scratch_bytes(stage: Sort) -> int:
    return 2 * _padded(stage) * stage.key.dtype.itemsize


def _exchanged(a: Value, b: Value) -> tuple[Value, Value]:
    return select(a < b, a, b), select(a > b, a, b)


def _within(vector: Value, mask: int) -> Value:
    """Lane n meets lane n ^ mask, and the lower of the two keeps the lesser."""
    lanes = range(vector.lanes)
    low, high = _exchanged(vector, vector.shuffle([lane ^ mask for lane in lanes]))
    return low.shuffle([lane + vector.lanes * (lane > lane ^ mask) for lane in lanes], high)


def _halvings(width: int) -> list[int]:
    return [width >> shift for shift in range(1, width.bit_length())]


def _from_bitonic(vectors: list[Value]) -> list[Value]:
    for distance in _halvings(len(vectors)):
        for n in (n for n in range(len(vectors)) if not n & distance):
            vectors[n], vectors[n + distance] = _exchanged(vectors[n], vectors[n + distance])
    if len(vectors) == 1:
        return [reduce(_within, _halvings(vectors[0].lanes), vectors[0])]
    return [vector for pair in zip(vectors[::2], vectors[1::2], strict=True) for vector in _each_from_bitonic(*pair)]


def _each_from_bitonic(a: Value, b: Value) -> tuple[Value, Value]:
    """Two at a time, so that no lane of a comparison is wasted. `held` says which element each lane has."""
    lanes, held = a.lanes, list(range(2 * a.lanes))
    for bit in _halvings(lanes):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [pick + bit for pick in low]
        a, b = _exchanged(a.shuffle(low, b), a.shuffle(high, b))
        held = [held[pick] for pick in low + high]
    picks = [held.index(element) for element in range(2 * lanes)]
    return a.shuffle(picks[:lanes], b), a.shuffle(picks[lanes:], b)


def _merged(first: list[Value], second: list[Value]) -> tuple[list[Value], list[Value]]:
    backwards = (vector.shuffle(range(vector.lanes)[::-1]) for vector in reversed(second))
    low, high = zip(*map(_exchanged, first, backwards), strict=True)
    return _from_bitonic(list(low)), _from_bitonic(list(high))


def _sorted(vectors: list[Value]) -> list[Value]:
    if half := len(vectors) // 2:
        low, high = _merged(_sorted(vectors[:half]), _sorted(vectors[half:]))
        return low + high
    (vector,) = vectors
    for width in _halvings(2 * vector.lanes)[-2::-1]:
        for mask in (width - 1, *_halvings(width // 2)):
            vector = _within(vector, mask)
    return [vector]


def _load(start: Pointer, lanes: int) -> list[Value]:
    return [(start + n * lanes).load(lanes) for n in range(_VECTORS)]


def _store(start: Pointer, vectors: list[Value]) -> None:
    for n, vector in enumerate(vectors):
        (start + n * vector.lanes).store(vector)


def _merge(source: Pointer, middle: Value, end: Value, target: Pointer, lanes: int) -> None:
    """Each step takes a block from the run whose next element is less, and gives out the lower half of two."""
    code, block = source.code, _VECTORS * lanes
    with code.when(middle >= end), count(code, end, block) as done:
        _store(target + done, _load(source + done, lanes))
    with code.when(middle < end):
        left, right, held = Variable(end.like(block)), Variable(middle), list(map(Variable, _load(source, lanes)))
        with count(code, end - block, block) as done:
            i, j = left.get(), right.get()
            is_less = (source + i).load() <= (source + (j - (j >= end).convert("zext", INT64))).load()
            # Arithmetic, since no branch could be predicted
            chosen = ((i < middle) & (done > 0) & ((j >= end) | is_less)).convert("sext", INT64)
            left.set(i + (chosen & block))
            right.set(j + (~chosen & block))
            low, high = _merged([x.get() for x in held], _load(source + (j + ((i - j) & chosen)), lanes))
            _store(target + done, low)
            for variable, vector in zip(held, high, strict=True):
                variable.set(vector)
        _store(target + (end - block), [x.get() for x in held])


def emit_merge_sort(stage: Sort, scope: Scope, scratch: Pointer, lanes: int) -> None:
    code, dtype, var, block = scope.code, stage.key.dtype, stage.along.var, _VECTORS * lanes
    length, copies = _padded(stage), scratch.viewed_as(dtype)
    at_start = scope.bind(var, constant(code, 0, INT64)).emit(stage.expressions)
    first = copies  # whole runs that lie in order are merged from where they are, and into the result
    is_whole = stage.run != 1 and length == var.extent and surely(stage.run < length) and stage.index.stride(var) == 1
    if is_whole and isinstance(key := stage.key, Load) and key.index.stride(var) == 1 and not key.guarded:
        first = at_start.address(key.buffer, key.index)
    is_direct = first is not copies

    def take_in(inner: Scope) -> None:
        key = inner.emit(stage.expressions)[stage.key].spread(lanes)
        (copies + inner[var]).store(key, inner.vector.mask if inner.vector else None)

    def give_out(inner: Scope) -> None:
        found = (Pointer.at(source.get(), dtype) + inner[var]).load(lanes)
        inner.emit(stage.expressions).store(stage.result, stage.index, found)

    if not is_direct:
        (copies + (length - MERGE_BLOCK)).store(constant(code, extremes(dtype)[1], dtype, MERGE_BLOCK))
        emit_loop(scope, stage.along, lanes, take_in)
    if stage.run == 1:
        with count(code, length, block) as start:
            _store(copies + start, _sorted(_load(copies + start, lanes)))

    source, run = Variable(first.address), Variable(constant(code, block if stage.run == 1 else stage.run, INT64))
    with code.forever() as leave:
        with code.when((width := run.get()) >= length):
            code.leave(leave)
        target = select(source.get().equals(copies.address), (copies + length).address, copies.address)
        if is_direct:
            target = select(width * 2 >= length, at_start.address(stage.result, stage.index).address, target)
        with count(code, length, width * 2) as start:
            middle, end = ((width * n).at_most(start.like(length) - start) for n in (1, 2))
            _merge(Pointer.at(source.get(), dtype) + start, middle, end, Pointer.at(target, dtype) + start, lanes)
        source.set(target)
        run.set(width * 2)
    if not is_direct:
        emit_loop(scope, stage.along, lanes, give_out)
