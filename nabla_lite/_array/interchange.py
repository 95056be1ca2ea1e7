"""Tensors from other libraries' arrays, sharing their memory where that is possible."""

from typing import Any

import numpy as np

from .._tracing import Tensor, new_tensor, record
from ..compiler.ir import Node
from ..runtime import dlpack
from .creation import from_numpy
from .devices import DeviceLike, placed
from .dtypes import DTypeLike, as_dtype
from .elementwise import astype
from .gpu_arrays import is_gpu_array, shared_node
from .operands import TensorLike, as_node, python_type


def _converted(name: str, refusal: type[Exception], source: Any, dtype: DTypeLike, copy: bool | None) -> Tensor:
    """From a tensor or a NumPy array."""
    wanted = as_dtype(source.dtype if dtype is None else dtype)
    obstacle = None
    if source.dtype != wanted:
        obstacle = f"its dtype is {source.dtype}, not {wanted}"
    elif isinstance(source, np.ndarray) and not (source.flags.c_contiguous and source.flags.aligned):
        obstacle = "it is not row-major and aligned"
    if obstacle and copy is not None and not copy:
        raise refusal(f"{name}: copy=False, but the array of shape {source.shape} must be copied, because {obstacle}")
    if obstacle or copy or isinstance(source, Tensor):
        return astype(source, wanted, copy=bool(copy))
    return from_numpy(source)


def asarray(
    obj: TensorLike, /, dtype: DTypeLike = None, *, device: DeviceLike = None, copy: bool | None = None
) -> Tensor:
    """`obj` itself if it is a tensor of that dtype, and else a tensor that shares its memory if the layout allows.

    `copy=True` never shares, and `copy=False` raises rather than copy. A tensor keeps its history.
    """
    return _on("asarray", ValueError, _asarray(obj, dtype, copy), device, copy)


def _on(name: str, refusal: type[Exception], x: Tensor, device: DeviceLike, copy: bool | None) -> Tensor:
    there = astype(x, x.dtype, copy=False, device=device)
    if there is not x and copy is not None and not copy:
        raise refusal(f"{name}: copy=False, but the array is on {x.device}, not {there.device}")
    return there


def _from_gpu(name: str, refusal: type[Exception], node: Node, dtype: DTypeLike, copy: bool | None) -> Tensor:
    if copy is not None and not copy and not (node.value and node.value.is_exposed):
        raise refusal(f"{name}: copy=False, but the array of shape {node.shape} is not row-major and aligned")
    return _converted(name, refusal, new_tensor(node), dtype, copy)


def _asarray(obj: TensorLike, dtype: DTypeLike, copy: bool | None) -> Tensor:
    if isinstance(obj, Tensor):
        return _converted("asarray", ValueError, obj, dtype, copy)
    if is_gpu_array(obj):
        return _from_gpu("asarray", ValueError, shared_node(obj), dtype, copy)
    if not (python_type(obj) or isinstance(obj, list | tuple | range | np.generic)):
        return _converted(
            "asarray", ValueError, np.asarray(memoryview(obj) if isinstance(obj, bytes) else obj), dtype, copy
        )
    if copy is not None and not copy:
        raise ValueError(f"asarray: copy=False, but a {type(obj).__name__} has no memory to share")
    return record(placed("asarray", as_node(obj, None if dtype is None else as_dtype(dtype)), None))


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """Like `asarray`, for any object with a `__dlpack__` method. The result has no history."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use nb.asarray")
    kind, gpu = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (dlpack.CPU, 0)
    if kind == dlpack.CUDA:
        found = _from_gpu("from_dlpack", BufferError, shared_node(x, gpu), None, copy)
    else:
        found = _converted("from_dlpack", BufferError, dlpack.to_array(x.__dlpack__), None, copy)
    return _on("from_dlpack", BufferError, found, device, copy)
