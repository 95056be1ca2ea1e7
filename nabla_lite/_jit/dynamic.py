"""`dynamic=True`: which of a call's sizes become symbols, and whether a later call fits the trace that has them.

A call's *shapes* are its int arguments, and then the shape of each outside tensor, as `Trace.cells` lists those. A size
becomes a symbol once it has been seen to change.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .._tracing import Tensor
from .._tracing.floats import FloatLog
from .._tracing.sizes import SHORTEST, SizeLog
from ..compiler.ir import Lengths, Type
from .arguments import Arguments


def shapes_of(call: Arguments, cells: Sequence[Tensor | None]) -> list[Lengths]:
    return [call.integers, *(() if cell is None else cell._node.shape for cell in cells)]


class Symbols:
    """What one trace has made of each size."""

    def __init__(self, call: Arguments) -> None:
        self.log = SizeLog()
        self.shapes: list[Lengths] = []  # in the call that was traced
        self._varying: defaultdict[int, set[int]] = defaultdict(set)  # axes, by the id of a tensor or of the call
        self._varied: dict[int, set[int]] = {}  # the same by position, once it is traced
        self._places: list[tuple[int, int]] = []  # the position and the axis of each symbol
        self._call = id(call)

    @property
    def is_wanted(self) -> bool:
        return any(self._varying.values())

    def vary(self, tensor: Tensor, axis: int) -> None:
        self._varying[id(tensor)].add(axis)

    def learn(self, earlier: "Symbols", call: Arguments, cells: Sequence[Tensor | None]) -> None:
        """`cells` are the first few, or all, of those that the earlier trace would meet now."""
        for position, (owner, now) in enumerate(zip((call, *cells), shapes_of(call, cells), strict=True)):
            if len(now) == len(before := earlier.shapes[position]):
                changed = (axis for axis, length in enumerate(now) if length != before[axis])
                self._varying[id(owner)].update(changed, earlier._varied.get(position, ()))

    def begin(self, floats: FloatLog) -> None:
        self.log, self._places = SizeLog(floats), []
        floats.sizes = self.log.values

    def integers(self, call: Arguments) -> list[Any]:
        return self._symbolic(call.integers, self._call, 0)

    def type_of(self, outside: Tensor, position: int) -> Type:
        shape, dtype = outside._node.type
        return Type(self._symbolic(shape, id(outside), 1 + position), dtype)

    def _symbolic(self, shape: Lengths, owner: int, position: int) -> list[Any]:
        axes = [axis for axis in sorted(self._varying.get(owner, ())) if shape[axis] >= SHORTEST]
        self._places += [(position, axis) for axis in axes]
        return [self.log.new(length) if axis in axes else length for axis, length in enumerate(shape)]

    def finish(self, call: Arguments, cells: Sequence[Tensor | None]) -> None:
        self.shapes = shapes_of(call, cells)
        owners = enumerate((call, *cells))
        self._varied = {position: axes for position, owner in owners if (axes := self._varying.get(id(owner)))}
        self._varying.clear()

    def values_in(self, shapes: list[Lengths], firsts: Sequence[int]) -> list[int] | None:
        """The symbols' values, unless another size differs. `firsts` is where each tensor is first met."""
        places = set(self._places)
        for position, (now, before) in enumerate(zip(shapes, self.shapes, strict=True)):
            if now != before and (position == 0 or firsts[position - 1] == position - 1):
                for axis, length in enumerate(now):
                    if length < SHORTEST if (position, axis) in places else length != before[axis]:
                        return None
        return [shapes[position][axis] for position, axis in self._places]
