"""The element types that the compiler handles. They are NumPy's own."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT32 = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

SUPPORTED = frozenset(
    [BOOL, FLOAT16, FLOAT32, FLOAT64, *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))]
)


def short_name(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of `dtype`."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def scalar_of(number: Any, dtype: DType) -> Array:
    """`number` as a 0-d array. A float too large for `dtype` becomes infinite, without a warning."""
    with np.errstate(over="ignore"):
        return np.array(number, dtype)
