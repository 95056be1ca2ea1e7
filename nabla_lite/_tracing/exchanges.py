"""Records collectives. They are never left pending, since one rank might read the result and another not."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..compiler import primitives as p
from ..compiler.ir import FLOAT32, FLOAT64, INEXACT, Node, ancestry, stamp
from ..compiler.regions.collective import Exchange, collective, communicates
from ..runtime.mpi.transport import transport
from ..runtime.mpi.world import has_joined, world
from . import lazy
from .modes import modes
from .origins import users_line
from .placement import gpu_in


def exchanged(kind: Any, purpose: str, nodes: Sequence[Node], root: int = 0) -> list[Node]:
    """With no nodes, it is a barrier. Those on one device travel together."""
    if (joined := world()) is None:
        return [p.reshape(node, shape=(1, *node.shape)) if kind == "gather" else node for node in nodes]
    by_device: defaultdict[int | None, list[int]] = defaultdict(list)
    for position, node in enumerate(nodes):
        by_device[gpu_in(node.devices)].append(position)
    found: dict[int, Node] = {}
    for positions in by_device.values() or [[]]:
        exchange = Exchange(kind, len(positions), joined.rank, joined.size, transport, purpose, root)
        region = collective(*map(nodes.__getitem__, positions), function=exchange)
        *results, zero = (stamp(result, users_line()) for result in p.results(region))
        found.update(zip(positions, results, strict=True))
        settle([zero])
    return [found[position] for position in range(len(nodes))]


def averaged(purpose: str, nodes: Sequence[Node]) -> list[Node]:
    """float16 is summed in float32, where it cannot overflow, and integers give float32."""
    wide = [p.convert(node, FLOAT64 if node.dtype == FLOAT64 else FLOAT32) for node in nodes]
    ranks = joined.size if (joined := world()) else 1
    means = (p.divide(total, ranks) for total in exchanged("sum", purpose, wide))
    return [
        p.convert(mean, node.dtype) if node.dtype.kind in INEXACT else mean
        for mean, node in zip(means, nodes, strict=True)
    ]


def settle(nodes: Sequence[Node]) -> None:
    """Run the collectives behind `nodes`. In a trace, have the program run them whether or not they are used."""
    if not has_joined():
        return
    trace = modes.trace
    risky, _ = ancestry(nodes, lambda node: not node.may_fail or node.value is not None)
    for region in filter(communicates, risky):
        results = [stamp(result, region.origin) for result in p.results(region)]
        if trace is None:
            lazy.realize(results)
        elif region.op is collective:
            trace.wait_for(results[-1])
