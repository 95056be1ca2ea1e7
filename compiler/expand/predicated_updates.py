"""Predication: makes each update keep its old value if an index check has failed.

    before:  w' = w - g
    after:   w' = where(all checks passed, w - g, w)

A GPU's program cannot stop at the check, and the host has already pointed the tensors at its outputs.
"""

from .. import primitives as p
from ..backend import Job
from ..ir import BOOL, TUPLE, Graph, Kind, Node, Type, ancestry
from ..primitives.shapes import behind_reshapes

# Whether every check has passed. Its operands are their offenders, which puts it after them.
verdict: p.Region = p.Region(
    "verdict",
    Kind.REGION,
    infer=lambda *offenders: TUPLE,
    numpy=lambda *offenders: [not any(offenders)],
    types=lambda node: [Type((), BOOL)],
    reverse=lambda node, cotangents, wanted: [None] * len(wanted),
)


def predicate_updates(graph: Graph, job: Job) -> Graph:
    if not (graph.effects and job.updates) or job.is_body:
        return graph
    offenders = [effect.inputs[0] for effect in graph.effects]
    (passed,) = p.results(verdict(*offenders))
    early = set(ancestry(graph.effects, set(graph.inputs).__contains__)[0])

    def either(new: Node, old: Node) -> Node:
        return p.where(p.broadcast_to(passed, new.shape), new, old)

    # A scatter into the old value has its updates guarded instead, so that it can still happen in place.
    scatters: set[Node] = set()
    choices: dict[int, Node] = {}
    for update in job.updates:
        chain, old = [behind_reshapes(graph.outputs[update.new])], graph.inputs[update.old]
        while chain[-1].op is p.scatter and chain[-1] not in early:
            chain.append(behind_reshapes(chain[-1].inputs[0]))
        if chain.pop() is old:
            scatters.update(chain)
        else:
            choices[update.new] = old

    copies: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = [copies.get(operand, operand) for operand in node.inputs]
        if node in scatters:
            base, new, *indices = inputs
            inputs[1] = p.copy(
                either(new, p.full_like(new, -0.0) if node.params["accumulate"] is True else p.gather(base, *indices))
            )
        if node not in early:
            copies[node] = node.with_inputs(inputs)
    outputs = [copies.get(node, node) for node in graph.outputs]
    guarded = tuple(either(node, choices[n]) if n in choices else node for n, node in enumerate(outputs))
    return Graph(graph.inputs, guarded, graph.effects)
