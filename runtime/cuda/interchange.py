"""Sharing a GPU's memory with other libraries, through DLPack and `__cuda_array_interface__`.

DLPack goes by way of a NumPy array that claims to be on the host. That would crash whatever printed it, a traceback or
a debugger, so none is ever held in a variable.
"""

import math
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...compiler.backends.cuda.target import VECTOR_BYTES
from ...compiler.ir import Lengths, Type
from ...compiler.ir.dtypes import BFLOAT16
from .. import dlpack
from . import driver
from .memory import DeviceBuffer

_NO_STREAM = -1


class DeviceArray(NamedTuple):
    """Where an array lies on a GPU."""

    gpu: int
    address: int
    shape: Lengths
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None  # in bytes. None if it is row-major.
    owner: object  # keeps the memory alive

    @staticmethod
    def of(gpu: int, interface: dict[str, Any], owner: object) -> "DeviceArray":
        shape, dtype, strides = tuple(interface["shape"]), np.dtype(interface["typestr"]), interface.get("strides")
        dtype = BFLOAT16.dtype if interface["typestr"] == BFLOAT16.dtype.str else dtype
        steps = [(n, stride) for n, stride in zip(shape, strides or (), strict=False) if n > 1]
        packed = np.cumprod([dtype.itemsize, *(n for n, _ in reversed(steps))])[-2::-1].tolist()
        is_row_major = 0 in shape or [stride for _, stride in steps] == packed
        return DeviceArray(
            gpu, interface["data"][0], shape, dtype, None if is_row_major else tuple(strides or ()), owner
        )

    @property
    def interface(self) -> dict[str, Any]:
        address = 0 if 0 in self.shape else self.address
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": (address, False)}

    @property
    def is_aligned(self) -> bool:
        steps = (stride for n, stride in zip(self.shape, self.strides or (), strict=False) if n > 1)
        return 0 in self.shape or not any(offset % self.dtype.itemsize for offset in (self.address, *steps))


def lend(buffer: DeviceBuffer, type: Type) -> DeviceArray:
    """The buffer is exposed for as long as the result's owner lives."""
    return DeviceArray(buffer.gpu, buffer.pointer, tuple(type.shape), type.dtype.dtype, None, buffer.expose())


def to_dlpack(array: DeviceArray, stream: int | None, max_version: tuple[int, int] | None) -> Any:
    if stream != _NO_STREAM:
        driver.device(array.gpu).make_wait(stream or driver.LEGACY_STREAM)
    options: dict[str, Any] = {"max_version": max_version} if max_version else {}
    interface = array.interface | {"data": (array.address, False), "typestr": dlpack.carrier(array.dtype).str}
    capsule = np.asarray(SimpleNamespace(owner=array.owner, __array_interface__=interface)).__dlpack__(**options)
    return dlpack.with_dtype(dlpack.with_device(capsule, dlpack.CUDA, array.gpu), array.dtype)


def to_array_interface(array: DeviceArray) -> dict[str, Any]:
    """Some consumers ignore the interface's stream, so the work is finished first."""
    driver.device(array.gpu).synchronize()
    return array.interface


def from_dlpack(source: Any, gpu: int) -> DeviceArray:
    with (
        device := driver.device(gpu)
    ):  # or what the source queues on our stream could land in another thread's capture
        capsule = dlpack.with_device(source.__dlpack__(stream=device.stream), dlpack.CPU, 0)
    return DeviceArray.of(gpu, *attrgetter("__array_interface__", "base.base")(dlpack.to_array(lambda **_: capsule)))


def from_array_interface(source: Any) -> DeviceArray:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("an array on the GPU that has a mask cannot become a tensor")
    if not (address := interface["data"][0]):
        return DeviceArray.of(0, interface, source)
    gpu = driver.ordinal_of(address)
    driver.device(gpu).wait_for(interface.get("stream") or driver.LEGACY_STREAM)
    return DeviceArray.of(gpu, interface, source)


def borrow(array: DeviceArray) -> tuple[DeviceBuffer, int]:
    """All of the memory that the array spans, and where its first element lies in that. Unaligned memory is copied."""
    size = array.dtype.itemsize
    if 0 in array.shape:
        return DeviceBuffer(array.gpu, 0, 0, owner=array), 0
    if array.strides is None:
        before, nbytes = 0, math.prod(array.shape) * size
    else:
        reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
        before, nbytes = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + size
    buffer = DeviceBuffer(array.gpu, array.address - before, nbytes, owner=array)
    return buffer.copy() if buffer.pointer % VECTOR_BYTES else buffer, before // size
