"""List scheduling: puts the kernels in running order, so that buffers can be donated.

    before:  w' = w - g      y = w * 2      check(i)
    after:   check(i)        y = w * 2      w' = w - g

That is the order of the source, as far as dependencies allow, with two changes: whatever can fail goes first, and an
update waits for the other readers of the value that it replaces.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from .. import primitives as p
from ..backend import Job
from ..ir import Kind, Node
from ..primitives.shapes import behind_reshapes
from .fusion import leads_to
from .schedule import Group, Schedule

_CHECK, _REGION, _OTHER = range(3)


def order_groups(schedule: Schedule, job: Job) -> Schedule:
    groups, urgency = schedule.groups, dict.fromkeys(schedule.groups, _OTHER)
    if donors := job.donors(schedule.graph):
        _make_updates_wait(groups, donors)
        offenders = {behind_reshapes(effect.inputs[0]) for effect in schedule.graph.effects}
        for group in reversed(_sorted(groups, urgency)):
            nodes = [member.node for member in group.members]
            own = _REGION if nodes[0].op.kind is Kind.REGION else _OTHER if offenders.isdisjoint(nodes) else _CHECK
            urgency[group] = min([own, *map(urgency.__getitem__, group.successors)])
    schedule.groups = _sorted(groups, urgency)
    return schedule


def _make_updates_wait(groups: list[Group], donors: Mapping[Node, Node]) -> None:
    first_writer: dict[Node, Group] = {}
    readers: defaultdict[Node, set[Group]] = defaultdict(set)
    for group in groups:
        for member, accesses in group.members.items():
            first_writer.setdefault(member.node, group)
            for node in accesses.reads:
                readers[node].add(group)
    for new, old in donors.items():
        while new.op is p.scatter and behind_reshapes(new.inputs[0]).op is p.scatter:
            new = behind_reshapes(new.inputs[0])
        if (writer := first_writer.get(new)) and not leads_to(writer, readers[old]):
            for reader in readers[old] - {writer}:
                reader.successors[writer] = None


def _sorted(groups: list[Group], urgency: Mapping[Group, int]) -> list[Group]:
    waiting = [0] * len(groups)
    for group in groups:
        for successor in group.successors:
            waiting[successor.number] += 1
    ready = sorted((urgency[group], group.number) for group in groups if not waiting[group.number])
    order = []
    while ready:
        order.append(groups[heapq.heappop(ready)[1]])
        for successor in order[-1].successors:
            waiting[successor.number] -= 1
            if not waiting[successor.number]:
                heapq.heappush(ready, (urgency[successor], successor.number))
    return order
