"""DLPack, for what NumPy would refuse: bfloat16, and memory on a GPU.

NumPy already reads and writes DLPack's structures, and keeps their owners alive. So only the device or the kind of
element in the structure is changed, on the way in or out.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compiler.ir.dtypes import BFLOAT16, Array

CPU, CUDA = 1, 2
_UNSIGNED, _BFLOAT = 1, 4
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # of the tensor, in the structure behind a capsule of that name

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def _head(capsule: Any) -> _Head:
    name = _capsule_name(capsule)
    return _Head.from_address(_capsule_pointer(capsule, name) + _OFFSETS[name])


def with_device(capsule: Any, kind: int, number: int) -> Any:
    head = _head(capsule)
    head.device_type, head.device_id = kind, number
    return capsule


def carrier(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What NumPy can export in place of `dtype`."""
    return np.dtype(np.uint16) if dtype == BFLOAT16 else dtype


def with_dtype(capsule: Any, dtype: np.dtype[Any]) -> Any:
    """From a capsule of its `carrier`."""
    if dtype == BFLOAT16:
        _head(capsule).code = _BFLOAT
    return capsule


@dataclass
class _Exporter:
    """NumPy 2.0 looks for the method on the class."""

    export: Callable[..., Any]

    def __dlpack__(self, **options: Any) -> Any:
        return self.export(**options)


def to_array(export: Callable[..., Any]) -> Array:
    """From an object's `__dlpack__` method. It is a view of the array that owns the memory."""
    dtypes = []

    def as_carrier(**options: Any) -> Any:
        if (head := _head(capsule := export(**options))).code == _BFLOAT:
            head.code = _UNSIGNED
            dtypes.append(BFLOAT16.dtype)
        return capsule

    return np.from_dlpack(_Exporter(as_carrier)).view(*dtypes)
