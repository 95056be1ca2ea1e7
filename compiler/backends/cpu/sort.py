"""Emits a stable radix sort of each row, from the lowest digit up.

The digits are those of an unsigned integer that is in the same order as the key. They are all counted first. A pass
then moves each key to its place by one digit, in the other of two copies of the row.
"""

from ...ir import (
    INT32,
    INT64,
    UINT64,
    surely,
    typical,
)
from ...llvm.bits import in_unsigned_order
from ...llvm.casts import cast
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, count
from ...loops.ir import Sort

_FEWEST_BITS, _MOST_BITS = 4, 11  # of a digit: its counts should be few beside the keys, and fit in cache


def _passes(stage: Sort) -> int:
    widest = min(_MOST_BITS, max(_FEWEST_BITS, typical(stage.along.var.extent).bit_length() - 2))
    return -(-8 * stage.key.dtype.itemsize // widest)


def _digit_bits(stage: Sort) -> int:
    return -(-8 * stage.key.dtype.itemsize // _passes(stage))


def sort_scratch_bytes(stage: Sort) -> int:
    """The counts, and two copies of the keys and of their positions."""
    return 8 * ((_passes(stage) << _digit_bits(stage)) + (2 if stage.gives_keys else 4) * stage.along.var.extent)


class SortEmitter:
    def __init__(self, stage: Sort, scratch: Pointer) -> None:
        self.stage, self.code, self.length = stage, scratch.code, stage.along.var.extent
        self.bits, self.narrow = _digit_bits(stage), INT32 if surely(self.length < 2**31) else INT64
        self.digits, self.counts = 1 << self.bits, scratch.viewed_as(self.narrow)
        self.keys = (scratch + 8 * _passes(stage) * self.digits).viewed_as(stage.key.dtype)
        self.positions = (scratch + 8 * (_passes(stage) * self.digits + 2 * self.length)).viewed_as(self.narrow)
        self.moved = [self.keys] if stage.gives_keys else [self.keys, self.positions]

    def counter(self, key: Value, place: Value | int) -> Pointer:
        """Of the keys that have this one's digit in that place."""
        digit = cast(in_unsigned_order(key, self.stage.descending), UINT64).bits_as(INT64) >> place * self.bits
        return self.counts + place * self.digits + (digit & (self.digits - 1))

    def emit(self, scope: Scope) -> None:
        stage, code, passes = self.stage, self.code, _passes(self.stage)
        with count(code, passes * self.digits) as digit:
            (self.counts + digit).store(constant(code, 0, self.narrow))
        with count(code, self.length) as position:
            key = scope.bind(stage.along.var, position).emit(stage.expressions)[stage.key]
            for array, value in zip(self.moved, (key, cast(position, self.narrow)), strict=False):
                (array + position).store(value)
            for counter in [self.counter(key, place) for place in range(passes)]:
                counter.store(counter.load() + 1)

        source = Variable(constant(code, 0, INT64))
        with count(code, passes) as place:
            is_needed = self.counter((self.keys + source.get()).load(), place).load() < self.length
            with code.when(is_needed):  # or else all have the same digit
                self.sort_by_digit(place, source.get())
                source.set(self.length - source.get())
        with count(code, self.length) as position:
            found = cast((self.moved[-1] + (source.get() + position)).load(), stage.result.dtype)
            scope.bind(stage.along.var, position).emit(stage.expressions).store(stage.result, stage.index, found)

    def sort_by_digit(self, place: Value, start: Value) -> None:
        """From the copy that begins at `start` into the other."""
        code, counts = self.code, self.counts + place * self.digits
        total = Variable(constant(code, 0, self.narrow))
        with count(code, self.digits) as digit:
            number = (counts + digit).load()
            (counts + digit).store(total.get())
            total.set(total.get() + number)
        with count(code, self.length) as position:
            values = [(array + (start + position)).load() for array in self.moved]
            counter = self.counter(values[0], place)
            target = counter.load()
            counter.store(target + 1)
            for array, value in zip(self.moved, values, strict=True):
                (array + (cast(target, INT64) + (self.length - start))).store(value)
