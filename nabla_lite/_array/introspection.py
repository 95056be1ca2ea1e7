"""Questions about dtypes, and about what this library supports. They record nothing."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._tracing import Tensor
from .._tracing.recording import MOST_AXES
from ..compiler.ir.dtypes import BFLOAT16, FLOAT16, HALVES, INT64, SUPPORTED, DType, float_info
from .devices import Device, DeviceLike, check_device, cpu, cuda
from .dtypes import DTypeLike, as_dtype, common_dtype, default_dtype, get_default_dtype
from .operands import python_type

Kinds: TypeAlias = DTypeLike | tuple[DTypeLike, ...]  # dtypes, or names such as "integral" and "real floating"


class FloatInfo(NamedTuple):
    """In Python's numbers, which do not widen a tensor as NumPy's would."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: np.dtype[Any]


def _dtype_of(source: Any) -> DType:
    has_one = isinstance(source, Tensor | np.ndarray | np.generic)
    return as_dtype(source.dtype if has_one else source)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of a tensor's."""
    dtype = _dtype_of(type).real
    if dtype.kind != "f":
        raise TypeError(f"finfo: {dtype} is not a floating-point dtype")
    info = float_info(dtype)
    return FloatInfo(
        info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype.dtype
    )


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise TypeError(f"iinfo: {dtype} is not an integer dtype")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype.dtype)


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Whether NumPy counts the conversion as safe."""
    return bool(np.can_cast(_dtype_of(from_), as_dtype(to)))


def isdtype(dtype: DTypeLike, kind: Kinds) -> bool:
    """Whether `dtype` is that dtype, is of the kind of that name, or matches any of a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    given = as_dtype(dtype)
    if not isinstance(kind, str) and BFLOAT16 in (given, kind):  # which NumPy does not know
        return given == as_dtype(kind)
    return np.isdtype((FLOAT16 if given == BFLOAT16 else given).dtype, kind)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype in which these tensors, dtypes and Python numbers would be added."""
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one tensor or dtype")
    dtypes = [_dtype_of(item) for item in arrays_and_dtypes if not python_type(item)]
    return common_dtype(dtypes, list(filter(None, map(python_type, arrays_and_dtypes)))).dtype


class NamespaceInfo:
    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MOST_AXES}

    def default_device(self) -> Device:
        return cpu()

    def devices(self) -> list[Device]:
        return [cpu(), *map(cuda, range(cuda.device_count()))]

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, np.dtype[Any]]:
        check_device("default_dtypes", device)
        floats = {"real floating": get_default_dtype(), "complex floating": default_dtype(complex).dtype}
        return floats | {"integral": INT64.dtype, "indexing": INT64.dtype}

    def dtypes(self, *, device: DeviceLike = None, kind: Kinds = None) -> dict[str, np.dtype[Any]]:
        """By name. The standard asks for its own dtypes only, and the halves are not among them."""
        check_device("dtypes", device)
        standard = sorted(SUPPORTED - set(HALVES), key=lambda dtype: (dtype.kind, dtype.itemsize))
        return {dtype.name: dtype.dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:  # noqa: N807 - the standard's name
    """The array API standard's description of this library: its capabilities, devices and dtypes."""
    return NamespaceInfo()
