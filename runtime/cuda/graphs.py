"""Work that is captured once and replayed by one call."""

from collections.abc import Callable

from . import bindings
from .bindings import call
from .driver import Device


class Graph:
    """The launches, matmuls, `copy` and `memset` that `work` queues, with the addresses and arguments they had."""

    def __init__(self, device: Device, work: Callable[[], object]) -> None:
        self._device = device
        self._stream = device.cuda.CUstream(device.stream)
        self._executable: object = None
        self.update(work)

    def launch(self) -> None:
        if self._executable is None:
            raise ValueError("this graph has been destroyed")
        with self._device:
            call(self._device.cuda.cuGraphLaunch, self._executable, self._stream)

    def update(self, work: Callable[[], object]) -> None:
        """Replay `work` from now on. This is cheap if only arguments differ. If it fails, the graph is as it was."""
        cuda = self._device.cuda
        with self._device:
            captured = self._device.capture(work)
            try:
                if self._executable is not None:
                    status, _ = cuda.cuGraphExecUpdate(self._executable, captured)
                    if not status:
                        return
                    if status != cuda.CUresult.CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE:
                        raise bindings.failure("cuGraphExecUpdate", status)
                replacement = self._device.call_needing_memory(cuda.cuGraphInstantiate, captured, 0)
                self.destroy()
                self._executable = replacement
            finally:
                call(cuda.cuGraphDestroy, captured)

    def destroy(self) -> None:
        executable, self._executable = self._executable, None
        if executable is not None:
            self._device.release(self._device.cuda.cuGraphExecDestroy, executable)
