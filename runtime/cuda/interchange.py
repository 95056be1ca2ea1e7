"""Sharing a GPU's memory with other libraries, through DLPack and `__cuda_array_interface__`.

NumPy already reads and writes DLPack's structures, and keeps their owners alive. So memory on a GPU is described by a
NumPy array that is never read, and only the device in the structure is changed on the way in or out.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...compiler.cuda.target import VECTOR_BYTES
from ...compiler.dtypes import Array
from . import driver
from .memory import DeviceBuffer

DLPACK_CPU, DLPACK_CUDA = 1, 2
_NO_STREAM = -1
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}  # in the structure behind a capsule of that name

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _with_device(capsule: Any, kind: int, number: int) -> Any:
    name = _capsule_name(capsule)
    (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name])[:] = [kind, number]
    return capsule


def to_dlpack(described: Array, gpu: int, stream: int | None, max_version: tuple[int, int] | None) -> Any:
    if stream != _NO_STREAM:
        driver.device(gpu).make_wait(stream or driver.LEGACY_STREAM)
    options: dict[str, Any] = {"max_version": max_version} if max_version else {}
    return _with_device(described.__dlpack__(**options), DLPACK_CUDA, gpu)


def to_array_interface(described: Array, gpu: int) -> dict[str, Any]:
    """Some consumers ignore the interface's stream, so the work is finished first."""
    driver.device(gpu).synchronize()
    address = described.ctypes.data if described.size else 0
    return {"version": 3, "shape": described.shape, "typestr": described.dtype.str, "data": (address, False)}


def from_dlpack(source: Any, gpu: int) -> Array:
    capsule = _with_device(source.__dlpack__(stream=driver.device(gpu).stream), DLPACK_CPU, 0)
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))


def from_array_interface(source: Any) -> tuple[Array, int]:
    """The description, and the number of the GPU."""
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("an array on the GPU that has a mask cannot become a tensor")
    address = interface["data"][0]
    if not address:
        return np.empty(interface["shape"], interface["typestr"]), 0
    gpu = driver.ordinal_of(address)
    driver.device(gpu).wait_for(interface.get("stream") or driver.LEGACY_STREAM)
    layout = {key: interface.get(key) for key in ("shape", "typestr", "strides")}
    held = SimpleNamespace(source=source, __array_interface__={"version": 3, "data": (address, True), **layout})
    return np.asarray(held), gpu


def borrow(described: Array, gpu: int) -> tuple[DeviceBuffer, int]:
    """All of the memory that the array spans, and where its first element lies in that. Unaligned memory is copied."""
    start, end = np.lib.array_utils.byte_bounds(described) if described.size else (0, 0)
    buffer = DeviceBuffer(gpu, start, end - start, owner=described)
    first = (described.ctypes.data - start) // described.itemsize
    return buffer.copy() if start % VECTOR_BYTES else buffer, first
