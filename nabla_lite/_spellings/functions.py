"""PyTorch's and JAX's top-level names for what is spelled otherwise here."""

import functools
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from .. import linalg, special, tree
from .._array import elementwise
from .._array.creation import tensor
from .._array.devices import Device, DeviceLike, check_device, cpu, cuda
from .._array.dtypes import DTypeLike, at_least_float32
from .._array.interchange import asarray
from .._array.matmul import matmul
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, no_grad, record
from .._tracing.placement import gpu_in
from ..compiler import primitives as p


def as_tensor(data: TensorLike, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """`asarray`: it shares memory and history where it can."""
    return asarray(data, dtype, device=device)


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    """Whether `obj` is a `Tensor`."""
    return isinstance(obj, Tensor)


def _method(name: str) -> Callable[..., Any]:
    def function(input: TensorLike, *args: Any, **kwargs: Any) -> Any:
        return getattr(input if isinstance(input, Tensor) else record(as_node(input)), name)(*args, **kwargs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`input.{name}(...)`."
    return function


def _dot(input: TensorLike, other: TensorLike) -> Tensor:
    """Of vectors and matrices, where every library agrees."""
    if not {len((a := as_node(input)).shape), len((b := as_node(other)).shape)} <= {1, 2}:
        raise ValueError(f"dot: needs vectors or matrices, not shapes {a.shape} and {b.shape}. Use * or @.")
    return matmul(input, other)


def _device(type: DeviceLike, index: int | None = None) -> Device:
    gpu = gpu_in(check_device("device", type if index is None else f"{type}:{index}"))
    return cpu() if gpu is None else cuda(gpu)


def _array(data: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """A copy, through which gradients flow, as in JAX."""
    return asarray(data, dtype, copy=True)


def _typed(dtype: str, data: TensorLike) -> Tensor:
    if isinstance(data, int):
        raise TypeError(f"a number could be a length or the data. Use nb.empty({data}) or nb.tensor({data}).")
    return tensor(data, dtype=dtype)


def _complex(real: TensorLike, imag: TensorLike) -> Tensor:
    parts = elementwise.aligned("complex", real, imag, kinds="f", adjust=at_least_float32)
    return record(p.from_parts(*parts))


def _polar(abs: TensorLike, angle: TensorLike) -> Tensor:
    return _complex(elementwise.cos(angle) * abs, elementwise.sin(angle) * abs)


_METHODS = "amax amin chunk flatten gather masked_fill norm numel permute repeat_interleave unbind unflatten unsqueeze"

# Served by the package's `__getattr__`, and not exported, since `import *` would then hide `int` and `float`.
SPELLINGS: dict[str, Any] = {
    **{name: _method(name) for name in _METHODS.split()},
    **{"long": np.int64, "int": np.int32, "short": np.int16, "half": np.float16, "float": np.float32},
    **{"double": np.float64, "dot": _dot, "mm": matmul, "bmm": matmul, "array": _array},
    **{"sub": elementwise.subtract, "mul": elementwise.multiply, "div": elementwise.divide},
    **{"FloatTensor": functools.partial(_typed, "float32"), "LongTensor": functools.partial(_typed, "int64")},
    **{"complex": _complex, "polar": _polar, "cholesky_solve": linalg.cholesky_solve, "matrix_exp": linalg.matrix_exp},
    **{name: getattr(special, name) for name in ("logit", "polygamma", "xlogy")},
    **{"device": _device, "device_put": _method("to_device"), "inference_mode": no_grad, "tree_map": tree.map},
}
