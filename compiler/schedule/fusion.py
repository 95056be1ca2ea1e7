"""Loop fusion: groups the stored nodes into kernels.

    before:  m = max(x)      e = exp(x - m)      s = sum(e)      y = e / s      four loops over all of x
    after:   for each row: m, e, s, y                                           one kernel

There is one rule. Definitions can share a kernel if they can all be cut into the same rows, with each row reading only
that row of what the others write. A tile of rows can then run every one of them without waiting for another tile. That
covers maps around a reduction, several reductions of one row, an epilogue on a matmul, and siblings, which write
nothing for each other but read the same input.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel, at_most
from ..ir import Kind, Node, divides, typical
from ..loops.refusals import Refusal
from ..primitives.shapes import behind_reshapes
from ..regions.branches import cond
from .accesses import Accesses, analyse, order_of_making
from .defining import define
from .definitions import Copy, Definition, Opaque, Product, coarsest, cuts, finest
from .flash_attention import Attention
from .schedule import Group, Schedule

# These keep compile time linear, and kernels small enough to repeat from layer to layer.
_MOST_MEMBERS = 32
_MOST_NODES = 384
_MOST_MATMULS = 2
_ROOM_FOR_TINY = 5  # times as many members and nodes
_MOST_SIBLINGS = 4
_LONGEST_SEARCH = 256


def fuse(schedule: Schedule, job: Job) -> Schedule:
    """Each definition joins a producer if it can, else a sibling, else starts a group. An attention keeps together."""
    stored, costs, definitions = schedule.stored, job.costs, define(schedule.graph, schedule.stored, job)
    groups: list[Group] = []
    writer: dict[Node, Group] = {}
    sources: dict[Node, Definition] = {}
    readers: defaultdict[Node, list[Group]] = defaultdict(list)
    overwrites = _Overwrites(definitions)
    begun: defaultdict[Attention, list[Group]] = defaultdict(list)

    def ways_to_join(group: Group, definition: Definition, accesses: Accesses) -> Iterator[tuple[Definition, Accesses]]:
        """As it is; or, for a map, with its axes in the order that a reduction in the group has put them.

        One that only moves a member's elements can also take them in the order that they are made.
        """
        yield definition, accesses
        for member in reversed(group.members) if type(definition) is Definition else ():
            if member.shape == definition.shape and member.axes != definition.axes:
                turned = Definition(definition.node, member.shape, member.axes)
                yield turned, analyse(turned, stored, sources)
                return
        only_moves = all(x.op.kind is Kind.VIEW or x.op is p.copy for x in accesses.inlined)
        if type(definition) is Definition and only_moves and group.products:
            turned = Definition(definition.node, definition.shape, order_of_making(definition, stored, sources))
            yield turned, analyse(turned, stored, sources)

    def weight(node: Node) -> tuple[int, ...]:
        """Of two equal values, such as a row's maximum and its label, the one from the larger loop comes first."""
        return typical(node.size), typical(sources[node].size) if node in sources else 0, node.serial

    matmuls, all_matmuls = 0, sum(isinstance(definition, Product) for definition in definitions)
    for definition in definitions:
        accesses = analyse(definition, stored, sources)
        largest_first = sorted(accesses.reads, key=weight, reverse=True)
        written = [node for node in (*largest_first, definition.node) if node in writer]
        producers = dict.fromkeys(map(writer.__getitem__, written))
        refusals = dict.fromkeys(producers, Refusal.ATTENTION if definition.attention else Refusal.JOINED_ANOTHER)
        streamed = [node for node in largest_first if node.size == definition.size == accesses.reads[node] != 1]
        siblings = [group for node in streamed for group in readers[node][: -_MOST_SIBLINGS - 1 : -1]]

        options = itertools.chain(
            ((group, *way) for group in producers for way in ways_to_join(group, definition, accesses)),
            ((group, definition, accesses) for group in dict.fromkeys(siblings)),
        )
        if definition.attention:
            options = itertools.chain((group, definition, accesses) for group in begun[definition.attention])
        matmuls += isinstance(definition, Product)
        for group, member, found in options:
            # A large value is not made long before its turn. After the last matmul come updates, which free gradients.
            is_early = group.begun_at + costs.much_later < matmuls < all_matmuls
            shared = _shared_cuts(group, member, found, costs)
            if isinstance(shared, Refusal):
                refusals[group] = shared
            elif is_early and costs.is_large(member.node) and not member.attention:
                refusals[group] = Refusal.TOO_EARLY
            elif leads_to(group, producers):
                refusals[group] = Refusal.CYCLE
            else:
                group.cuts = shared
                break
        else:
            group, member, found = Group(len(groups), definition.rows, begun_at=matmuls), definition, accesses
            groups.append(group)
            if definition.attention:
                begun[definition.attention].append(group)

        group.members[member] = found
        for node in written:
            if writer[node] is not group:
                group.refusals.setdefault(node, refusals[writer[node]])
        writer[member.node], sources[member.node] = group, member
        for producer in producers.keys() - {group}:
            producer.successors[group] = None
        overwrites.note(group, member, found)
        if member.fuses and not group.products:
            for node in streamed:
                readers[node].append(group)
    schedule.groups = _merged(groups, costs)
    return schedule


