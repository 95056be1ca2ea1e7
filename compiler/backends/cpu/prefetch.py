"""Overlaps a kernel's memory traffic with its arithmetic.

A softmax reads a tile, then computes, then writes, so memory would stand idle in the middle. Instead the stage with the
most arithmetic prefetches, as it goes, what the later stages will touch and what the earlier ones will need next time.
"""

import math
from typing import NamedTuple

from ...ir import typical
from ...loops.index import Index, flatten
from ...loops.ir import Buffer, Kernel, Load, Nest

_MEMORY_BOUND = 16  # one loop with less arithmetic than this keeps memory busy by itself, and prefetching slows it


class Prefetch(NamedTuple):
    buffer: Buffer
    offset: Index  # in the variables of the stage that issues it


def plan_prefetches(kernel: Kernel, cache_bytes: int) -> dict[Nest, list[Prefetch]]:
    nests = [stage for stage in kernel.stages if isinstance(stage, Nest)]
    if len(nests) < len(kernel.stages):
        return {}
    host = max(nests, key=lambda nest: typical(_steps(nest)) * nest.arithmetic)
    if len(nests) == 1 and host.arithmetic < _MEMORY_BOUND:
        return {}
    planned: dict[Buffer, Prefetch] = {}
    for position, nest in enumerate(nests):
        accesses = [(load.buffer, load.index) for load in nest.expressions if isinstance(load, Load)]
        for buffer, index in [*accesses, *((store.buffer, store.index) for store in nest.stores)]:
            start = index - _step_number(nest)
            is_one_run = _steps(nest) == _steps(host) and start.terms.keys() <= set(kernel.grid)
            if is_one_run and start.terms and not buffer.is_scratch and typical(buffer.nbytes) > cache_bytes:
                ahead = _steps(host) if position <= nests.index(host) else 0
                planned.setdefault(buffer, Prefetch(buffer, start + _step_number(host) + ahead))
    return {host: list(planned.values())}


def _steps(nest: Nest) -> int:
    return math.prod(loop.var.extent for loop in nest.loops)


def _step_number(nest: Nest) -> Index:
    return flatten([Index.of(loop.var) for loop in nest.loops], [loop.var.extent for loop in nest.loops])
