"""Stands in for `cuda.bindings.driver`. Where NVIDIA's documents leave a choice, it makes the least forgiving one."""

import ctypes
import functools
import time
from dataclasses import dataclass

import numpy as np

from . import driver_types
from .driver_calls import StatusError, entry, forbid_during, new_handle, require, submit
from .driver_types import CUdevice_attribute, CUevent_flags, CUjit_option, CUresult, Handle
from .faults import Fault, UnsupportedPtxError
from .kernels import Kernel, Module
from .machine import Capture, Gpu, Stream, machine

CUstream, CUstream_flags = Handle, driver_types.CUstream_flags
CUstreamCaptureMode, CUpointer_attribute = driver_types.CUstreamCaptureMode, driver_types.CUpointer_attribute


@entry(needs=None)
def cuInit(flags):
    require(machine.gpus, "NO_DEVICE")
    machine.initialised = True


@entry(1, needs=None)
def cuDriverGetVersion():
    return machine.driver_version


@entry(1, needs="init")
def cuDeviceGetCount():
    return len(machine.gpus)


@entry(1, needs="init")
def cuDeviceGet(ordinal):
    require(0 <= ordinal < len(machine.gpus), "INVALID_DEVICE")
    return Handle(ordinal)


@entry(1, needs="init")
def cuDeviceGetName(length, device):
    return (machine.gpus[int(device)].name.encode() + b"\0").ljust(length, b"\xff")[:length]


@entry(1, needs="init")
def cuDeviceGetAttribute(attribute, device):
    gpu = machine.gpus[int(device)]
    return dict(zip(CUdevice_attribute, (gpu.multiprocessors, *gpu.capability), strict=True))[attribute]


@entry(1, needs="init")
def cuDevicePrimaryCtxRetain(device):
    return new_handle(machine.gpus[int(device)])


@entry(needs="init")
def cuCtxPushCurrent(context):
    machine.this_thread.contexts.append(machine.look_up(context, Gpu))


@entry(1)
def cuCtxPopCurrent():
    gpu = machine.this_thread.contexts.pop()
    return Handle(next(handle for handle, thing in machine.objects.items() if thing is gpu))


@entry(2)
def cuMemGetInfo():
    return max(0, machine.gpu.memory.limit - machine.gpu.memory.used), machine.gpu.memory.limit


@entry(1, in_capture=False)
def cuMemAlloc(size):
    require(size > 0, "INVALID_VALUE")
    require(size <= min(machine.gpu.memory.limit - machine.gpu.memory.used, 32 << 30), "OUT_OF_MEMORY")
    return Handle(machine.gpu.memory.allocate(size).address)


@entry(in_capture=False)
def cuMemFree(address):
    machine.gpu.memory.free(int(address))  # it may wait for queued work, and it may not


@entry(1, in_capture=False)
def cuMemHostAlloc(size, flags):
    machine.pinned.append(np.empty(size, np.uint8))
    return machine.pinned[-1].ctypes.data


@entry(1)
def cuPointerGetAttribute(attribute, address):
    owners = [ordinal for ordinal, gpu in enumerate(machine.gpus) if gpu.memory.holds(int(address))]
    require(owners and attribute == CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, "INVALID_VALUE")
    return owners[0]


def _device_bytes(address, size):
    """Checks the range now, and gives a function that finds it again when the work runs."""
    find = functools.partial(machine.gpu.memory.span, int(address), size)
    find()
    return find


def _host_bytes(address, size, stream):
    if not any(0 <= address - block.ctypes.data <= len(block) - size for block in machine.pinned):
        forbid_during(machine.stream(stream).capture)
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


def _assign(destination, data, written=255):
    destination[0][:], destination[1][:] = data, written


@entry()
def cuMemcpyHtoDAsync(destination, source, size, stream):
    target, host = _device_bytes(destination, size), _host_bytes(source, size, stream)
    submit(stream, "copy", lambda: _assign(target(), host))


@entry()
def cuMemcpyDtoHAsync(destination, source, size, stream):
    origin, host = _device_bytes(source, size), _host_bytes(destination, size, stream)

    def copy():
        host[:], written = origin()
        if not written.all():
            raise Fault(f"read of unwritten memory: byte {written.argmin()} of a copy to the host")

    submit(stream, "copy", copy)


@entry()
def cuMemcpyDtoDAsync(destination, source, size, stream):
    target, origin = _device_bytes(destination, size), _device_bytes(source, size)
    if abs(int(destination) - int(source)) < size:
        raise Fault("the two ranges of a copy overlap")
    submit(stream, "copy", lambda: _assign(target(), *origin()))


@entry()
def cuMemsetD8Async(destination, byte, size, stream):
    target, value = _device_bytes(destination, size), np.uint8(byte)
    submit(stream, "memset", lambda: _assign(target(), value))


@entry(1, in_capture=False)
def cuModuleLoadDataEx(image, option_count, options, values):
    try:
        return new_handle(Module(image[: image.index(b"\0")].decode(), machine.gpu.memory))
    except UnsupportedPtxError as error:
        given = dict(zip(options[:option_count], values, strict=True))
        message = str(error).encode()[: given[CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES] - 1] + b"\0"
        memoryview(given[CUjit_option.CU_JIT_ERROR_LOG_BUFFER])[: len(message)] = message
        raise StatusError(CUresult.CUDA_ERROR_INVALID_PTX) from None