class _Overwrites:
    """Has a scatter or a branch wait for the other readers of what it may overwrite, before fusion rules that out."""

    def __init__(self, definitions: list[Definition]) -> None:
        self._copies: dict[Definition, Node] = {
            x: behind_reshapes(x.source) for x in definitions if type(x) is Copy and x.node.op is p.scatter
        }
        self._copies |= {x: x.node.inputs[1] for x in definitions if x.node.op is cond and x.node.inputs[1:]}
        self._readers: dict[Node, list[Group]] = {node: [] for node in self._copies.values()}
        self._writers: dict[Node, Group] = {}

    def note(self, group: Group, member: Definition, accesses: Accesses) -> None:
        for node in self._readers.keys() & accesses.reads:
            if self._copies.get(member) is node:
                waiting, self._writers[node] = self._readers[node], group
            else:
                self._readers[node] += (waiting := [group])
            for reader in waiting if (writer := self._writers.get(node)) else ():
                if writer and not leads_to(writer, [reader]):
                    reader.successors[writer] = None


def _merged(groups: list[Group], costs: CostModel) -> list[Group]:
    """A definition joins only one of its producers. Here each other that feeds nothing else follows it, if it fits."""
    absorbed: dict[Group, Group] = {}
    for group in reversed(groups):
        targets = {_survivor(successor, absorbed) for successor in group.successors}
        if len(targets) != 1 or group.products or (target := targets.pop()).products:
            continue
        trial = Group(target.number, group.cuts, dict(group.members))
        for member, found in target.members.items():
            if isinstance(shared := _shared_cuts(trial, member, found, costs), Refusal):
                break
            trial.cuts, trial.members[member] = shared, found
        else:
            if trial.rows == target.rows:
                target.cuts, target.members, absorbed[group] = trial.cuts, trial.members, target
                target.refusals |= group.refusals
    kept = [group for group in groups if group not in absorbed]
    for number, group in enumerate(kept):
        group.number, group.successors = number, {_survivor(x, absorbed): None for x in group.successors}
    return kept


def _survivor(group: Group, absorbed: dict[Group, Group]) -> Group:
    while group in absorbed:
        group = absorbed[group]
    return group


def _shared_cuts(group: Group, definition: Definition, accesses: Accesses, costs: CostModel) -> set[int] | Refusal:
    """The cuts that would suit the group with `definition` in it, unless joining is wrong or would not pay."""
    members = {**group.members, definition: accesses}
    if loner := next((member for member in members if not member.fuses), None):
        return {Opaque: Refusal.REGION, Product: Refusal.LIBRARY}.get(type(loner), Refusal.NEVER_FUSES)
    products = [member for member in members if isinstance(member, Product)]
    room = _ROOM_FOR_TINY if _are_tiny(products) else 1
    if len(members) > _MOST_MEMBERS * room or sum(len(x.inlined) for x in members.values()) > _MOST_NODES * room:
        return Refusal.TOO_LARGE

    sources = [member for member in group.members if member.node in accesses.reads]
    if any(source.split or source.is_partial for source in sources):
        return Refusal.UNFINISHED
    if not _can_share_tiles(products):
        return Refusal.OTHER_MATMULS
    most = coarsest([definition.size, *(accesses.reads[source.node] for source in sources)])
    shared = {rows for rows in group.cuts & definition.rows if divides(rows, most)}
    if products and _splits_columns(products[0], members):
        shared.discard(products[0].node.size)
    if not shared:
        is_wide = most != 1 and any(product.rows == {product.node.size} for product in products)
        return Refusal.WIDE_MATMUL if is_wide else Refusal.NEEDS_ALL

    rows = finest(shared)
    lengths = [(member.node.size if isinstance(member, Product) else member.size) // rows for member in members]
    if typical(rows) >= costs.several_rows:
        return Refusal.LONG_ROWS if max(map(typical, lengths)) > costs.longest_row else shared
    if max(map(at_most, lengths)) > costs.long_row:
        return Refusal.LONG_ROWS if rows != 1 else Refusal.NEEDS_ALL
    return shared


def _are_tiny(products: list[Product]) -> bool:
    """A network of such layers takes less time than handing its rows from kernel to kernel would."""
    return bool(products) and all(x.is_tiny for x in products)


def _can_share_tiles(products: list[Product]) -> bool:
    """Matmuls set the shape of the tiles, so they must agree on it."""
    is_too_many = len(products) > _MOST_MATMULS and not (_are_tiny(products) or all(x.attention for x in products))
    return not is_too_many and len({(product.matrices, product.height) for product in products}) <= 1


def _splits_columns(product: Product, members: dict[Definition, Accesses]) -> bool:
    """Whether some member could not loop over a tile that holds only some of the matmul's columns."""
    *_, whole_rows, elements = map(typical, cuts(product.node.shape))
    others = (found for member, found in members.items() if member is not product)
    return any(whole_rows < typical(cut) < elements for found in others for cut in found.breaks)


def leads_to(group: Group, targets: Collection[Group]) -> bool:
    """Whether one of `targets` may need `group` to run first, so that making `group` wait for them is a cycle."""
    seen, pending = {group}, [group] if any(target is not group for target in targets) else []
    while pending:
        for successor in pending.pop().successors:
            if successor in targets or len(seen) > _LONGEST_SEARCH:
                return True
            if successor not in seen:
                seen.add(successor)
                pending.append(successor)
    return False
