"""Which dtype data gets, and which dtype an operation works in."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..compiler.dtypes import BOOL, FLOAT32, INT64, SUPPORTED, DType

DTypeLike: TypeAlias = Any  # a NumPy dtype, a type or a string

_PYTHON_DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT32}


def as_dtype(spec: DTypeLike) -> DType:
    try:
        dtype: DType = np.dtype(spec)
    except TypeError:
        name = str(spec)
    else:
        if dtype in SUPPORTED:
            return dtype
        if dtype.kind in "iuf" and dtype.newbyteorder("=") in SUPPORTED:
            return dtype.newbyteorder("=")
        name = dtype.name
    raise TypeError(f"dtype {name} is not supported: use bool, (u)int8 to (u)int64, float16, float32 or float64")


def common_dtype(tensors: Sequence[DType], scalars: Sequence[type] = ()) -> DType:
    """NumPy 2's rules, except that integers never widen a float, and that the default float is float32."""
    floats = [dtype for dtype in tensors if dtype.kind == "f"]
    if floats:
        return max(floats, key=lambda dtype: dtype.itemsize)
    if float in scalars:
        return FLOAT32
    common = np.result_type(BOOL, *tensors)
    return INT64 if common == BOOL and int in scalars else common


def default_dtype(scalar: type) -> DType:
    return _PYTHON_DEFAULTS[scalar]


def floating(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else FLOAT32
