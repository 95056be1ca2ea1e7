"""One GPU: its memory, its stream, and the modules that run on it. Addresses are plain ints.

Work is queued on one stream and runs in order, some time after the call that queued it.
"""

import ctypes
import gc
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NewType

import numpy as np
from numpy.typing import NDArray

from ..locks import fork_safe_lock
from . import bindings
from .bindings import call
from .errors import CudaError, GPUDisabledException

Module = NewType("Module", object)
Function = NewType("Function", object)
Extent = int | tuple[int, int, int]

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # the default streams, as the driver and DLPack both number them

_OLDEST_CAPABILITY = (8, 0)
_TIMES_EVENTS = 12080  # the oldest driver that has the `cuEventElapsedTime` which the bindings ask for
_STAGING_BYTES = 4 << 20
_LOG_BYTES = 16 << 10


class Arguments:
    """A kernel's 64-bit parameters, packed once. A launch copies them, so `values` may be changed between launches."""

    __slots__ = ("pointers", "values")

    def __init__(self, values: Iterable[int]) -> None:
        self.values = np.array([int(value) % 2**64 for value in values], np.uint64).view(np.int64)
        self.pointers = self.values.ctypes.data + 8 * np.arange(len(self.values), dtype=np.uint64)


class _ThisThread(threading.local):
    capturing = False
    current: "Device | None" = None  # whose context we have made current


_this_thread = _ThisThread()


def forget_context() -> None:
    """After users' code, which may have made another one current."""
    _this_thread.current = None


