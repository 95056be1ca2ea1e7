"""FlashAttention, without matching on attention: keeps the large values between two matmuls out of memory.

    before:  s = q @ k.T      p = softmax(s)      o = p @ v         s and p are [n, n], in memory
    after:   for each 48 rows: s, p, o                              s and p are [48, n], in cache

An `Attention` begins at matmuls whose results are far larger than their operands, goes on through maps, and ends at its
*exits*: reductions of its rows, and matmuls that make something small again. Fusion puts each in one kernel. This pass
rematerialises it for an exit that must wait for another, as a gradient does.
"""

from dataclasses import dataclass, field

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import (
    Graph,
    Kind,
    Node,
    ancestry,
    stamp,
    typical,
)
from ..primitives.matmul import swapped
from ..simplify.algebra import simplify

_MOST_MATMULS = 8  # since each exit may repeat all that comes before it


@dataclass(eq=False)
class Attention:
    values: set[Node] = field(default_factory=set)
    exits: set[Node] = field(default_factory=set)
    leaks: bool = False  # something else reads one of the values

    def is_column_exit(self, node: Node) -> bool:
        """Whether `node` is a matmul that sums over the attention's rows."""
        return node in self.exits and node.inputs[0].op is p.permute


def find_attention(graph: Graph, costs: CostModel) -> dict[Node, Attention]:
    """The attention of each value and exit that has one."""
    homes: dict[Node, Attention] = {}
    for node in graph.nodes:
        inside = [operand for operand in node.inputs if operand in homes]
        if not inside and not costs.is_wide(node):
            continue
        attention = homes[inside[0]] if inside else Attention()
        for other in {homes[operand] for operand in inside} - {attention}:
            attention.values |= other.values
            attention.exits |= other.exits
            attention.leaks |= other.leaks
            homes.update(dict.fromkeys(other.values, attention))
        if not inside or _carries_on(node, inside):
            attention.values.add(node)
            homes[node] = attention
        elif _is_exit(node, inside, costs):
            attention.exits.add(node)
        else:
            attention.leaks = True

    leaking = {homes.get(output) for output in graph.outputs}
    return {
        node: attention
        for attention in set(homes.values())
        if not attention.leaks and attention not in leaking and any(node.op is p.matmul for node in attention.exits)
        if sum(node.op is p.matmul for node in attention.values | attention.exits) <= _MOST_MATMULS
        for node in attention.values | attention.exits
    }


def _carries_on(node: Node, inside: list[Node]) -> bool:
    if any(operand.op is p.permute for operand in inside):  # only a matmul may read an attention transposed
        return False
    if node.op is p.permute:
        return bool(node.params["axes"] == swapped(inside[0]).params["axes"])
    return node.op.kind is Kind.MAP or (node.op is p.reshape and node.shape[-2:] == inside[0].shape[-2:])


def _is_exit(node: Node, inside: list[Node], costs: CostModel) -> bool:
    if node.op.kind is Kind.REDUCE:
        return inside[0].op is not p.permute and node.params["axes"] == (node.ndim - 1,)
    if node.op is not p.matmul or len(inside) > 1:
        return False
    return 0 < typical(node.shape[-1 if inside[0] is node.inputs[0] else -2]) <= costs.widest_exit


def rematerialize_attention(graph: Graph, job: Job) -> Graph:
    """Each exit gets the copy of its attention for its turn, and has it as its left operand."""
    if not (attentions := find_attention(graph, job.costs)):
        return graph
    turns = _turns(graph, attentions)
    copies = {node: node for node in graph.inputs}
    wide_copies: dict[tuple[Node, int], Node] = {}

    def copied(node: Node, turn: int) -> Node:
        return node.with_inputs(wide_copies.get((operand, turn)) or copies[operand] for operand in node.inputs)

    for node in graph.nodes:
        if node not in attentions:
            copies[node] = copied(node, 0)
        elif node in turns:
            values, turn = attentions[node].values, turns[node]
            behind, _ = ancestry(node.inputs, lambda x: x not in values or (x, turn) in wide_copies)  # noqa: B023
            for value in behind:
                wide_copies[value, turn] = copied(value, turn)
            copy = copied(node, turn)
            if node.inputs[0] not in values:
                copy = stamp(swapped(p.matmul(*map(swapped, reversed(copy.inputs)))), node.origin)
            copies[node] = copy
    return simplify(graph.copied_as(copies), job)


def _turns(graph: Graph, attentions: dict[Node, Attention]) -> dict[Node, int]:
    """For each exit, the length of the longest chain of its own attention's matmul exits that it waits for."""
    turns: dict[Node, int] = {}
    bits: dict[Node, int] = {}
    waits_for = dict.fromkeys(graph.inputs, 0)  # sets of matmul exits, as bits
    for node in graph.nodes:
        behind = 0
        for operand in node.inputs:
            behind |= waits_for[operand]
        if node in attentions and node in (exits := attentions[node].exits):
            turns[node] = max((turns[other] + 1 for other in exits if bits.get(other, 0) & behind), default=0)
            if node.op is p.matmul:
                bits[node] = 1 << len(bits)
        waits_for[node] = behind | bits.get(node, 0)
    return turns
