"""Work that is captured once and replayed by one call."""

from collections.abc import Callable

from .bindings import call
from .driver import Device


class Graph:
    """The launches, matmuls, `copy` and `memset` that `work` queues, with the addresses and arguments they had."""

    def __init__(self, device: Device, work: Callable[[], object]) -> None:
        self._device = device
        self._stream = device.cuda.CUstream(device.stream)
        with device:
            captured = device.capture(work)
            try:
                self._executable: object = device.call_needing_memory(device.cuda.cuGraphInstantiate, captured, 0)
            finally:
                call(device.cuda.cuGraphDestroy, captured)

    def launch(self) -> None:
        if self._executable is None:
            raise ValueError("this graph has been destroyed")
        with self._device:
            call(self._device.cuda.cuGraphLaunch, self._executable, self._stream)

    def destroy(self) -> None:
        executable, self._executable = self._executable, None
        if executable is not None:
            self._device.release(self._device.cuda.cuGraphExecDestroy, executable)
