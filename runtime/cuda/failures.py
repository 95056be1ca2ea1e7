"""Index checks that fail on a GPU. The host is not waiting for them, so they raise at its next read."""

import functools

import numpy as np

from ...compiler.ir import Origin
from ..table import bad_index
from . import driver


class Failures:
    def __init__(self, device: driver.Device) -> None:
        self._device, self._numbers = device, dict[tuple[int, int, Origin | None], int]()
        self.record = device.allocate(16)  # see `compiler/backends/cuda/checks.py`
        device.memset(self.record, 0, 16)
        self.may_have_one = False

    def number_of(self, axis: int, length: int, origin: Origin | None) -> int:
        with self._device:
            return self._numbers.setdefault((axis, length, origin), len(self._numbers) + 1)

    def raise_any(self) -> None:
        with self._device:
            if not self.may_have_one:
                return
            record = np.empty(2, np.int64)
            self._device.download(record, self.record)
            self.may_have_one = False
            if record[0]:
                self._device.memset(self.record, 0, 16)
                error = bad_index(int(record[1]), *list(self._numbers)[record[0] - 1])
                error.add_note(
                    "That was in earlier work on the GPU. Its updates were skipped, and its results are void."
                )
                raise error


@functools.cache
def failures(ordinal: int) -> Failures:
    return Failures(driver.device(ordinal))
