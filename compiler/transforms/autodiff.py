"""Differentiation, from graph to graph.

Each primitive has one rule, its `jvp`, which gives forward mode. The tangents that it builds are linear in the input
tangents, and reverse mode is that linear program transposed. Rules are written in primitives, so the results can be
differentiated again. The nodes returned share those of the graph given, instead of computing them twice.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ir import INEXACT, TUPLE, Graph, Kind, Lengths, Node, Primitive, Type, ancestry, new_node, require, stamp
from ..primitives import (
    Region,
    add,
    constant,
    or_zeros,
    parameter,
    reshape,
    reshape_to,
    result,
    result_types,
    scatter,
    slice_,
    update_slice,
)
from ..primitives.indexing import as_scatter, is_small_part

_LONGEST_CHAIN = 64

# Stands for a region's tangents in a program that is only going to be transposed. It is never run.
_deferred = Primitive("deferred", Kind.REGION, infer=lambda *tangents, **params: TUPLE, numpy=NotImplementedError)


# Passes a tangent on. Transposed, it gives the cotangent to a function, and goes on with what that returns.
_tap = Primitive(
    "tap",
    Kind.ALIAS,
    infer=lambda tangent, hook: tangent.type,
    numpy=NotImplementedError,
    transpose=lambda node, g, position: node.params["hook"](g),
)
Hooks = Mapping[Node, Callable[[Node], Node]]


def _defer(region: Node, *tangents: Node | None) -> list[Node | None]:
    whole = _deferred(*filter(None, tangents), region=region, wanted=[tangent is not None for tangent in tangents])
    types = enumerate(result_types(region))
    return [new_node(result, (whole,), {"index": n}, type) if type.dtype.kind in INEXACT else None for n, type in types]


def passes_gradients(node: Node) -> bool:
    return node.op.jvp is not None and node.dtype.kind in "fcO"


def push_forward(
    graph: Graph, given: Mapping[Node, Node], defer_regions: bool = False, hooks: Hooks | None = None
) -> list[Node | None]:
    """Forward mode: the outputs' tangents (None for zero), from those `given` to any nodes of the graph."""
    tangents: dict[Node, Any] = dict(given)
    for node in graph.nodes:
        incoming = [tangents.get(operand) for operand in node.inputs]
        if not passes_gradients(node) or all(t is None for t in incoming):
            continue
        assert node.op.jvp
        rule = _defer if defer_regions and isinstance(node.op, Region) and node.op.reverse else node.op.jvp
        tangent = rule(node, *incoming)
        if isinstance(tangent, Node):
            tangent = add(tangent, given[node]) if node in given else tangent
            stamp(tangent, node.origin and node.origin.derivative)
        if tangent is not None:
            tangents[node] = _tap(tangent, hook=hooks[node]) if hooks and node in hooks else tangent
    return [tangents.get(output) for output in graph.outputs]


def accumulated(total: Node, addend: Node, since: Node) -> Node:
    """Their sum. A scatter into zeros, made after `since`, goes into the other instead, and costs what it touches."""
    for base, sparse in ((total, addend), (addend, total)):
        chain: list[Node] = []
        while sparse.serial > since.serial and len(chain) < _LONGEST_CHAIN:
            if sparse.op is not reshape and not (sparse.op is scatter and sparse.params["accumulate"] is True):
                break
            chain.append(sparse)
            sparse = sparse.inputs[0]
        if constant(sparse) == 0 and any(step.op is scatter for step in chain):
            base = reshape_to(base, sparse.shape)
            for step in reversed(chain):
                base = step.with_inputs((base, *step.inputs[1:]))
            return base
    return add(total, addend)


def pull_back(
    graph: Graph, wrt: Sequence[Node], seeds: Sequence[Node | None], scatters: bool = False, hooks: Hooks | None = None
) -> list[Node | None]:
    """Reverse mode: the cotangent (None for zero) of each node in `wrt`, from those of the outputs.

    With `scatters`, that of a small slice of one is a scatter, which a loop can add in place. Each of `hooks`
    is given the whole cotangent of its node, and may return another.
    """
    if not wrt:
        return []
    probes = [parameter(type=node.type) for node in wrt]
    tangents = push_forward(graph, dict(zip(wrt, probes, strict=True)), defer_regions=True, hooks=hooks)
    nodes, _ = ancestry(filter(None, tangents), lambda node: node.serial < probes[0].serial)
    linear = set(probes)
    for node in nodes:
        if not linear.isdisjoint(node.inputs):
            linear.add(node)

    cotangents: dict[Node, Node] = {}
    of_results: defaultdict[Node, dict[int, Node]] = defaultdict(dict)

    def contribute(node: Node | None, cotangent: Node | None, source: Node | None = None) -> None:
        if node and cotangent:
            cotangents[node] = accumulated(cotangents[node], cotangent, probes[0]) if node in cotangents else cotangent
            stamp(cotangents[node], source.origin if source else None)

    for tangent, seed in zip(tangents, seeds, strict=True):
        contribute(tangent, seed)
    for node in reversed(nodes):
        if node in of_results:
            region, wanted = node.params["region"], node.params["wanted"]
            incoming = list(map(of_results[node].get, range(len(result_types(region)))))
            found = (g for g, wants in zip(region.op.reverse(region, incoming, wanted), wanted, strict=True) if wants)
            for operand, cotangent in zip(node.inputs, found, strict=True):
                contribute(operand, cotangent, node)
        elif node in cotangents and node.op is result:
            of_results[node.inputs[0]][node.params["index"]] = cotangents[node]
        elif node in cotangents and node.inputs:
            require(node.op.transpose, f"a derivative rule applied {node.op} to a tangent, but it is not linear")
            assert node.op.transpose
            for position, operand in enumerate(node.inputs):
                if operand in linear:
                    share = node.op.transpose(node, cotangents[node], position)
                    is_read = node.op is slice_ and operand.op in (parameter, scatter, update_slice)
                    if scatters and is_read and is_small_part(node, operand):
                        share = as_scatter(share, accumulate=True)
                    contribute(operand, share, node)
    return [cotangents.get(probe) for probe in probes]


def gradients(
    graph: Graph, wrt: Sequence[Node], seeds: Sequence[Node], hooks: Hooks | None = None
) -> tuple[list[Node], Graph]:
    """The nodes of `wrt` that the outputs depend on, and a graph from the inputs and `seeds` to their gradients."""
    found = pull_back(graph, wrt, seeds, hooks=hooks)
    reached = {node: gradient for node, gradient in zip(wrt, found, strict=True) if gradient is not None}
    return list(reached), Graph(tuple(dict.fromkeys((*graph.inputs, *seeds))), tuple(reached.values()))


def transposed(linear: Callable[[Node], Node], shape: Lengths, cotangent: Node) -> Node:
    """Applies the transpose of a linear function whose operand has `shape`."""
    operand = parameter(type=Type(shape, cotangent.dtype))
    result = linear(operand)
    earlier = ancestry([result], lambda node: node.serial <= operand.serial)[1]
    return or_zeros(pull_back(Graph(tuple(earlier), (result,)), [operand], [cotangent])[0], operand)
