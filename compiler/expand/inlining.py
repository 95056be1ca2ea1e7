"""Inlining: replaces each `call` by its body, and drops the nodes that matter only to autodiff.

    before:  y = call(x, body = exp(in0))      z = stop_gradient(y) + 1
    after:   z = exp(x) + 1

Afterwards the only regions are loops, branches and callbacks, so fusion sees across the user's functions. The copy is
made of plain nodes, without the front end's tape.
"""

from ..backend import Job
from ..ir import Graph, Kind, Node, rewrite, substitute
from ..primitives import result
from ..regions.calls import INLINED


def inline_calls(graph: Graph, job: Job) -> Graph:
    results: dict[Node, list[Node]] = {}
    effects: list[Node] = []

    def rule(node: Node) -> Node:
        if node.op in INLINED:
            body: Graph = node.params["body"]
            copies = substitute(body, node.inputs, rule)
            results[node] = [copies[output] for output in body.outputs]
        elif node.op is result and node.inputs[0] in results:
            return results[node.inputs[0]][int(node.params["index"])]
        elif node.op.kind is Kind.ALIAS:
            return node.inputs[0]
        elif node.op.kind is Kind.EFFECT:
            effects.append(node)
        return node

    inlined = rewrite(graph, rule, kind=Node)
    return Graph(inlined.inputs, inlined.outputs, tuple(effects))
