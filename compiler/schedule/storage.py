"""Materialisation, Halide's `compute_root` or inline: decides which nodes are stored.

    before:  a = x + 1      e = exp(a)      y = e / sum(e)
    after:   stored: e, sum(e), y           inlined: a

An inlined node is computed afresh wherever it is read. Results, reductions, sorts, matmuls and scatters are always
stored. So is a value that is dear and would otherwise be computed more than once, and a matmul's operand, unless that
is decoded from narrower data (`primitives/decoding.py`). Stored need not mean in main memory: fusion may yet keep the
value in a tile or a register.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import Graph, Kind, Node, typical
from ..loops.elements import probe
from ..loops.index import Quotient
from ..primitives.decoding import decoding, decodings, is_narrowing
from ..primitives.shapes import behind_reshapes
from .blas import library_operands, suits_library
from .definitions import is_assembled, is_packed, is_stack
from .schedule import Schedule

# These bound the code of one stage, so that compile time stays linear in the size of the graph.
_MOST_COPIES = 4
_MOST_VIEWS = 16
_MOST_NODES = 256


class _Use(NamedTuple):
    """One copy of an inlined node."""

    root: Node  # the stored node that it is a part of
    views: tuple[tuple[Node, int], ...]  # the way from there: the same views mean the same index
    evaluations: int


def choose_storage(graph: Graph, job: Job) -> Schedule:
    graph = graph if job.buffers is None else _with_own_outputs(graph)
    job.schedules.append(schedule := Schedule(graph, stored_nodes(graph, job)))
    return schedule


def _with_own_outputs(graph: Graph) -> Graph:
    """A body's outputs go to given buffers, so none may share memory with an input or with another output."""
    taken, outputs = set(graph.inputs), []
    for node in map(behind_reshapes, graph.outputs):
        outputs.append(p.copy(node) if node in taken else node)
        taken.add(node)
    return Graph(graph.inputs, tuple(outputs), graph.effects)


def stored_nodes(graph: Graph, job: Job) -> set[Node]:
    stored = {*graph.inputs, *map(behind_reshapes, graph.outputs)}
    stored.update(behind_reshapes(effect.inputs[0]) for effect in graph.effects)
    stored.update(
        node for node in graph.nodes if node.op.kind in (Kind.REDUCE, Kind.ORDERED, Kind.MATMUL) or is_assembled(node)
    )
    stored.update(node for node in graph.nodes if node.op is p.copy)
    for node in graph.nodes:
        if node.op.kind is Kind.REGION:  # its operands and results are passed in memory
            stored.update((node, *map(behind_reshapes, node.inputs)))
    work = _inlined_work(graph, stored, job.costs)
    if job.backend.calls_blas:
        decoded = _read_by_library(graph, stored) | _decoded_for_few_rows(graph, stored, job.costs)
    else:
        decoded = decodings(graph, stored)

    uses: defaultdict[Node, set[_Use]] = defaultdict(set)
    sizes: Counter[Node] = Counter()
    for node in reversed(graph.nodes):
        own = uses.pop(node, set())
        if (
            node not in stored
            and node not in decoded
            and node.inputs
            and _should_store(node, own, work[node], sizes, job.costs)
        ):
            stored.add(node)
        sizes.update(use.root for use in own if node.inputs)
        for position, operand in enumerate(node.inputs if node.op.kind is not Kind.REGION else ()):
            incoming = {_as_root(node, operand)} if node in stored else own
            keeps_the_index = node in stored and is_stack(node)
            if (node.op.kind in (Kind.VIEW, Kind.SELECT) or node.op is p.scatter) and not keeps_the_index:
                incoming = {use._replace(views=(*use.views, (node, position))) for use in incoming}
            uses[operand] |= incoming
    _store_awkward_operands(graph, stored, decoded, job.backend.calls_blas)
    return stored


def _read_by_library(graph: Graph, stored: set[Node]) -> set[Node]:
    """The conversions of halves that it does by itself."""
    products = (node for node in graph.nodes if node.op is p.matmul)
    return {x for node in products if library_operands(node, stored) != node.inputs for x in node.inputs}


