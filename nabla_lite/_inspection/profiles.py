"""`profile` and `stats`: where the time goes, and counts of the work done."""

import copy
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .._explain import wording
from ..compiler.ir.text import place
from ..runtime import profiling
from ..runtime.stats import Stats, counts


def stats() -> Stats:
    """Counts since the process began: `traces`, and kernels `compiled`, `loaded` from disk and `launched`."""
    return copy.copy(counts)


@dataclass(frozen=True)
class KernelTime:
    """The totals of one kernel, and of those that repeat it in other layers."""

    program: str
    number: int  # as in `show_graph`
    operations: str
    source: str
    calls: int
    seconds: float
    bytes: int
    flops: int


class profile:  # noqa: N801 - reads as a function
    """Times every kernel that any thread runs inside the `with` block. Print the result, or export a timeline."""

    def __init__(self) -> None:
        self._recording = profiling.Recording()
        self._start = self._end = 0.0

    def __enter__(self) -> Self:
        self._recording, self._start = profiling.Recording(), profiling.now()
        profiling.recordings.append(self._recording)
        return self

    def __exit__(self, *exception: object) -> None:
        profiling.recordings.remove(self._recording)
        self._end = profiling.now()

    @property
    def seconds(self) -> float:
        """The time of the whole block."""
        return (profiling.now() if self._recording in profiling.recordings else self._end) - self._start

    @property
    def compile_seconds(self) -> float:
        """The time spent on tracing, compiling, and loading kernels from the cache."""
        return sum(event.seconds for event in self._recording.preparation)

    @property
    def kernels(self) -> list[KernelTime]:
        """The totals of each kernel, the slowest first."""
        recording, alike = self._recording, defaultdict(list)
        for launch in list(recording.seconds):
            alike[launch.program, launch.summary].append(launch)
        found = []
        for (program, summary), launches in alike.items():
            calls, seconds = sum(recording.calls[x] for x in launches), sum(recording.seconds[x] for x in launches)
            number, source = min(launch.number for launch in launches), place(summary.origin) if summary.origin else ""
            work = calls * summary.bytes, calls * summary.flops
            found.append(KernelTime(program, number, summary.operations, source, calls, seconds, *work))
        return sorted(found, key=lambda kernel: -kernel.seconds)

    def table(self, limit: int | None = 20) -> str:
        """A line for each of the `limit` slowest kernels."""
        kernels = self.kernels
        total, launches = sum(x.seconds for x in kernels), sum(x.calls for x in kernels)
        rest = max(0, self.seconds - total - self.compile_seconds)
        lines = [
            f"{1e3 * self.seconds:,.2f} ms: {1e3 * total:,.2f} in {wording.counted(launches, 'kernel call')}, "
            f"{1e3 * self.compile_seconds:,.2f} tracing and compiling, {1e3 * rest:,.2f} elsewhere"
        ]
        if not kernels:
            return f"{lines[0]}\nNo kernel ran. Ops are lazy: read or realize() their results inside the block."
        shown, hidden = kernels[:limit], kernels[len(kernels[:limit]) :]
        rows = [["kernel", "source", "calls", "ms", "share", "GB/s", "GFLOP/s", "operations"]]
        rows += (_cells(kernel, total) for kernel in shown)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ("  ".join(map("{:{}{}}".format, row, "<<>>>>><", widths)).rstrip() for row in rows)
        if hidden:
            lines.append(f"and {len(hidden)} more, with {1e3 * sum(x.seconds for x in hidden):,.2f} ms")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline that ui.perfetto.dev and chrome://tracing open."""
        events = sorted((*self._recording.preparation, *self._recording.timeline), key=lambda event: event.start)
        trace = {"displayTimeUnit": "ms", "traceEvents": list(map(self._trace_event, events))}
        Path(path).write_text(json.dumps(trace))

    def _trace_event(self, event: profiling.Event) -> dict[str, Any]:
        span = {"ph": "X", "ts": 1e6 * (event.start - self._start), "dur": 1e6 * event.seconds}
        span |= {"pid": os.getpid(), "tid": event.thread}
        if isinstance(event.what, str):
            return {"name": event.what, "cat": "compile", **span}
        program, number, summary = event.what
        details = {"kernel": f"{program} {number}", "source": str(summary.origin or "")}
        details |= {"bytes": str(summary.bytes), "flops": str(summary.flops)}
        return {"name": summary.operations, "cat": "kernel", **span, "args": details}


def _cells(kernel: KernelTime, total: float) -> list[str]:
    rates = (f"{work / 1e9 / kernel.seconds:.1f}" if kernel.seconds else "" for work in (kernel.bytes, kernel.flops))
    time = f"{1e3 * kernel.seconds:,.3f}", f"{kernel.seconds / (total or 1):.1%}"
    operations = wording.shortened(kernel.operations, 48)
    return [f"{kernel.program} {kernel.number}", kernel.source, f"{kernel.calls:,}", *time, *rates, operations]
