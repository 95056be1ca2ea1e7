"""What the regions' rules have in common: deriving one body from another."""

from collections.abc import Mapping, Sequence

from .. import primitives as p
from ..ir import INEXACT, Graph, Node, Type, ancestry, require, rewrite, substitute
from ..primitives.tuples import MaybeNodes, Nodes
from ..transforms.autodiff import passes_gradients, pull_back, push_forward


def types_of(nodes: Nodes) -> list[Type]:
    return [node.type for node in nodes]


def require_types(actual: Nodes, expected: Nodes) -> None:
    require(types_of(actual) == types_of(expected), "the operands and the body differ in type")


def formals_like(nodes: MaybeNodes, models: Nodes = ()) -> list[Node | None]:
    """A new input for each node that is there, of its type or of its model's."""
    return [node and p.parameter(type=(models[n] if models else node).type) for n, node in enumerate(nodes)]


def present(nodes: MaybeNodes) -> list[Node]:
    return [node for node in nodes if node]


def chosen(items: Sequence[Node], flags: Sequence[object]) -> list[Node]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(nodes: Nodes, flags: Sequence[object]) -> list[Node | None]:
    """The inverse of `chosen`, with None in the gaps."""
    remaining = iter(nodes)
    return [next(remaining) if flag else None for flag in flags]


def are_floats(nodes: Sequence[Node | Type]) -> list[bool]:
    return [node.dtype.kind in INEXACT for node in nodes]


def are_batched(node: Node, operands: Nodes, carries: int = 0) -> list[bool]:
    """Carries count as batched, since a later step may make them so."""
    return [n < carries or new.ndim > old.ndim for n, (new, old) in enumerate(zip(operands, node.inputs, strict=True))]


def floats_lifted(node: Node, operands: Nodes) -> list[Node]:
    """For gradients that differ from lane to lane. Integers stay as they are: a slice's start cannot be batched."""
    return [
        new if new.dtype.kind in INEXACT else old for new, old in zip(p.lifted(node, operands), operands, strict=True)
    ]


def varying_carries(body: Graph, given: Sequence[object], count: int) -> list[bool]:
    """Those that the flagged inputs affect after some number of steps. Zeros for the others could turn into NaN."""
    flags = list(map(bool, given))
    while True:
        varying = set(chosen(body.inputs, flags))
        for node in body.nodes:
            if passes_gradients(node) and not varying.isdisjoint(node.inputs):
                varying.add(node)
        grown = [flag or output in varying for flag, output in zip(flags[:count], body.outputs, strict=False)]
        if grown == flags[:count]:
            return grown
        flags[:count] = grown


def useful_carries(body: Graph, seeded: Sequence[object], count: int) -> list[bool]:
    """Those that affect the flagged outputs after some number of steps."""
    flags, inputs = list(map(bool, seeded)), set(body.inputs)
    while True:
        reached = set(ancestry(chosen(body.outputs, flags), lambda x: x in inputs or not passes_gradients(x))[1])
        grown = [flag or formal in reached for flag, formal in zip(flags[:count], body.inputs, strict=False)]
        if grown == flags[:count]:
            return grown
        flags[:count] = grown


def tangents_of(body: Graph, tangents: MaybeNodes, wanted: Sequence[bool]) -> list[Node]:
    """Those of the wanted outputs, with zeros written out."""
    given = {formal: tangent for formal, tangent in zip(body.inputs, tangents, strict=True) if tangent}
    outputs = tuple(chosen(body.outputs, wanted))
    return list(map(p.or_zeros, push_forward(Graph(body.inputs, outputs), given), outputs))


def cotangents_of(body: Graph, seeds: MaybeNodes, wanted: Sequence[bool], scatters: bool = False) -> list[Node]:
    """Those of the wanted inputs, with zeros written out."""
    wrt, seeded = chosen(body.inputs, wanted), Graph(body.inputs, tuple(chosen(body.outputs, seeds)))
    return list(map(p.or_zeros, pull_back(seeded, wrt, present(seeds), scatters), wrt))


def outer_values(outputs: Nodes, formals: Nodes) -> list[Node]:
    """What a user's derivative rule brought in from outside the body. These must become operands."""
    known = set(formals)
    return [
        node for node in ancestry(outputs, lambda node: node in known or node.op is p.outer)[1] if node not in known
    ]


def frozen(graph: Graph) -> Graph:
    """A copy to serve as a body. What was `outer` to a derivative taken inside it is not outside the body."""
    return rewrite(graph, lambda node: node.inputs[0] if node.op is p.outer else node)


def inline(outputs: MaybeNodes, known: Mapping[Node, Node]) -> list[Node | None]:
    """Build `outputs` anew, with the `known` nodes replaced."""
    _, needed = ancestry(present(outputs), lambda node: node in known or node.op is p.outer)
    copies = substitute(Graph(tuple(needed), tuple(present(outputs))), [known.get(node, node) for node in needed])
    return [output and copies[output] for output in outputs]
