"""The part of a fast path that is not unrolled: the hundreds of outside tensors that a large model's call only reads.

Straight code for them takes tens of megabytes to compile, and after such a model's kernels none of it is left in cache.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from .._guards.side_effects import HeldTensor
from .._tracing import Tensor, lazy
from ..compiler.ir import Node
from .call import signature_with
from .replay import Replay

_FEWEST = 32  # fewer are unrolled

_node, _trace, _value = map(operator.attrgetter, ("_node", "_trace", "value"))


class Weights:
    """`numbers` has the place of each in the lists that this gives, by its position in the replay."""

    def __init__(self, replay: Replay, returned_slots: Iterable[int]) -> None:
        sources = dict(enumerate(replay.sources, len(replay.situation) - len(replay.sources)))
        slots = (*returned_slots, *(update.old for update in replay.updates))
        named = {  # by some other part of the fast path
            *(replay.read[slot] for slot in slots if slot < len(replay.read)),
            *(first for position, (_, first) in enumerate(replay.situation) if first != position),
            *(source for source in replay.sources if isinstance(source, int)),
            *(target for target, _ in replay.returned),
            *(new for _, new in replay.gradients),
            *replay.changed,
        }
        only_read = {
            position: sources[position] for position in replay.read if position in sources and position not in named
        }
        captured = {n: x for n, x in only_read.items() if isinstance(x, Tensor)}
        held = {n: x for n, x in only_read.items() if isinstance(x, HeldTensor) and len(x.where) == 1}
        positions = [*captured, *held] if len(captured) + len(held) >= _FEWEST else []
        self.numbers = {position: number for number, position in enumerate(positions)}

        self._captured = list(captured.values())
        self._finders, self._keys = [x.find for x in held.values()], [x.where[0] for x in held.values()]
        self._recognisable = next((x.recognisable for x in held.values()), frozenset[int]())
        distinct: dict[Any, Any] = {}
        self._signatures = [distinct.setdefault(x, x) for x, _ in map(replay.situation.__getitem__, positions)]

    def nodes(self, others: Sequence[Tensor]) -> list[Node] | None:
        """None unless they are as they were traced, and differ from one another and from the call's `others`."""
        held = list(map(operator.call, self._finders, self._keys))
        tensors = self._captured + held
        nodes = list(map(_node, tensors))
        is_same = list(map(signature_with, tensors, nodes)) == self._signatures and not any(map(_trace, tensors))
        is_same = is_same and len({*tensors, *others}) == len(tensors) + len(others)
        return nodes if is_same and self._recognisable.isdisjoint(map(id, held)) else None

    @staticmethod
    def buffers(nodes: list[Node]) -> list[Any]:
        if not all(buffers := list(map(_value, nodes))):
            lazy.realize(nodes)
            buffers = list(map(_value, nodes))
        return buffers
