"""Nodes with several results. The primitives themselves are in `compiler/regions/`, since their rules run passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..ir import Kind, Node, Primitive, Type, new_node

Nodes = Sequence[Node]
MaybeNodes = Sequence[Node | None]  # tangents or cotangents, with None for zero


@dataclass(frozen=True, eq=False, repr=False)
class Region(Primitive):
    """Its `jvp` and `batch` rules return a sequence with an entry for each result."""

    types: Callable[[Node], Sequence[Type]] = field(kw_only=True)
    # (node, its results' cotangents, which operands want one) -> the operands' cotangents.
    # Transposing the `jvp` instead would mean splitting a loop's body into its linear and its other part.
    reverse: Callable[[Node, MaybeNodes, Sequence[bool]], MaybeNodes] | None = field(kw_only=True)
    is_pure: bool = field(default=False, kw_only=True)  # has no body and no effect, and ends whatever it is given


def result_types(node: Node) -> Sequence[Type]:
    assert isinstance(node.op, Region)
    return node.op.types(node)


result = Primitive(
    "result",
    Kind.REGION,
    infer=lambda region, index: result_types(region)[index],
    numpy=lambda results, index: results[index],
    jvp=lambda node, tangents: tangents[node.params["index"]],
)


def is_opaque(node: Node) -> bool:
    """Whether it is a region that might fail, print or never end."""
    return isinstance(node.op, Region) and not node.op.is_pure


def results(node: Node) -> list[Node]:
    return [new_node(result, (node,), {"index": index}, type) for index, type in enumerate(result_types(node))]
