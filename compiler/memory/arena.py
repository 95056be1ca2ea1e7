"""Static memory planning: places every temporary in one arena, by liveness and best fit.

    before:  a = f(x)      b = g(a)      c = h(b)      y = k(c)      three buffers
    after:   a and c at offset 0, b after them                       two

Two share memory only if no step falls within the lives of both. A loop or a branch counts as one step.
"""

import bisect
from dataclasses import replace

from ..backend import Job
from ..costs import CostModel
from ..loops.ir import Buffer, Kernel, aligned
from ..loops.program import Gemm, Program


def plan_arena(program: Program, job: Job) -> Program:
    external = {*program.inputs, *program.outputs}
    homes = (dict.fromkeys(map(program.home, step.arguments)) for step in program.steps)
    used = [[buffer for buffer in buffers if buffer not in external and not buffer.is_cursor] for buffers in homes]
    last_use = {buffer: position for position, buffers in enumerate(used) for buffer in buffers}
    program = _reuse_outputs(program, last_use, job.costs)
    used = [[buffer for buffer in buffers if buffer not in program.homes] for buffers in used]

    arena = _Arena()
    offsets: dict[Buffer, int] = {}
    for position, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = arena.take(aligned(buffer.nbytes or 1))
        for buffer in buffers:
            if last_use[buffer] == position:
                arena.give_back(offsets[buffer], aligned(buffer.nbytes or 1))
    return replace(program, arena=offsets)


def _reuse_outputs(program: Program, last_use: dict[Buffer, int], costs: CostModel) -> Program:
    """An output's memory is idle until it is written, so a long-lived temporary that is dead by then can have it."""
    uses = [(program.home(x), position) for position, step in enumerate(program.steps) for x in step.arguments]
    first_use = dict(reversed(uses))
    least, taken = costs.worth_reusing_an_output, {*program.inputs, *program.overwrites}
    idle = [x for x in dict.fromkeys(program.outputs) if x.nbytes >= least and x not in taken]
    idle.sort(key=lambda output: (output.nbytes, first_use.get(output, -1)))
    guests = [x for x in last_use if x.nbytes >= least and last_use[x] - first_use[x] >= costs.long_life]
    steering = (step for step in program.steps if not isinstance(step, Kernel | Gemm))
    in_arena = {program.home(x) for step in steering for x in step.arguments}  # where the runtime looks for them
    found: dict[Buffer, Buffer] = {}
    for guest in sorted(
        (x for x in guests if x not in in_arena), key=lambda x: x.nbytes * (first_use[x] - last_use[x])
    ):
        suitable = (x for x in idle if x.nbytes >= guest.nbytes and first_use.get(x, -1) > last_use[guest])
        if host := next(suitable, None):
            found[guest] = host
            idle.remove(host)
    return replace(program, homes={x: found.get(home, home) for x, home in program.homes.items()} | found)


class _Arena:
    def __init__(self) -> None:
        self._gaps = [(0, 2**200)]  # (start, end) in order. The last is the open end.

    def take(self, size: int) -> int:
        """From the smallest gap that is large enough."""
        _, best = min((end - start, n) for n, (start, end) in enumerate(self._gaps) if end - start >= size)
        start, end = self._gaps[best]
        self._gaps[best : best + 1] = [(start + size, end)] if start + size < end else []
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        first = last = bisect.bisect(self._gaps, (start, end))
        if first and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [(start, end)]
