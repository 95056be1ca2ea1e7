"""Substitution of sizes: the same graph with other lengths, symbolic or not."""

from collections.abc import Callable, Sequence
from typing import Any

from .graph import Graph, Node, new_node
from .sizes import Length, is_symbolic, value_at
from .sources import parameter
from .types import TUPLE, Shape, Type

Resize = Callable[[Length], Length]


def resized(value: Any, resize: Resize) -> Any:
    """A length, a type, or tuples or a dict of those, with `resize` applied to each symbolic length."""
    if type(value) is Type:
        return value if value is TUPLE or not any(map(is_symbolic, value.shape)) else _resized_type(value, resize)
    if type(value) is tuple or isinstance(value, Shape):
        return tuple([resized(item, resize) for item in value])
    if type(value) is dict:
        return {name: resized(item, resize) for name, item in value.items()}
    return resize(value) if is_symbolic(type(value)) else value


def _resized_type(type: Type, resize: Resize) -> Type:
    return type if type is TUPLE else Type(resized(type.shape, resize), type.dtype)


def at_sizes(sizes: Sequence[int]) -> Resize:
    return lambda length: value_at(length, sizes)


class Resizer:
    """Copies graphs. Bodies that share nodes, as a scan and its gradient's do, still share them afterwards."""

    def __init__(self, resize: Resize) -> None:
        self._resize = resize
        self._copies: dict[object, Any] = {}

    def graph(self, graph: Graph) -> Graph:
        if graph not in self._copies:
            self._copies[graph] = graph.copied_as(self.nodes(graph))
        copy: Graph = self._copies[graph]
        return copy

    def nodes(self, graph: Graph) -> dict[Node, Node]:
        """The copy of each."""
        copies = {}
        for node in graph.inputs:
            if node not in self._copies:
                kind = self.type_of_input(node)
                self._copies[node] = type(node)(parameter, (), {"type": kind}, kind)
            copies[node] = self._copies[node]
        for node in graph.nodes:
            operands = tuple(map(copies.__getitem__, node.inputs))
            if (node, operands) not in self._copies:
                self._copies[node, operands] = copy = self.node(node, operands)
                copy.origin = node.origin
            copies[node] = self._copies[node, operands]
        return copies

    def type_of_input(self, node: Node) -> Type:
        return _resized_type(node.type, self._resize)

    def node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        return new_node(node.op, operands, self.params(node.params), resized(node.type, self._resize))

    def params(self, params: dict[str, Any]) -> dict[str, Any]:
        return {name: self.graph(x) if isinstance(x, Graph) else resized(x, self._resize) for name, x in params.items()}
