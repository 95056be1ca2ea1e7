"""Matrix products by cuBLAS, in row-major terms."""

import ctypes
import functools
import importlib
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from ...compiler.ir import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, HALVES, DType
from . import bindings
from .driver import Device
from .errors import CudaError, GPUDisabledException

_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # address, element type, leading dimension, batch stride
_PARAMETERS: dict[str, list[Any]] = {
    "cublasGetProperty": [c_int, c_void_p],
    "cublasCreate_v2": [c_void_p],
    "cublasDestroy_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),  # handle, two transpositions, m, n, k
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),  # alpha, A, B, beta, C
        *(c_int, c_int, c_int),  # batch count, compute type, algorithm
    ],
}

# From cublas_api.h and library_types.h.
_MAJOR_VERSION = 0
_ALLOC_FAILED = 3
_STATUS_NAMES = {
    1: "NOT_INITIALIZED",
    7: "INVALID_VALUE",
    8: "ARCH_MISMATCH",
    11: "MAPPING_ERROR",
    13: "EXECUTION_FAILED",
    14: "INTERNAL_ERROR",
    15: "NOT_SUPPORTED",
}
_ELEMENT_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_TYPES = {FLOAT32: 68, FLOAT64: 70}
_COMPUTE_TF32 = 77
_DEFAULT_ALGORITHM = -1

_ONE_AND_ZERO = {dtype: np.array([1, 0], dtype) for dtype in _COMPUTE_TYPES}
_WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper, and more than older chips need


class Matrix(NamedTuple):
    """A batch of row-major matrices. Distances count elements."""

    address: int
    leading: int  # from one stored row to the next
    batch_stride: int = 0  # 0 uses one matrix for the whole batch
    transposed: bool = False  # the operand is the transpose of what is stored


class Blas:
    """A cuBLAS handle on a device's stream. Get one from `blas`, outside any capture, since making it allocates."""

    def __init__(self, device: Device) -> None:
        self._device, self._handle = device, c_void_p()
        _library()
        with device:
            # With a workspace of ours, cuBLAS allocates nothing while a product is being captured.
            workspace = device.allocate(_WORKSPACE_BYTES)
            try:
                _call("cublasCreate_v2", ctypes.byref(self._handle))
                _call("cublasSetStream_v2", self._handle, device.stream)  # first, because it resets the workspace
                _call("cublasSetWorkspace_v2", self._handle, workspace, _WORKSPACE_BYTES)
            except BaseException:
                device.free(workspace)
                if self._handle:
                    _call("cublasDestroy_v2", self._handle)
                raise

    def matmul(
        self,
        dtype: DType,
        out: Matrix,
        a: Matrix,
        b: Matrix,
        m: int,
        n: int,
        k: int,
        batch: int = 1,
        tf32: bool = False,
    ) -> None:
        """Queue `out[i] = a[i] @ b[i]`, where `a[i]` is m by k and `b[i]` is k by n. `out` overlaps neither.

        `dtype` is the operands'. For halves, the sums and `out` are float32. `tf32` lets float32 operands be
        rounded to 10 bits of mantissa, for the tensor cores.
        """
        if dtype not in _ELEMENT_TYPES:
            raise TypeError(f"cuBLAS multiplies floats here, not {dtype}")
        if 0 in (m, n, batch):
            return
        if k == 0:
            raise ValueError("a product over no elements is all zeros: fill it instead")
        if batch > 1 and out.batch_stride == 0:
            raise ValueError("the results of a batch cannot share one matrix")
        if out.transposed:
            out, a, b, m, n = _transpose(out), _transpose(b), _transpose(a), n, m
        _require_32_bits(m=m, n=n, k=k, batch=batch)
        wide = FLOAT32 if dtype in HALVES else dtype
        one = _ONE_AND_ZERO[wide].ctypes.data
        zero = one + wide.itemsize
        compute = _COMPUTE_TF32 if tf32 and dtype == FLOAT32 else _COMPUTE_TYPES[wide]
        # cuBLAS is column-major, so it sees each of our matrices transposed. Ask it for out.T = b.T @ a.T.
        with self._device:
            _call(
                "cublasGemmStridedBatchedEx",
                *(self._handle, int(b.transposed), int(a.transposed), n, m, k),
                *(one, *_describe(b, dtype, k, n), *_describe(a, dtype, m, k), zero, *_describe(out, wide, m, n)),
                *(batch, compute, _DEFAULT_ALGORITHM),
            )


_handles: dict[Device, Blas] = {}


def blas(device: Device) -> Blas:
    if device not in _handles:
        with device:
            if device not in _handles:
                _handles[device] = Blas(device)
    return _handles[device]


def _transpose(matrix: Matrix) -> Matrix:
    return matrix._replace(transposed=not matrix.transposed)


def _describe(matrix: Matrix, dtype: DType, rows: int, columns: int) -> tuple[int, int, int, int]:
    if matrix.transposed:
        rows, columns = columns, rows
    leading = columns if rows == 1 else matrix.leading  # a lone row has no next one, but cuBLAS still checks
    if leading < columns:
        raise ValueError(f"rows of {columns} elements cannot lie {leading} apart")
    _require_32_bits(leading=leading)
    return matrix.address, _ELEMENT_TYPES[dtype], leading, matrix.batch_stride


def _require_32_bits(**lengths: int) -> None:
    """ctypes would drop the high bits without a word."""
    for name, length in lengths.items():
        if not 0 <= length < 2**31:
            raise ValueError(f"a matmul on the GPU takes lengths from 0 to 2**31 - 1, but {name} is {length:,}")


def _open_library() -> Any:
    try:
        return ctypes.CDLL(importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        raise GPUDisabledException(f"cuBLAS was not found: {bindings.INSTALL_EXTRA}") from error


@functools.cache
def _library() -> Any:
    library = _open_library()
    for name, parameters in _PARAMETERS.items():
        getattr(library, name).argtypes = parameters
    major, supported = c_int(), bindings.major_version(bindings.load())
    _check("cublasGetProperty", library.cublasGetProperty(_MAJOR_VERSION, ctypes.byref(major)))
    if major.value > supported:
        raise GPUDisabledException(
            f"cuBLAS {major.value} needs a newer NVIDIA driver than this one, for CUDA {supported}: "
            f"update the driver, or replace the package nvidia-cublas with nvidia-cublas-cu{supported}"
        )
    return library


def _call(name: str, *arguments: object) -> None:
    _check(name, getattr(_library(), name)(*arguments))


def _check(name: str, status: int) -> None:
    if status == _ALLOC_FAILED:
        raise MemoryError(f"the GPU is out of memory, in {name}")
    if status:
        raise CudaError(f"{name} failed with CUBLAS_STATUS_{_STATUS_NAMES.get(status, status)}")
