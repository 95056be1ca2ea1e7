"""Hash consing, for a graph that is kept and seldom read.

A model's layers repeat a few hundred operations, so a node needs only the number of its own, and its operands'.
"""

import copy
import itertools
from array import array
from collections.abc import Hashable
from typing import Any, NamedTuple

from .graph import Graph, Kind, Node, Origin, Primitive
from .resizing import Resize, Resizer, resized
from .sources import parameter
from .types import Type


class _Operation(NamedTuple):
    op: Primitive
    arity: int
    params: dict[str, Any]
    type: Type
    origin: Origin | None


class PackedGraph:
    """About 15 bytes for each node. It refers to none of them, and so lets go of all that a front end keeps there."""

    def __init__(self, graph: Graph) -> None:
        inputs = (_Operation(parameter, 0, {"type": x.type}, x.type, x.origin) for x in graph.inputs)
        others = (_Operation(x.op, len(x.inputs), x.params, x.type, x.origin) for x in graph.nodes)
        distinct: dict[Hashable, tuple[int, _Operation]] = {}
        numbers = (distinct.setdefault(_key(x), (len(distinct), x))[0] for x in itertools.chain(inputs, others))
        self._numbers = array("I", numbers)
        self._operations = [operation for _, operation in distinct.values()]

        position = {node: n for n, node in enumerate((*graph.inputs, *graph.nodes))}.__getitem__
        self._operands = array("I", (position(operand) for node in graph.nodes for operand in node.inputs))
        self._outputs, self._effects = (array("I", map(position, nodes)) for nodes in (graph.outputs, graph.effects))
        self.input_count = len(graph.inputs)

    def unpacked(self) -> Graph:
        """With new nodes each time."""
        nodes: list[Node] = []
        node_at = nodes.__getitem__
        operands = map(node_at, self._operands)
        for op, arity, params, type, origin in map(self._operations.__getitem__, self._numbers):
            nodes.append(node := Node(op, tuple(itertools.islice(operands, arity)), params, type))
            node.origin = origin
        return Graph(
            tuple(nodes[: self.input_count]), *(tuple(map(node_at, x)) for x in (self._outputs, self._effects))
        )

    def resized(self, resize: Resize) -> "PackedGraph":
        twin, resizer = copy.copy(self), Resizer(resize)
        twin._operations = [
            x._replace(params=resizer.params(x.params), type=resized(x.type, resize)) for x in self._operations
        ]
        return twin


def _key(operation: _Operation) -> Hashable:
    op, arity, params, type, origin = operation
    holds_objects = params and op.kind in (Kind.ALIAS, Kind.REGION)  # such as users' functions
    return op, arity, id(params) if holds_objects else tuple(params.items()), type, origin