@entry(1)
def cuModuleGetFunction(module, name):
    kernels = machine.look_up(module, Module).kernels
    require(name.decode() in kernels, "NOT_FOUND")
    return new_handle(kernels[name.decode()])


@entry(in_capture=False)
def cuModuleUnload(handle):
    module = machine.destroy(handle, Module)
    module.unload()
    for key in [key for key, thing in machine.objects.items() if isinstance(thing, Kernel) and thing.module is module]:
        del machine.objects[key]


@entry()
def cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, parameters, extra):
    kernel, grid, block = machine.look_up(function, Kernel), (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    require(kernel.module.memory is machine.gpu.memory, "INVALID_HANDLE")
    require(kernel.accepts(grid, block) and not shared and not extra, "INVALID_VALUE")
    pointers, sizes = np.frombuffer(parameters, np.uint64).tolist(), [each.size for each in kernel.function.parameters]
    if len(pointers) != len(sizes):
        raise Fault(f"{kernel.function.name} takes {len(sizes)} parameters, and was given {len(pointers)}")
    arguments = list(map(ctypes.string_at, pointers, sizes))

    def run():
        machine.kernels_run += 1
        kernel.run(grid, block, arguments)

    submit(stream, "kernel", run)


@entry(1)
def cuStreamCreate(flags):
    require(flags == CUstream_flags.CU_STREAM_NON_BLOCKING, "INVALID_VALUE")  # the other kind is not modelled
    return new_handle(Stream(machine.gpu))


@entry(in_capture=False)
def cuStreamSynchronize(stream):
    forbid_during(machine.stream(stream).capture)
    machine.stream(stream).finish()


@dataclass
class _Event:
    gpu: Gpu
    timed: bool
    finish: object = lambda: None  # runs the work before its latest record
    reached: object = ()  # will hold the time at which that record is reached


@entry(1)
def cuEventCreate(flags):
    return new_handle(_Event(machine.gpu, not flags & CUevent_flags.CU_EVENT_DISABLE_TIMING))


@entry()
def cuEventRecord(handle, stream):
    event, queue, reached = machine.look_up(handle, _Event), machine.stream(stream), []
    require(event.gpu is queue.gpu, "INVALID_HANDLE")
    forbid_during(queue.capture)
    queue.submit("event", lambda: reached.append(time.perf_counter()))
    event.finish, event.reached = functools.partial(queue.finish, queue.position()), reached


@entry()
def cuStreamWaitEvent(stream, event, flags):
    forbid_during(machine.stream(stream).capture)
    submit(stream, "wait", machine.look_up(event, _Event).finish)


@entry(in_capture=False)
def cuEventSynchronize(event):
    machine.look_up(event, _Event).finish()


@entry(in_capture=False)
def cuEventQuery(event):
    require(machine.look_up(event, _Event).reached, "NOT_READY")


@entry(needs=None)
def cuCtxSynchronize():
    """Only other libraries call it."""
    for stream in [thing for thing in machine.objects.values() if isinstance(thing, Stream)]:
        forbid_during(stream.capture)
        stream.finish()


@entry(1)
def cuEventElapsedTime(start, end):
    if machine.driver_version < 12080:
        raise RuntimeError('Function "cuEventElapsedTime" not found')
    first, last = machine.look_up(start, _Event), machine.look_up(end, _Event)
    require(first.timed and last.timed, "INVALID_HANDLE")
    require(first.reached and last.reached, "NOT_READY")
    return 1000 * (last.reached[0] - first.reached[0])


@entry()
def cuEventDestroy(event):
    machine.destroy(event, _Event)


@dataclass
class _Executable:
    gpu: Gpu
    nodes: list


@entry()
def cuStreamBeginCapture(stream, mode):
    require(mode == CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "INVALID_VALUE")
    require(not machine.stream(stream).capture, "ILLEGAL_STATE")
    machine.stream(stream).capture = machine.this_thread.capture = Capture()


@entry(1)
def cuStreamEndCapture(stream):
    capture = machine.stream(stream).capture
    require(capture, "ILLEGAL_STATE")
    require(capture is machine.this_thread.capture, "STREAM_CAPTURE_WRONG_THREAD")
    machine.stream(stream).capture = machine.this_thread.capture = None
    require(not capture.spoilt, "STREAM_CAPTURE_INVALIDATED")
    return new_handle(capture)


@entry(1, in_capture=False)
def cuGraphInstantiate(graph, flags):
    return new_handle(_Executable(machine.gpu, machine.look_up(graph, Capture).nodes))


@entry()
def cuGraphLaunch(handle, stream):
    executable = machine.look_up(handle, _Executable)
    require(executable.gpu is machine.gpu, "INVALID_VALUE")
    forbid_during(machine.stream(stream).capture)
    for kind, work in executable.nodes:
        submit(stream, kind, work)


@entry()
def cuGraphDestroy(graph):
    machine.destroy(graph, Capture)


@entry()
def cuGraphExecDestroy(executable):
    machine.destroy(executable, _Executable)
