"""The element types that the compiler handles."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """There is one object for each. NumPy accepts it wherever it takes a dtype, and finds it equal to its own."""

    name: str
    kind: str  # "b", "i", "u", "f" or "c". NumPy's own is "V" for bfloat16.
    itemsize: int
    dtype: np.dtype[Any]  # what holds its elements in an array, and what users see

    @staticmethod
    def of(spec: Any) -> "DType":
        """From anything that NumPy takes as a dtype. Raises KeyError if there is none for that."""
        return spec if type(spec) is DType else _BY_NUMPY[np.dtype(spec)]

    @property
    def real(self) -> "DType":
        """That of a complex number's parts. Any other is its own."""
        return DType.of(f"f{self.itemsize // 2}") if self.kind == "c" else self

    @property
    def complex(self) -> "DType":
        """The least that holds a float of this dtype."""
        return DType.of(f"c{max(8, 2 * self.real.itemsize)}")

    def scalar(self, number: Any) -> Any:
        return self.dtype.type(number)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return DType.of, (self.name,)


_NAMES = [
    "bool",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]
_BY_NUMPY = {held: DType(held.name, held.kind, held.itemsize, held) for held in map(np.dtype, _NAMES)}
BFLOAT16 = _BY_NUMPY[np.dtype(ml_dtypes.bfloat16)] = DType("bfloat16", "f", 2, np.dtype(ml_dtypes.bfloat16))
SUPPORTED = frozenset(_BY_NUMPY.values())
REAL = frozenset(dtype for dtype in SUPPORTED if dtype.kind != "c")  # all that kernels know of
INEXACT = "fc"  # the kinds that have derivatives

BOOL, INT32, INT64, UINT8, UINT32, UINT64 = map(DType.of, ("bool", "int32", "int64", "uint8", "uint32", "uint64"))
FLOAT16, FLOAT32, FLOAT64 = map(DType.of, ("float16", "float32", "float64"))
HALVES = (FLOAT16, BFLOAT16)  # which are stored, but computed in float32


def kind_of(dtype: DType | np.dtype[Any]) -> str:
    """For a dtype that may be NumPy's, as a tensor's or an array's is."""
    return "f" if dtype.kind == "V" and dtype == BFLOAT16.dtype else dtype.kind


def short_name(dtype: DType) -> str:
    return "bool" if dtype == BOOL else "bf16" if dtype == BFLOAT16 else f"{dtype.kind}{8 * dtype.itemsize}"


def float_info(dtype: DType | np.dtype[Any]) -> "np.finfo[Any]":
    return ml_dtypes.finfo(np.dtype(dtype))  # type: ignore[no-untyped-call]


def extremes(dtype: DType | np.dtype[Any]) -> tuple[float, float]:
    """The least and the greatest value of `dtype`."""
    if kind_of(dtype) == "f":
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return np.iinfo(dtype.name).min, np.iinfo(dtype.name).max


def widest(dtype: DType | np.dtype[Any]) -> np.dtype[Any]:
    """In which a long sum of floats loses least. Integers stay as they are."""
    return np.result_type(dtype, FLOAT64) if kind_of(dtype) in INEXACT else np.dtype(dtype)


def scalar_of(number: Any, dtype: DType) -> Array:
    """`number` as a 0-d array. A float too large for `dtype` becomes infinite, without a warning."""
    with np.errstate(over="ignore"):
        return np.array(number, dtype.dtype)
