"""A progress bar for a compile that takes long, on a terminal only."""

import sys
from typing import Any, Self

_SILENT_SECONDS = 2


class Progress:
    def __init__(self, program: str) -> None:
        self.program = program
        self._bar: Any = None

    def __enter__(self) -> Self:
        if sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm  # noqa: PLC0415 - only on a terminal

            # tqdm's monitor is a thread that would outlive the bar, and make `fork` unsafe.
            bar = type("Bar", (tqdm,), {"monitor_interval": 0})
            self._bar = bar(
                desc=f"compiling {self.program}", unit=" passes", delay=_SILENT_SECONDS, leave=False, miniters=1
            )
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self) -> None:
        if self._bar is not None:
            self._bar.update()

    def count_kernels(self, total: int) -> None:
        """The passes are done, and from here on each step is a kernel."""
        if self._bar is not None:
            self._bar.n, self._bar.last_print_n, self._bar.total, self._bar.unit = 0, 0, total, " kernels"
