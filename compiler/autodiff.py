"""Differentiation, from graph to graph.

Each primitive has one rule, its `jvp`, which gives forward mode. The tangents that it builds are linear in the input
tangents, and reverse mode is that linear program transposed. Rules are written in primitives, so the results can be
differentiated again. The graphs returned share the nodes of the graph given, instead of computing them twice.
"""

from collections.abc import Sequence
from typing import Any

from .graph import Graph, Node, ancestry, require, stamp
from .primitives import add, parameter


def linearize(graph: Graph, wrt: Sequence[Node]) -> tuple[list[Node], list[Node | None]]:
    """A new input for the tangent of each node in `wrt`, and the outputs' tangents (None for zero) in terms of them."""
    probes = {node: parameter(type=node.type) for node in wrt}
    tangents: dict[Node, Any] = dict(probes)
    for node in graph.nodes:
        incoming = [tangents.get(operand) for operand in node.inputs]
        if node.op.jvp is None or node.dtype.kind not in "fO" or all(t is None for t in incoming):
            continue
        tangent = node.op.jvp(node, *incoming)
        if isinstance(tangent, Node):
            tangent = add(tangent, probes[node]) if node in probes else tangent
            stamp(tangent, node.origin and node.origin._replace(backward=True))
        if tangent is not None:
            tangents[node] = tangent
    return list(probes.values()), [tangents.get(output) for output in graph.outputs]


def transpose(probes: list[Node], tangents: Sequence[Node | None], seeds: Sequence[Node]) -> list[Node | None]:
    """Run the linear program from `probes` to `tangents` backwards, starting from `seeds`."""
    if not probes:
        return []
    first = probes[0].serial  # nothing older can depend on a probe
    nodes, _ = ancestry(filter(None, tangents), lambda node: node.serial < first)
    linear = set(probes)
    for node in nodes:
        if not linear.isdisjoint(node.inputs):
            linear.add(node)

    cotangents: dict[Node, Node] = {}

    def contribute(node: Node, cotangent: Node) -> Node:
        total = cotangents[node] = add(cotangents[node], cotangent) if node in cotangents else cotangent
        return total

    for tangent, seed in zip(tangents, seeds, strict=True):
        if tangent is not None:
            contribute(tangent, seed)
    for node in reversed(nodes):
        if node in cotangents and node.inputs:
            require(node.op.transpose, f"a derivative rule applied {node.op} to a tangent, but it is not linear")
            assert node.op.transpose
            for position, operand in enumerate(node.inputs):
                if operand in linear:
                    stamp(contribute(operand, node.op.transpose(node, cotangents[node], position)), node.origin)
    return [cotangents.get(probe) for probe in probes]


def gradients(graph: Graph, wrt: Sequence[Node], seeds: Sequence[Node]) -> tuple[list[Node], Graph]:
    """The pass: the nodes of `wrt` that the outputs depend on, and a graph whose outputs are their gradients.

    `seeds` are the outputs' cotangents, and become inputs of the new graph.
    """
    found = transpose(*linearize(graph, wrt), seeds)
    reached = {node: gradient for node, gradient in zip(wrt, found, strict=True) if gradient is not None}
    return list(reached), Graph(tuple(dict.fromkeys((*graph.inputs, *seeds))), tuple(reached.values()))
