"""FlashAttention, without matching on attention: keeps the large values between two matmuls out of memory.

    before:  s = q @ k.T      p = softmax(s)      o = p @ v         s and p are [n, n], in memory
    after:   for each 48 rows: s, p, o                              s and p are [48, n], in cache

An `Attention` begins at matmuls whose results are far larger than their operands, goes on through maps, and ends at its
*exits*: reductions of its rows, and matmuls that make something small again. Fusion puts each in one kernel. This pass
rematerialises it for an exit that must wait for another, as a gradient does.
"""

from collections import defaultdict
from collections.abc import Callable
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
    """The attention of each value and exit that has one. If its shapes leave a doubt, it must have the usual form."""
    found = _grown_from(costs.is_wide, graph, costs)
    if any(costs.may_be_scores(node) and node not in found for node in graph.nodes):
        for attention in set(_grown_from(costs.may_be_scores, graph, costs).values()):
            if _weighs_values(attention) and found.keys().isdisjoint(nodes := attention.values | attention.exits):
                found.update(dict.fromkeys(nodes, attention))
    if found:
        _take_in_masks(graph, found, costs)
    return found


def _behind_views(node: Node) -> Node:
    while node.op.kind is Kind.VIEW:
        node = node.inputs[0]
    return node


def _weighs_values(attention: Attention) -> bool:
    """An MLP shifts no row as a softmax does. A classifier's gradient multiplies its scores only by their factors."""
    first, *others = [node for node in attention.values if node.op is p.matmul]
    sums = [node for node in attention.exits if node.op is p.matmul]
    factors = {_behind_views(x) for node in sums for x in node.inputs if x not in attention.values}
    has_values = bool(others or factors.difference(map(_behind_views, first.inputs)))
    subtracted = (node.inputs[1] for node in attention.values if node.op is p.subtract)
    is_shifted = any(
        x.op is p.broadcast and x.inputs[0].shape[-1:] == (1,) != x.inputs[0].shape[-2:-1] for x in subtracted
    )
    return has_values and is_shifted


def _take_in_masks(graph: Graph, found: dict[Node, Attention], costs: CostModel) -> None:
    """A map as large as the scores, that only they read, belongs with them. That is how dropout's is drawn again."""
    readers: defaultdict[Node, set[Attention | None]] = defaultdict(set, {node: {None} for node in graph.outputs})
    for node in reversed(graph.nodes):
        if node not in found and len(own := readers[node]) == 1 and (attention := next(iter(own))):
            shapes = {value.shape for value in attention.values if value.op is p.matmul}
            is_plain = node.op is p.reshape or node.op.kind is Kind.MAP
            if is_plain and node.shape in shapes and _is_drawn(node, costs):
                attention.values.add(node)
                found[node] = attention
        for operand in node.inputs:
            home = found.get(node)
            readers[operand].add(home if home and node in home.values else None)


def _is_drawn(node: Node, costs: CostModel) -> bool:
    """Whether it takes real work, and comes from nothing but positions and single numbers."""
    inner, sources = ancestry([node], lambda x: x.size == 1 or x.op.kind not in (Kind.MAP, Kind.VIEW))
    is_made_up = all(x.size == 1 or x.op in (p.iota, p.literal) for x in sources)
    return is_made_up and sum(x.op.cost for x in inner if x.size == node.size) > 2 * costs.cheap


def _grown_from(is_a_start: Callable[[Node], bool], graph: Graph, costs: CostModel) -> dict[Node, Attention]:
    homes: dict[Node, Attention] = {}
    for node in graph.nodes:
        inside = [operand for operand in node.inputs if operand in homes]
        if not inside and not is_a_start(node):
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
