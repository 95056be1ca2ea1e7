"""Emits a stable merge sort of each row, from the bottom up and without a branch on the data."""

from collections.abc import Sequence

from ..codegen.memory import Pointer
from ..codegen.scope import Scope
from ..codegen.values import Value, Variable, constant, count, select
from ..dtypes import INT64
from ..loops.ir import Loop, Sort

_ENTRY_BYTES = 16  # a position, and a key of up to 8 bytes


def sort_scratch_bytes(stage: Sort) -> int:
    """Two copies of a row, which take turns as source and destination, and one entry that may be read past the end."""
    return (2 * stage.along.var.extent + 1) * _ENTRY_BYTES


class SortEmitter:
    def __init__(self, stage: Sort, scratch: Pointer) -> None:
        self.stage, self.code, self.length = stage, scratch.code, stage.along.var.extent
        self.positions = scratch.viewed_as(INT64)
        self.keys = (self.positions + (2 * self.length + 1)).viewed_as(stage.key.dtype)

    def emit(self, scope: Scope, rows: Sequence[Loop]) -> None:
        stage, code = self.stage, self.code
        scope.emit(stage.expressions)
        if rows:
            with count(code, scope.extent(rows[0])) as row:
                self.emit(scope.bind(rows[0].var, row), rows[1:])
            return
        with count(code, self.length) as position:
            (self.keys + position).store(scope.bind(stage.along.var, position).emit(stage.expressions)[stage.key])
            (self.positions + position).store(position)

        rounds = (self.length - 1).bit_length()
        if rounds:
            with count(code, rounds) as number:
                self.merge_runs(constant(code, 1, INT64) << number, source=(number & 1) * self.length)
        with count(code, self.length) as position:
            found = (self.positions + (position + rounds % 2 * self.length)).load()
            scope.bind(stage.along.var, position).emit(stage.expressions).store(stage.result, stage.index, found)

    def merge_runs(self, width: Value, source: Value) -> None:
        """Merge each pair of sorted runs of `width`, from the copy that begins at `source` into the other."""
        destination = self.length - source
        with count(self.code, (width * 2 + (self.length - 1)) / (width * 2)) as pair:
            start = pair * width * 2
            middle, end = ((start + width * n).at_most(self.length) for n in (1, 2))
            left, right = Variable(source + start), Variable(source + middle)
            with count(self.code, end, start=start) as place:
                i, j = left.get(), right.get()
                a, b = (self.keys + i).load(), (self.keys + j).load()
                overtakes = _greater(b, a) if self.stage.descending else _greater(a, b)
                from_right = (i >= source + middle) | ((j < source + end) & overtakes)
                (self.keys + (destination + place)).store(select(from_right, b, a))
                (self.positions + (destination + place)).store((self.positions + select(from_right, j, i)).load())
                left.set(select(from_right, i, i + 1))
                right.set(select(from_right, j + 1, j))


def _greater(a: Value, b: Value) -> Value:
    return (a > b) | (a.is_nan() & ~b.is_nan()) if a.dtype.kind == "f" else a > b
