"""The log that is kept while a function is traced: which outside tensors it met, and the stand-in for each."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._recording.cell import Cell, adopt
from .._recording.tape import Precision
from ..compiler import primitives as p
from ..compiler.ir.graph import Node, stamp

if TYPE_CHECKING:
    from .._tensor import Tensor
    from .places import PlaceLog

Route = Cell | int | Callable[[], Cell | None]

UNREAD: Any = object()  # a stand-in's gradient, until the function reads or sets it

OUTSIDE_HISTORY = (
    "backward() inside a jitted function reached a tensor whose history lies outside the function. "
    "Compute that tensor inside the function, detach() it, or call backward() on the function's result."
)


def signature(cell: Cell | None) -> Any:
    """All that a trace can learn about an outside tensor, down to its name and the user's other attributes."""
    if cell is None:
        return None
    notes = vars(cell) and [
        (name, value if isinstance(value, str | int) else id(value)) for name, value in vars(cell).items()
    ]
    node = cell._node
    return node.type, node.tracked, node.is_leaf, node.batch_mark, node.devices >> 1, type(cell), *notes


class StandIn:
    """The tensor that takes an outside one's place, and what it began as."""

    def __init__(self, outside: Cell, position: int, trace: Trace) -> None:
        self.outside, self.position = outside, position
        self.node = p.parameter(type=outside._node.type)
        self.tensor = object.__new__(type(outside) if isinstance(outside, Cell._public_class) else Cell._public_class)
        adopt(self.tensor, self.node, trace)
        self.tensor._grad = self.gradient = UNREAD
        vars(self.tensor).update(vars(outside))
        self.node.tracked, self.node.is_leaf = outside._node.tracked, outside._node.is_leaf
        self.node.batch_mark, self.node.devices = outside._node.batch_mark, outside._node.devices
        self.node.precision = outside._node.precision | Precision.FROM_OUTSIDE * (not trace.is_region)
        self.node.tracked |= trace.is_region and self.node.dtype.kind == "f"  # a later step may give it a history
        if self.node.is_leaf:
            self.node.owner = weakref.ref(self.tensor)
        elif outside._node.tracked:
            self.node.freed = OUTSIDE_HISTORY


class Trace:
    """`cells` lists the outside tensors as they were met: the arguments, and then one for each of `routes`.

    A route says how to find that tensor at a later call. It is the tensor itself if the function reached it on its own,
    the position in `cells` of the tensor whose gradient it is, or a function that fetches it from one of the `places`.
    One tensor can be met in several ways.
    """

    def __init__(self, parent: Trace | None = None, is_region: bool = False) -> None:
        self.parent, self.is_region = parent, is_region
        self.is_jitted: bool = not is_region or (parent is not None and parent.is_jitted)
        self.places: PlaceLog | None = None
        self.lane: Cell | None = None  # under `vmap`, the number of the example
        self.lanes = 0
        self.cells: list[Cell | None] = []
        self.routes: list[Route] = []
        self.stand_ins: dict[int, StandIn] = {}  # by the id of the outside tensor
        self.made: list[weakref.ref[Cell]] = []
        self.effects: list[Node] = []
        self.spent: list[Node] = []  # history that `backward()` has used, to be freed when the trace ends
        self.shows_graph = False
        self.has_widened = False  # see `_recording/precision.py`
        self._captured: set[int] = set()
        self._by_tensor: dict[int, StandIn] = {}

    def stand_in_for(self, outside: Cell) -> Tensor:
        if id(outside) not in self.stand_ins:
            stand_in = self.stand_ins[id(outside)] = StandIn(outside, len(self.cells), self)
            self._by_tensor[id(stand_in.tensor)] = stand_in
        self.cells.append(outside)
        return self.stand_ins[id(outside)].tensor

    def capture(self, outside: Cell) -> Tensor:
        if id(outside) in self._captured:
            return self.stand_ins[id(outside)].tensor
        self._captured.add(id(outside))
        self.routes.append(outside)
        return self.stand_in_for(outside)

    def gradient_of(self, cell: Cell) -> Any:
        if cell._grad is UNREAD:
            holder = self._by_tensor[id(cell)]
            self.routes.append(holder.position)
            outside = holder.outside._grad if self.parent is None else self.parent.gradient_of(holder.outside)
            if outside is None:
                self.cells.append(None)
            cell._grad = holder.gradient = None if outside is None else self.stand_in_for(outside)
        return cell._grad

    def wait_for(self, zero: Node) -> None:
        """Have the program compute `zero` whether or not it is used. A check that cannot fail does that."""
        self.effects.append(stamp(p.check_index(zero, axis=0, length=1), zero.origin))

    def outside_of(self, cell: Cell) -> Cell | None:
        return self._by_tensor[id(cell)].outside if id(cell) in self._by_tensor else None

    @staticmethod
    def is_input(node: Node) -> bool:
        return node.op is p.parameter or node.value is not None

    def close(self) -> None:
        self.places = None
        self.stand_ins.clear()
        self._by_tensor.clear()


def follow(routes: Sequence[Route], arguments: list[Any]) -> list[Any]:
    """The outside tensors that the function would meet if it were called now."""
    cells = list(arguments)
    for route in routes:
        if isinstance(route, int):
            cells.append(getattr(cells[route], "_grad", None))
        else:
            cells.append(route if isinstance(route, Cell) else route())
    return cells


def situation(cells: Sequence[Cell | None]) -> tuple[tuple[Any, int], ...]:
    """The signature of each tensor, and which of them are one and the same."""
    first: dict[int, int] = {}
    return tuple([(signature(cell), first.setdefault(id(cell), position)) for position, cell in enumerate(cells)])
