"""The log that is kept while a function is traced: which outside tensors it met, and the tracer for each."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Node, Type, stamp
from .tape import Precision
from .tensor import Tensor, adopt

Source = Tensor | int | Callable[[], Tensor | None]

UNREAD: Any = object()  # a tracer's gradient, until the function reads or sets it

OUTSIDE_HISTORY = (
    "backward() inside a jitted function reached a tensor whose history lies outside the function. "
    "Compute that tensor inside the function, detach() it, or call backward() on the function's result."
)


class Tracer:
    """The tensor that takes an outside one's place, and what it began as."""

    def __init__(self, outside: Tensor, position: int, trace: Trace) -> None:
        self.outside, self.position = outside, position
        self.node = p.parameter(type=trace.type_of(outside, position))
        self.tensor = object.__new__(type(outside))
        adopt(self.tensor, self.node, trace)
        self.tensor._grad = self.gradient = UNREAD
        vars(self.tensor).update(vars(outside))
        self.node.tracked, self.node.is_leaf = outside._node.tracked, outside._node.is_leaf
        self.node.batch_mark, self.node.devices = outside._node.batch_mark, outside._node.devices
        self.node.precision = outside._node.precision | Precision.FROM_OUTSIDE * (not trace.is_region)
        self.node.tracked |= trace.is_region and self.node.dtype.kind in INEXACT  # a later step may give it a history
        if self.node.is_leaf:
            self.node.owner = weakref.ref(self.tensor)
        elif outside._node.tracked:
            self.node.freed = OUTSIDE_HISTORY


class Trace:
    """`cells` lists the outside tensors as they were met: the arguments, and then one for each of `sources`.

    A source says how to find that tensor at a later call. It is the tensor itself if the function reached it on its
    own, the position in `cells` of the tensor whose gradient it is, or a function that fetches it from one of the
    logged entries. One tensor can be met in several ways.
    """

    def __init__(self, parent: Trace | None = None, is_region: bool = False) -> None:
        self.parent, self.is_region = parent, is_region
        self.is_jitted: bool = not is_region or (parent is not None and parent.is_jitted)
        self.side_effects: Any = None  # the log of `_guards/side_effects.py`
        self.type_of: Callable[[Tensor, int], Type] = lambda outside, position: outside._node.type  # a tracer's
        self.lane: Tensor | None = None  # under `vmap`, the number of the example
        self.lanes = 0
        self.cells: list[Tensor | None] = []
        self.sources: list[Source] = []
        self.tracers: dict[int, Tracer] = {}  # by the id of the outside tensor
        self.made: list[weakref.ref[Tensor]] = []
        self.effects: list[Node] = []
        self.spent: list[Node] = []  # history that `backward()` has used, to be freed when the trace ends
        self.shows_graph = False
        self.has_widened = False  # see `_tracing/precision.py`
        self._captured: set[int] = set()
        self._by_tensor: dict[int, Tracer] = {}

    def tracer_for(self, outside: Tensor) -> Tensor:
        if id(outside) not in self.tracers:
            tracer = self.tracers[id(outside)] = Tracer(outside, len(self.cells), self)
            self._by_tensor[id(tracer.tensor)] = tracer
        self.cells.append(outside)
        return self.tracers[id(outside)].tensor

    def capture(self, outside: Tensor) -> Tensor:
        if id(outside) in self._captured:
            return self.tracers[id(outside)].tensor
        self._captured.add(id(outside))
        self.sources.append(outside)
        return self.tracer_for(outside)

    def gradient_of(self, cell: Tensor) -> Any:
        if cell._grad is UNREAD:
            holder = self._by_tensor[id(cell)]
            self.sources.append(holder.position)
            outside = holder.outside._grad if self.parent is None else self.parent.gradient_of(holder.outside)
            if outside is None:
                self.cells.append(None)
            cell._grad = holder.gradient = None if outside is None else self.tracer_for(outside)
        return cell._grad

    def wait_for(self, zero: Node) -> None:
        """Have the program compute `zero` whether or not it is used. A check that cannot fail does that."""
        self.effects.append(stamp(p.check_index(zero, axis=0, length=1), zero.origin))

    def outside_of(self, cell: Tensor) -> Tensor | None:
        return self._by_tensor[id(cell)].outside if id(cell) in self._by_tensor else None

    @staticmethod
    def is_input(node: Node) -> bool:
        return node.op is p.parameter or node.value is not None

    def close(self) -> None:
        self.side_effects = None
        self.tracers.clear()
        self._by_tensor.clear()
