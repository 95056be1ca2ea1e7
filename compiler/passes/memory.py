"""Place every temporary in one arena. Two share memory only if no step falls within the lives of both.

A loop or a branch counts as one step.
"""

import bisect
from dataclasses import replace

from ..loops.ir import Buffer
from ..loops.program import Program

ALIGNMENT = 64  # a cache line, and the widest vector


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_memory(program: Program) -> Program:
    external = {*program.inputs, *program.outputs}
    homes = (dict.fromkeys(map(program.home, step.arguments)) for step in program.steps)
    used = [[buffer for buffer in buffers if buffer not in external and not buffer.is_cursor] for buffers in homes]
    last_use = {buffer: position for position, buffers in enumerate(used) for buffer in buffers}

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
