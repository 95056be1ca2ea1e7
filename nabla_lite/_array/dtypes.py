"""Which dtype data gets, and which dtype an operation works in."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._tracing import require_untraced
from ..compiler.ir import BOOL, FLOAT32, FLOAT64, INEXACT, INT64, UINT64, DType
from ..compiler.ir.dtypes import HALVES, kind_of

DTypeLike: TypeAlias = Any  # a NumPy dtype, a type or a string

PYTHON_DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT32}


def as_dtype(spec: DTypeLike) -> DType:
    try:
        return DType.of(spec if type(spec) is DType else np.dtype(spec).newbyteorder("="))
    except TypeError:
        name = str(spec)
    except KeyError:
        name = np.dtype(spec).name
    raise TypeError(
        f"dtype {name} is not supported: use bool, (u)int8 to (u)int64, bfloat16, float16 to float64, or complex"
    )


def common_dtype(tensors: Sequence[DTypeLike], scalars: Sequence[type] = ()) -> DType:
    """NumPy 2's rules, except that integers never widen a float, and that a Python float alone gets the default."""
    floats = [DType.of(dtype).real for dtype in tensors if kind_of(dtype) in INEXACT]
    if complex in scalars or any(dtype.kind == "c" for dtype in tensors):
        return common_dtype(floats, [float]).complex
    if floats:
        widest = max(floats, key=lambda dtype: dtype.itemsize)
        return FLOAT32 if widest in HALVES and len(set(floats)) > 1 else widest  # neither half holds the other
    if float in scalars:
        return PYTHON_DEFAULTS[float]
    common = DType.of(np.result_type(BOOL, *tensors))
    return INT64 if common == BOOL and int in scalars else common


def default_dtype(scalar: type) -> DType:
    return PYTHON_DEFAULTS[float].complex if scalar is complex else PYTHON_DEFAULTS[scalar]


def floating(dtype: DType) -> DType:
    return dtype if kind_of(dtype) in INEXACT else PYTHON_DEFAULTS[float]


def at_least_float32(dtype: DTypeLike) -> DType:
    """What a function of several steps works in, so that it rounds to a half only at its end."""
    inexact = floating(DType.of(dtype))
    return inexact if inexact.itemsize >= FLOAT32.itemsize else FLOAT32


def of_totals(dtype: DType) -> DType:
    """What sums and products have by default."""
    return dtype if dtype.kind in INEXACT else UINT64 if dtype.kind == "u" else INT64


def or_default_float(spec: DTypeLike) -> DType:
    return PYTHON_DEFAULTS[float] if spec is None else as_dtype(spec)


def get_default_dtype() -> np.dtype[Any]:
    """The dtype of Python floats, and of new floating-point tensors and modules that are given none."""
    return PYTHON_DEFAULTS[float].dtype


def set_default_dtype(dtype: DTypeLike, /) -> None:
    """Make the default float float32, as it is at first, or float64.

    It holds for every thread, and existing tensors keep their dtypes.
    """
    require_untraced("nb.set_default_dtype()")
    if dtype is None or as_dtype(dtype) not in (FLOAT32, FLOAT64):
        raise TypeError(f"set_default_dtype: needs float32 or float64, not {dtype and as_dtype(dtype)}")
    PYTHON_DEFAULTS[float] = as_dtype(dtype)
