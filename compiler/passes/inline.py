"""Replace each `call` by its body, and drop the nodes that matter only to autodiff.

Afterwards no node is a region or an alias, so fusion sees across the functions that the user wrote.
"""

from ..graph import Graph, Kind, Node
from ..regions import call, result
from ..rewrite import rewrite, substitute


def inline_calls(graph: Graph) -> Graph:
    results: dict[Node, list[Node]] = {}
    effects: list[Node] = []

    def rule(node: Node) -> Node:
        if node.op is call:
            body: Graph = node.params["body"]
            copies = substitute(body, node.inputs, rule)
            results[node] = [copies[output] for output in body.outputs]
        elif node.op is result:
            return results[node.inputs[0]][int(node.params["index"])]
        elif node.op.kind is Kind.ALIAS:
            return node.inputs[0]
        elif node.op.kind is Kind.EFFECT:
            effects.append(node)
        return node

    inlined = rewrite(graph, rule)
    return Graph(inlined.inputs, inlined.outputs, tuple(effects))
