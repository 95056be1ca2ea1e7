"""Emits a stable radix sort of each row, from the lowest digit up.

Each key first becomes an unsigned integer that is in the same order. A pass counts the keys by one digit, and then
moves each to its place in the other of two copies of the row.
"""

from collections.abc import Sequence

import numpy as np

from ..codegen.casts import cast
from ..codegen.memory import Pointer
from ..codegen.scope import Scope
from ..codegen.values import Value, Variable, constant, count, select
from ..dtypes import INT32, INT64
from ..loops.ir import Loop, Sort

_FEWEST_BITS, _MOST_BITS = 4, 11  # of a digit: its counts should be few beside the keys, and fit in cache


def _digit_bits(stage: Sort) -> int:
    width = 8 * stage.key.dtype.itemsize
    passes = -(-width // min(_MOST_BITS, max(_FEWEST_BITS, stage.along.var.extent.bit_length() - 2)))
    return -(-width // passes)


def sort_scratch_bytes(stage: Sort) -> int:
    """The counts, and two copies of the positions and of the keys."""
    return 8 * ((1 << _digit_bits(stage)) + 4 * stage.along.var.extent)


def _in_unsigned_order(key: Value, descending: bool) -> Value:
    """NaN is the greatest, and the two zeros are equal."""
    signed, unsigned = (np.dtype(f"{kind}{key.dtype.itemsize}") for kind in "iu")
    sign = int(np.iinfo(signed).min)
    if key.dtype.kind == "f":
        bits = (key + 0.0).bits_as(signed)
        key = select(key.is_nan(), -1, select(bits < 0, ~bits, bits ^ sign))
    elif key.dtype.kind == "i":
        key ^= sign
    return ~cast(key, unsigned) if descending else cast(key, unsigned)


class SortEmitter:
    def __init__(self, stage: Sort, scratch: Pointer) -> None:
        self.stage, self.code, self.length = stage, scratch.code, stage.along.var.extent
        self.bits, self.narrow = _digit_bits(stage), INT32 if self.length < 2**31 else INT64
        self.digits, self.counts = 1 << self.bits, scratch.viewed_as(self.narrow)
        self.positions = self.counts + self.digits
        self.keys = (self.positions + 2 * self.length).viewed_as(np.dtype(f"u{stage.key.dtype.itemsize}"))

    def emit(self, scope: Scope, rows: Sequence[Loop]) -> None:
        stage, code = self.stage, self.code
        scope.emit(stage.expressions)
        if rows:
            with count(code, scope.extent(rows[0])) as row:
                self.emit(scope.bind(rows[0].var, row), rows[1:])
            return
        with count(code, self.length) as position:
            key = scope.bind(stage.along.var, position).emit(stage.expressions)[stage.key]
            (self.keys + position).store(_in_unsigned_order(key, stage.descending))
            (self.positions + position).store(cast(position, self.narrow))

        source = Variable(constant(code, 0, INT64))
        with count(code, 8 * self.keys.dtype.itemsize, self.bits) as shift:
            self.sort_by_digit(cast(shift, self.keys.dtype), source)
        with count(code, self.length) as position:
            found = cast((self.positions + (source.get() + position)).load(), INT64)
            scope.bind(stage.along.var, position).emit(stage.expressions).store(stage.result, stage.index, found)

    def sort_by_digit(self, shift: Value, source: Variable) -> None:
        """From the copy that begins at `source` into the other, which then becomes the source."""
        code, start, zero = self.code, source.get(), constant(self.code, 0, self.narrow)

        def counter(key: Value) -> Pointer:
            return self.counts + (cast(key >> shift, INT64) & (self.digits - 1))

        with count(code, self.digits) as digit:
            (self.counts + digit).store(zero)
        with count(code, self.length) as position:
            own = counter((self.keys + (start + position)).load())
            own.store(own.load() + 1)

        with code.when(counter((self.keys + start).load()).load() < self.length):  # or else all have the same digit
            total = Variable(zero)
            with count(code, self.digits) as digit:
                number = (self.counts + digit).load()
                (self.counts + digit).store(total.get())
                total.set(total.get() + number)
            with count(code, self.length) as position:
                key = (self.keys + (start + position)).load()
                place = counter(key).load()
                counter(key).store(place + 1)
                target = cast(place, INT64) + (self.length - start)
                (self.keys + target).store(key)
                (self.positions + target).store((self.positions + (start + position)).load())
            source.set(self.length - start)
