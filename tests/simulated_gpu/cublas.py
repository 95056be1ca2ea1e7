"""Stands in for cuBLAS with C functions, so that ctypes converts each argument as it would for the real one."""

import ctypes
import traceback
from ctypes import CFUNCTYPE, POINTER, c_int, c_longlong, c_size_t, c_void_p
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from .faults import Fault
from .machine import Gpu, Stream, machine

_NOT_INITIALIZED, _INVALID_VALUE, _EXECUTION_FAILED, _INTERNAL_ERROR, _NOT_SUPPORTED = 1, 7, 13, 14, 15
_TF32 = 77
_HALVES = {2: np.dtype("f2"), 14: np.dtype(ml_dtypes.bfloat16)}
_DTYPES = {(0, 68): np.dtype("f4"), (0, _TF32): np.dtype("f4"), (1, 70): np.dtype("f8")}  # by element and compute type


@dataclass
class _Context:
    gpu: Gpu
    stream: Stream
    workspace: tuple = ()


@dataclass
class _Matrices:
    """A batch in column-major order."""

    address: int
    rows: int
    columns: int
    leading: int
    stride: int

    def views(self, memory, dtype, batch):
        """The elements, and the marks of their bytes."""
        if self.address % dtype.itemsize:
            raise Fault(f"misaligned: a matrix of {dtype} at {self.address:#x}")
        reach = (batch - 1) * self.stride
        count = abs(reach) + (self.columns - 1) * self.leading + self.rows
        data, written = memory.span(self.address + min(reach, 0) * dtype.itemsize, count * dtype.itemsize)
        shape, strides = (batch, self.rows, self.columns), np.array([self.stride, 1, self.leading]) * dtype.itemsize
        flat = data.view(dtype), written.view(f"i{dtype.itemsize}")
        return [as_strided(each[-min(reach, 0) :], shape, strides) for each in flat]


def _get_property(which, value):
    value[0] = machine.cublas_version
    return _INVALID_VALUE if which else 0


def _create(handle):
    if capture := machine.this_thread.capture:
        capture.spoilt = True
    if capture or not machine.gpu:
        return _NOT_INITIALIZED
    handle[0] = machine.register(_Context(machine.gpu, machine.gpu.legacy_stream))


def _destroy(handle):
    machine.destroy(handle, _Context)


def _set_stream(handle, stream):
    context = machine.look_up(handle, _Context)
    context.stream, context.workspace = machine.stream(stream or 0), ()


def _set_workspace(handle, address, size):
    if address % 256:
        return _INVALID_VALUE
    machine.look_up(handle, _Context).workspace = address, size


def _to_tf32(x):
    return np.where(np.isnan(x), x, ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32))


def _gemm(handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    a, type_a, lda, stride_a, b, type_b, ldb, stride_b, beta, c, type_c, ldc, stride_c, batch, compute, algorithm = rest
    context = machine.look_up(handle, _Context)
    if context.gpu is not machine.gpu or (context.stream.capture and not context.workspace):
        return _EXECUTION_FAILED
    left = _Matrices(a or 0, *((k, m) if transpose_a else (m, k)), lda, stride_a)
    right = _Matrices(b or 0, *((n, k) if transpose_b else (k, n)), ldb, stride_b)
    out = _Matrices(c or 0, m, n, ldc, stride_c)
    if min(m, n, k, batch) < 0 or any(each.leading < max(1, each.rows) for each in (left, right, out)):
        return _INVALID_VALUE
    if {transpose_a, transpose_b} - {0, 1}:
        return _INVALID_VALUE
    is_narrow = type_a in _HALVES and (type_c, compute) == (0, 68)
    if type_a != type_b or not (is_narrow or type_a == type_c):
        return _NOT_SUPPORTED
    if (type_c, compute) not in _DTYPES or algorithm != -1 or 0 in (m, n, k, batch):
        return _NOT_SUPPORTED
    dtype, memory = _DTYPES[type_c, compute], context.gpu.memory
    alpha, beta = (np.frombuffer(ctypes.string_at(scalar, dtype.itemsize), dtype)[0] for scalar in (alpha, beta))

    def read(matrices, transpose=False):
        held = _HALVES[type_a] if is_narrow and matrices is not out else dtype
        values, written = matrices.views(memory, held, batch)
        if (written != -1).any():
            raise Fault(f"read of unwritten memory: in the matrix at {matrices.address:#x}")
        return values.mT if transpose else values

    def multiply():
        if context.workspace:
            memory.span(*context.workspace)
        x, y = read(left, transpose_a), read(right, transpose_b)
        result, written = out.views(memory, dtype, batch)
        if np.shares_memory(result, x) or np.shares_memory(result, y) or np.shares_memory(result[:1], result[1:]):
            raise Fault("the result of a matmul overlaps an operand, or another result")
        with np.errstate(all="ignore"):
            x, y = x.astype(dtype), y.astype(dtype)
            product = alpha * (_to_tf32(x) @ _to_tf32(y) if compute == _TF32 else x @ y)
            result[...], written[...] = product + beta * read(out) if beta else product, -1

    context.stream.submit("kernel", multiply)


_MATRIX = (c_void_p, c_int, c_int, c_longlong)
_FUNCTIONS = {
    "cublasGetProperty": (_get_property, c_int, POINTER(c_int)),
    "cublasCreate_v2": (_create, POINTER(c_void_p)),
    "cublasDestroy_v2": (_destroy, c_void_p),
    "cublasSetStream_v2": (_set_stream, c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (_set_workspace, c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(_gemm, c_void_p, *[c_int] * 5),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, *[c_int] * 3),
    ),
}


class Library:
    """Like `ctypes.CDLL`, its functions know nothing of their parameters until they are told."""

    def __init__(self):
        self._callbacks = []
        for name, (function, *parameters) in _FUNCTIONS.items():
            self._callbacks.append(CFUNCTYPE(c_int, *parameters)(_with_status(name, function)))
            setattr(self, name, CFUNCTYPE(c_int)(ctypes.cast(self._callbacks[-1], c_void_p).value))


def _with_status(name, function):
    def entry(*arguments):
        with machine.lock:
            machine.calls[name] += 1
            try:
                return function(*arguments) or 0
            except Exception:  # it cannot pass through C, and the caller would get an arbitrary status
                traceback.print_exc()
                return _INTERNAL_ERROR

    return entry
