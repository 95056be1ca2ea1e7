"""Kernel concatenation: runs a series of very small kernels as the stages of one.

    before:  dw = sum(partials)      w' = w - dw      db = sum(g)      b' = b - db      ...
    after:   one kernel

A small network's step ends in such a series. This comes after donation, which reasons about each of them apart.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ..backend import Job
from ..costs import CostModel
from ..ir import surely
from ..loops.ir import Kernel, Loop, Nest, Order
from ..loops.program import Program, Step

_FEWEST, _MOST = 8, 24  # fewer gain nothing, and more would seldom repeat, and so add to the time to compile
_LONGEST_CODE = 40  # expressions in one of them


def concatenate_kernels(program: Program, job: Job) -> Program:
    def steps() -> Iterator[Step]:
        for is_small, run in itertools.groupby(program.steps, lambda step: _is_small(step, job.costs)):
            while part := list(itertools.islice(run, _MOST)):
                yield from [_joined(part)] if is_small and len(part) >= _FEWEST else part  # type: ignore[arg-type]

    return program if job.is_body else replace(program, steps=tuple(steps()))


def _is_small(step: Step, costs: CostModel) -> bool:
    if not isinstance(step, Kernel) or not all(isinstance(stage, Nest) for stage in step.stages):
        return False
    is_short = sum(len(stage.expressions) for stage in step.stages) <= _LONGEST_CODE * len(step.stages)
    is_one_loop = not step.grid_stride and (not step.grid or len(step.stages) == 1)
    return is_one_loop and is_short and surely(step.work <= costs.worth_threads)


def _joined(kernels: list[Kernel]) -> Kernel:
    stages = [
        Nest((*(Loop(var, order=Order.SERIAL) for var in kernel.grid), *stage.loops), stage.stores)
        for kernel in kernels
        for stage in kernel.stages
        if isinstance(stage, Nest)
    ]
    nodes, refusals = (sum((getattr(kernel, name) for kernel in kernels), ()) for name in ("nodes", "refusals"))
    return Kernel((), tuple(stages), nodes, refusals=refusals)