def _decoded_for_few_rows(graph: Graph, stored: set[Node], costs: CostModel) -> set[Node]:
    """Such a matmul is by now a sum of products, with its operand broadcast."""
    copies = (
        x
        for x in graph.nodes
        if x.op is p.broadcast and typical(x.size) <= costs.few_decoding_rows * typical(x.inputs[0].size)
    )
    return {step for node in copies for step in decoding(node.inputs[0], stored)}


def _as_root(node: Node, operand: Node) -> _Use:
    reads_each_once = node.op.kind in (Kind.REDUCE, Kind.MATMUL) or is_assembled(node) or is_stack(node)
    return _Use(node, (), typical(operand.size if reads_each_once else node.size))


def _inlined_work(graph: Graph, stored: set[Node], costs: CostModel) -> dict[Node, int]:
    """That of one element if nothing more were stored. Only whether it is cheap matters."""
    work: dict[Node, int] = {}
    for node in graph.nodes:
        cost = node.op.cost + sum(1 if x in stored else work[x] for x in set(node.inputs))
        will_be_a_load = node.op is p.broadcast and cost > costs.cheap_to_broadcast
        work[node] = 1 if will_be_a_load else min(cost, costs.cheap + 1)
    return work


def _should_store(node: Node, uses: set[_Use], cost: int, sizes: Counter[Node], costs: CostModel) -> bool:
    if any(len(use.views) >= _MOST_VIEWS for use in uses):
        return True
    if node.op.kind is Kind.VIEW:
        return _is_strided(node) and sum(use.evaluations for use in uses) >= costs.often * typical(node.size)
    if any(use.root.op is p.matmul for use in uses):
        return True
    if is_narrowing(node) and typical(node.size) >= costs.large and len({use.root for use in uses}) > 1:
        return True
    is_fussy = isinstance(node.op, p.Elementwise) and not node.op.accepts_filler
    if is_fussy and any(view.op in (p.concat, p.update_slice) for use in uses for view, _ in use.views):
        return True
    if any(sizes[use.root] >= _MOST_NODES for use in uses):
        return True
    in_windows = (use.evaluations for use in uses if any(view.op is p.windows for view, _ in use.views))
    if node.op.kind is Kind.SELECT and sum(in_windows) >= costs.overlap * typical(node.size):
        return True
    is_hoisted = node.size == 1 and costs.hoists_scalars
    repeats = 1 if is_hoisted else sum(use.evaluations for use in uses) / max(1, typical(node.size))
    cheap = costs.cheap_to_broadcast if repeats > 2 * _MOST_COPIES else costs.cheap
    return cost > cheap and (repeats > 1 or len(uses) > _MOST_COPIES)


def _is_strided(view: Node) -> bool:
    """Whether it picks one element from each row, which a vector would then have to collect lane by lane."""
    return view.op is p.slice_ and typical(view.size) > 1 and view.shape[-1] == 1 != view.inputs[0].shape[-1]


def _store_awkward_operands(graph: Graph, stored: set[Node], decoded: set[Node], calls_blas: bool) -> None:
    """A matmul reads each element many times, so an operand should be a load with plain strides.

    Storing one changes how another view of it lies, hence the rounds.
    """
    suits = suits_library if calls_blas else _has_plain_strides
    operands = [
        operand
        for node in graph.nodes
        if node.op is p.matmul
        for position, operand in enumerate(library_operands(node, stored) if calls_blas else node.inputs)
        if calls_blas or not (operand in decoded or (is_packed if position else _shows_overlapping_windows)(operand))
    ]
    while awkward := [operand for operand in operands if not suits(operand, stored)]:
        chosen = set()
        for operand in awkward:
            source = operand.inputs[0] if operand.op is p.permute else operand  # a matmul transposes for nothing
            chosen.add(next(x for x in (behind_reshapes(source), behind_reshapes(operand), operand) if x not in stored))
        stored |= chosen


def _has_plain_strides(operand: Node, stored: set[Node]) -> bool:
    is_whole = operand in stored or (operand.op is p.permute and operand.inputs[0] in stored)
    return is_whole or not any(isinstance(x, Quotient) for _, offset in probe(operand, stored)[2] for x in offset.terms)


def _shows_overlapping_windows(node: Node) -> bool:
    """Stored, they would be many times their source."""
    while node.op.kind is Kind.VIEW:
        if node.op is p.windows and typical(node.size) > typical(node.inputs[0].size):
            return True
        node = node.inputs[0]
    return False
