"""Loop merging: runs each scan once, and has it stack only the values that are used.

    before:  carry, unused = scan(f)      carry, saved = scan(f, and save for the gradient)
    after:   carry, saved = scan(f, and save for the gradient)

A gradient asks for its forward scan again, with more outputs, and the original becomes that longer one.
"""

from collections import defaultdict
from collections.abc import Hashable

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Node, rewrite
from ..regions.scan import scan
from .cse import merge_common_subexpressions


def _loop(node: Node) -> Hashable:
    """Equal for scans that differ at most in their `ys`."""
    body: Graph = node.params["body"]
    return (
        node.inputs,
        body.inputs,
        body.outputs[: node.params["carries"]],
        node.params["reverse"],
        node.params["length"],
    )


def merge_scans(graph: Graph, job: Job) -> Graph:
    if not any(node.op is scan for node in graph.nodes):
        return graph
    graph = merge_common_subexpressions(graph, job)
    scans = [node for node in graph.nodes if node.op is scan]
    used: defaultdict[Hashable, dict[Node, None]] = defaultdict(dict)
    for node in graph.nodes:
        if (
            node.op is p.result
            and (source := node.inputs[0]).op is scan
            and node.params["index"] >= source.params["carries"]
        ):
            used[_loop(source)][source.params["body"].outputs[node.params["index"]]] = None

    originals = iter(scans)  # the rewrite meets their copies in the same order
    merged: dict[Hashable, Node] = {}
    replacement: dict[Node, Node] = {}

    def rule(node: Node) -> Node:
        if node.op is scan:
            loop, body = _loop(next(originals)), node.params["body"]
            if loop not in merged:
                whole = Graph(body.inputs, (*body.outputs[: node.params["carries"]], *used[loop]), body.effects)
                merged[loop] = scan(*node.inputs, **{**node.params, "body": whole})
            replacement[node] = merged[loop]
        elif node.op is p.result and (source := node.inputs[0]) in replacement:
            index, carries, new = node.params["index"], source.params["carries"], replacement[source]
            if index >= carries:
                index = new.params["body"].outputs.index(source.params["body"].outputs[index], carries)
            return p.result(new, index=index)
        return node

    return merge_common_subexpressions(rewrite(graph, rule), job)
