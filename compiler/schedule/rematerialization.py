"""Rematerialisation: computes a large map a second time, instead of keeping it for the backward pass.

    before:  h = x @ w      a = gelu(h)      ...      dw = a.T @ g            h and a are both kept
    after:   h = x @ w      a = gelu(h)      ...      dw = gelu(h).T @ g      only h is

That is done only if what the map reads has to last until then anyway, so it frees memory and holds on to none.
"""

import itertools
from collections import defaultdict
from collections.abc import Container

from ..backend import Job
from ..costs import CostModel
from ..ir import (
    Graph,
    Kind,
    Node,
    ancestry,
    typical,
)
from ..primitives.shapes import behind_reshapes
from .definitions import is_assembled
from .storage import stored_nodes


def rematerialize_maps(graph: Graph, job: Job) -> Graph:
    costs = job.costs
    matmuls = itertools.accumulate(int(node.op.kind is Kind.MATMUL) for node in graph.nodes)
    clock = dict(zip(graph.nodes, matmuls, strict=True))
    if max(clock.values(), default=0) <= costs.much_later or not any(map(costs.is_large, graph.nodes)):
        return graph
    stored = stored_nodes(graph, job)
    if not (repeated := _worth_repeating(graph, stored, clock, costs)):
        return graph

    # Inlined nodes are copied when a stored one first needs them, so that a repeat comes no sooner than its reader.
    first = {node: node for node in graph.inputs}
    later: defaultdict[int, dict[Node, Node]] = defaultdict(dict)
    for root in (node for node in graph.nodes if node in stored):

        def copies_of(node: Node, now: int = clock[root]) -> dict[Node, Node]:
            is_fixed = node in stored and node not in repeated
            return first if is_fixed or now - clock[node] <= costs.much_later else later[now]

        for node in ancestry([root], lambda x: x in copies_of(x))[0]:
            copies_of(node)[node] = node.with_inputs(copies_of(x)[x] for x in node.inputs)

    for node in ancestry((*graph.outputs, *graph.effects), first.__contains__)[0]:
        first[node] = node.with_inputs(map(first.__getitem__, node.inputs))
    return graph.copied_as(first)


def _worth_repeating(graph: Graph, stored: Container[Node], clock: dict[Node, int], costs: CostModel) -> set[Node]:
    last_read: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        now = clock[node] if node in stored else last_read.get(node, 0)
        last_read.update((x, max(now, last_read.get(x, 0))) for x in node.inputs)

    handed_out = set(map(behind_reshapes, graph.outputs))
    work: dict[Node, int] = {}
    for node in graph.nodes:
        is_map = node.op.kind in (Kind.MAP, Kind.VIEW, Kind.SELECT) and not is_assembled(node)
        if not (is_map and node in stored and costs.is_large(node)) or node in handed_out:
            continue
        inlined, sources = ancestry(node.inputs, stored.__contains__)
        cost = sum(x.op.cost for x in (node, *inlined)) + sum(work.get(x, 1) for x in sources)
        large = (x for x in sources if x in clock and 4 * typical(x.size) > typical(node.size))
        until = min(map(last_read.__getitem__, large), default=len(clock))
        if cost <= costs.dearest_to_rematerialize and until >= max(last_read[node] - 1, clock[node] + costs.much_later):
            work[node], last_read[node] = cost, until  # it can be had for as long as its sources
    return set(work)