class Device:
    """Get one from `device`. Any thread may use it: `with device:` keeps the others off its stream meanwhile."""

    def __init__(self, ordinal: int) -> None:
        cuda = self.cuda = bindings.load()
        handle = call(cuda.cuDeviceGet, ordinal)

        def attribute(name: str) -> int:
            which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(call(cuda.cuDeviceGetAttribute, which, handle))

        self.ordinal = ordinal
        self.name = _text(call(cuda.cuDeviceGetName, 256, handle))
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self.capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        if self.capability < _OLDEST_CAPABILITY:
            raise GPUDisabledException(
                f"GPU {ordinal} ({self.name}) has compute capability {self.capability[0]}.{self.capability[1]}: "
                "use one of 8.0 (Ampere) or newer"
            )
        self.lock = fork_safe_lock()
        self._outer: list[Device | None] = []  # what was current before each `with` that is in progress
        self.reclaim: Callable[[], None] = lambda: None  # gives back memory that is only being kept for later
        self._unwanted: deque[tuple[Any, object]] = deque()
        self._in_use: deque[tuple[object, object]] = deque()  # an event, and what to keep alive until it is reached
        # Other libraries use the primary context too, so their addresses are valid here, and ours there.
        self._context = call(cuda.cuDevicePrimaryCtxRetain, handle)
        with self:
            self._stream = call(cuda.cuStreamCreate, int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
            self._handover = self._new_event()
            self._staging = int(call(cuda.cuMemHostAlloc, _STAGING_BYTES, 0))
        self._staged = 0
        self.stream = int(self._stream)

    def __enter__(self) -> None:
        # Pushed and popped rather than set, since the current context is also other libraries' current device.
        self.lock.acquire()
        try:
            if (outer := _this_thread.current) is not self:
                call(self.cuda.cuCtxPushCurrent, self._context)
                _this_thread.current = self
            self._outer.append(outer)
        except BaseException:
            self.lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            if (outer := self._outer.pop()) is not self:
                _this_thread.current = outer
                call(self.cuda.cuCtxPopCurrent)
        finally:
            self.lock.release()

    def _call(self, function: Any, *arguments: object) -> Any:
        with self:
            return call(function, *arguments)

    def _new_event(self) -> object:
        return self._call(self.cuda.cuEventCreate, int(self.cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def call_needing_memory(self, function: Any, *arguments: object) -> Any:
        try:
            return self._call(function, *arguments)
        except MemoryError:
            gc.collect()
            self.reclaim()
            self.synchronize()
        return self._call(function, *arguments)

    def memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = self._call(self.cuda.cuMemGetInfo)
        return free, total

    def allocate(self, size: int) -> int:
        """The address of `size` bytes, aligned to 256."""
        with self:
            self._release_unwanted()
            try:
                return int(self.call_needing_memory(self.cuda.cuMemAlloc, max(1, min(size, 2**62))))
            except MemoryError:
                free, total = self.memory_info()
                raise MemoryError(
                    f"GPU {self.ordinal} cannot allocate {size:,} bytes: {free:,} of its {total:,} are free"
                ) from None

    def free(self, address: int) -> None:
        self.release(self.cuda.cuMemFree, address)

    def release(self, destroy: Any, handle: object) -> None:
        """Call `destroy(handle)` once the queued work is done with it. With None, let go of it then, without waiting.

        Finalisers call this at any moment. Waiting for the lock could then deadlock, and a release would spoil a
        capture, so in those two cases it is left for the next allocation or synchronisation.
        """
        self._unwanted.append((destroy, handle))
        if self.lock.acquire(blocking=False):
            try:
                self._release_unwanted()
            finally:
                self.lock.release()

    def _release_unwanted(self) -> None:
        if _this_thread.capturing:
            return
        while self._unwanted:
            destroy, handle = self._unwanted.popleft()
            if destroy:
                self._call(self.cuda.cuStreamSynchronize, self._stream)
                self._call(destroy, handle)
            else:
                self._call(self.cuda.cuEventRecord, event := self._new_event(), self._stream)
                self._in_use.append((event, handle))
        while self._in_use and self._has_reached(self._in_use[0][0]):
            self._call(self.cuda.cuEventDestroy, self._in_use.popleft()[0])

    def _has_reached(self, event: object) -> bool:
        with self:
            (status,) = self.cuda.cuEventQuery(event)
        if status and status != self.cuda.CUresult.CUDA_ERROR_NOT_READY:
            raise bindings.failure("cuEventQuery", status)
        return not status

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """Copy an array's elements in C order. The array may change as soon as this returns."""
        _refuse_in_capture("a copy from the host")
        array = np.ascontiguousarray(array)
        size = array.nbytes
        with self:
            if size > _STAGING_BYTES // 4:
                call(self.cuda.cuMemcpyHtoDAsync, address, array.ctypes.data, size, self._stream)
                self.synchronize()
            elif size:
                # The driver does not promise when it reads the source. A pinned copy of our own saves waiting for it.
                if self._staged + size > _STAGING_BYTES:
                    self.synchronize()
                    self._staged = 0
                source = self._staging + self._staged
                self._staged += -(-size // 256) * 256
                ctypes.memmove(source, array.ctypes.data, size)
                call(self.cuda.cuMemcpyHtoDAsync, address, source, size, self._stream)

    def download(self, array: NDArray[Any], address: int) -> None:
        """Fill an array, waiting for the queued work."""
        _refuse_in_capture("a copy to the host")
        if not (array.flags.c_contiguous and array.flags.writeable):
            raise ValueError("a copy from the GPU needs a writeable, C-contiguous array")
        with self:
            if array.nbytes:
                call(self.cuda.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self._stream)
            self.synchronize()

    def copy(self, destination: int, source: int, size: int) -> None:
        """Between two ranges of this device that do not overlap."""
        if size:
            self._call(self.cuda.cuMemcpyDtoDAsync, destination, source, size, self._stream)

    def memset(self, address: int, byte: int, size: int) -> None:
        if size:
            self._call(self.cuda.cuMemsetD8Async, address, byte, size, self._stream)

    def load_module(self, ptx: str) -> Module:
        option, log, image = self.cuda.CUjit_option, bytearray(_LOG_BYTES), ptx.encode() + b"\0"
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            return Module(self.call_needing_memory(self.cuda.cuModuleLoadDataEx, image, 2, options, [log, len(log)]))
        except CudaError as error:
            raise CudaError(f"{error}\n{_text(log)}".rstrip()) from None

    def function(self, module: Module, name: str) -> Function:
        return Function(self._call(self.cuda.cuModuleGetFunction, module, name.encode()))

    def unload(self, module: Module) -> None:
        """No graph that launches the module's functions may be launched afterwards."""
        self.release(self.cuda.cuModuleUnload, module)

    def launch(self, function: Function, grid: Extent, block: Extent, arguments: Arguments) -> None:
        blocks = grid if isinstance(grid, tuple) else (grid, 1, 1)
        threads = block if isinstance(block, tuple) else (block, 1, 1)
        with self:
            call(self.cuda.cuLaunchKernel, function, *blocks, *threads, 0, self._stream, arguments.pointers, 0)

    def capture(self, work: Callable[[], object]) -> object:
        """Record what `work` queues, and run none of it. Gives the driver's graph, for `Graph` to instantiate."""
        _refuse_in_capture("another capture")
        cuda, stream = self.cuda, self._stream
        with self:
            _this_thread.capturing = True
            try:
                # In the default mode, an allocation by any other thread of the process would spoil the capture.
                call(cuda.cuStreamBeginCapture, stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
                try:
                    work()
                except BaseException:
                    # Even a spoilt capture holds the stream until it is ended.
                    status, partial = cuda.cuStreamEndCapture(stream)
                    if not status:
                        call(cuda.cuGraphDestroy, partial)
                    raise
                return call(cuda.cuStreamEndCapture, stream)
            finally:
                _this_thread.capturing = False

    def synchronize(self) -> None:
        with self:
            call(self.cuda.cuStreamSynchronize, self._stream)
            self._release_unwanted()

    def wait_for(self, stream: int) -> None:
        """Make our later work wait for what another library has queued so far on its stream of this device."""
        self._order(first=stream, then=self.stream)

    def make_wait(self, stream: int) -> None:
        """Make the later work of another library's stream wait for what we have queued so far."""
        self._order(first=self.stream, then=stream)

    def _order(self, first: int, then: int) -> None:
        _refuse_in_capture("waiting for another stream")
        if first != then:
            with self:  # a wait holds on to the event as it was, so one event serves them all
                call(self.cuda.cuEventRecord, self._handover, self.cuda.CUstream(first))
                call(self.cuda.cuStreamWaitEvent, self.cuda.CUstream(then), self._handover, 0)

    def time(self, work: Callable[[], object]) -> float:
        """The seconds that the GPU takes over what `work` queues."""
        cuda = self.cuda
        with self:
            if call(cuda.cuDriverGetVersion) < _TIMES_EVENTS:
                self.synchronize()
                began = time.perf_counter()
                work()
                self.synchronize()
                return time.perf_counter() - began
            start, end = call(cuda.cuEventCreate, 0), call(cuda.cuEventCreate, 0)
            try:
                call(cuda.cuEventRecord, start, self._stream)
                work()
                call(cuda.cuEventRecord, end, self._stream)
                call(cuda.cuEventSynchronize, end)
                return float(call(cuda.cuEventElapsedTime, start, end)) / 1000
            finally:
                call(cuda.cuEventDestroy, start)
                call(cuda.cuEventDestroy, end)


_devices: dict[int, Device] = {}
_devices_lock = fork_safe_lock()


def device_count() -> int:
    """Raises `GPUDisabledException` where there is no GPU, to say why."""
    return int(call(bindings.load().cuDeviceGetCount))


def device(ordinal: int = 0) -> Device:
    if ordinal not in _devices:
        with _devices_lock:
            if not 0 <= ordinal < (count := device_count()):
                raise GPUDisabledException(f"there is no GPU {ordinal}: the driver finds {count}, numbered from 0")
            if ordinal not in _devices:
                _devices[ordinal] = Device(ordinal)
    return _devices[ordinal]


def ordinal_of(address: int) -> int:
    """The device that holds an address of another library's."""
    cuda = bindings.load()
    attribute = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = cuda.cuPointerGetAttribute(attribute, address)
    if status == cuda.CUresult.CUDA_ERROR_INVALID_CONTEXT:  # any context will do, but making one is dear
        with next(iter(_devices.values()), None) or device():
            status, ordinal = cuda.cuPointerGetAttribute(attribute, address)
    if status == cuda.CUresult.CUDA_ERROR_INVALID_VALUE:
        raise ValueError(f"{address:#x} is not an address in a GPU's memory")
    if status:
        raise bindings.failure("cuPointerGetAttribute", status)
    return int(ordinal)


def _refuse_in_capture(what: str) -> None:
    if _this_thread.capturing:
        raise CudaError(f"{what} cannot be captured in a graph")


def _text(buffer: bytes | bytearray) -> str:
    return buffer.partition(b"\0")[0].decode(errors="replace")
