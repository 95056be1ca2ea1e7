"""Static memory planning: places every temporary in one arena, by liveness and best fit.

    before:  a = f(x)      b = g(a)      c = h(b)      y = k(c)      three buffers
    after:   a and c at offset 0, b after them                       two

Two share memory only if no step falls within the lives of both. A loop or a branch counts as one step. With symbolic
sizes the offsets are symbolic too, and a buffer takes a gap only if it fits at every size.
"""

import bisect
import functools
from dataclasses import replace

from ..backend import Job
from ..costs import CostModel
from ..ir import greatest, surely, typical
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
    return replace(program, arena=offsets, arena_bytes=arena.size)


def _reuse_outputs(program: Program, last_use: dict[Buffer, int], costs: CostModel) -> Program:
    """An output's memory is idle until it is written, so a long-lived temporary that is dead by then can have it."""
    uses = [(program.home(x), position) for position, step in enumerate(program.steps) for x in step.arguments]
    first_use = dict(reversed(uses))
    smallest, taken = costs.worth_reusing_an_output, {*program.inputs, *program.overwrites}
    idle = [x for x in dict.fromkeys(program.outputs) if typical(x.nbytes) >= smallest and x not in taken]
    idle.sort(key=lambda output: (typical(output.nbytes), first_use.get(output, -1)))
    guests = [x for x in last_use if typical(x.nbytes) >= smallest and last_use[x] - first_use[x] >= costs.long_life]
    steering = (step for step in program.steps if not isinstance(step, Kernel | Gemm))
    in_arena = {program.home(x) for step in steering for x in step.arguments}  # where the runtime looks for them
    found: dict[Buffer, Buffer] = {}
    for guest in sorted(
        (x for x in guests if x not in in_arena), key=lambda x: typical(x.nbytes) * (first_use[x] - last_use[x])
    ):
        suitable = (x for x in idle if first_use.get(x, -1) > last_use[guest] and surely(x.nbytes >= guest.nbytes))
        if host := next(suitable, None):
            found[guest] = host
            idle.remove(host)
    return replace(program, homes={x: found.get(home, home) for x, home in program.homes.items()} | found)


class _Arena:
    def __init__(self) -> None:
        self._gaps: list[tuple[int, int]] = []  # (start, end) in order
        self._top = 0
        self._peaks = {0}

    @property
    def size(self) -> int:
        return functools.reduce(greatest, sorted(self._peaks, key=typical, reverse=True))

    def take(self, size: int) -> int:
        """From the smallest gap that is large enough, or else from the top."""
        rooms = sorted((typical(end) - typical(start), n) for n, (start, end) in enumerate(self._gaps))
        for _, best in rooms[bisect.bisect(rooms, (typical(size), -1)) :]:
            start, end = self._gaps[best]
            if surely(end - start >= size):
                self._gaps[best : best + 1] = [(start + size, end)] if start + size != end else []
                return start
        self._top += size
        self._peaks.add(self._top)
        return self._top - size

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        first = last = bisect.bisect(self._gaps, typical(start), key=lambda gap: typical(gap[0]))
        if first and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if self._gaps[last:] and self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [] if end == self._top else [(start, end)]
        self._top = start if end == self._top else self._top
