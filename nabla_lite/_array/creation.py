"""Functions that make tensors."""

import math

import numpy as np

from .._tracing import Tensor, lazy
from .._tracing.floats import glimpse
from .._tracing.precision import defaulted
from .._tracing.recording import detached, leaf, new_tensor, record
from .._tracing.sizes import integer
from ..compiler import primitives as p
from ..compiler.ir import FLOAT64, INEXACT, INT64, Array, Node, Type
from ..compiler.ir.dtypes import BFLOAT16
from ..runtime.buffers import borrow
from .axes import ShapeLike, checked_shape
from .devices import DeviceLike, device_of, placed
from .dtypes import DTypeLike, as_dtype, default_dtype, or_default_float
from .operands import TensorLike, as_node, number, stretched


def copied(data: TensorLike, dtype: DTypeLike, requires_grad: bool) -> Node:
    """Integer data that requires a gradient gets the default float, unless its dtype was asked for."""
    node = detached(as_node(data, None if dtype is None else as_dtype(dtype)))
    if not requires_grad or dtype is not None or node.dtype.kind in INEXACT:
        return node
    return defaulted(detached(as_node(data, default_dtype(float))), is_exact=True)


def created(name: str, node: Node, device: DeviceLike, requires_grad: bool) -> Tensor:
    made = record(placed(name, node, device))
    if requires_grad:
        made._node = leaf(made._node, made)
    return made


def tensor(data: TensorLike, requires_grad: bool = False, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """A copy of `data`, with no history. NumPy data keeps its dtype; Python floats get the default, and ints int64.

    >>> x = nb.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad.tolist()
    [[2.0, 4.0], [6.0, 8.0]]
    """
    return created("tensor", copied(data, dtype, requires_grad), device, requires_grad)


def from_numpy(array: Array, /) -> Tensor:
    """A tensor that shares the array's memory if that is row-major, aligned and in native byte order; else a copy."""
    if not isinstance(array, np.ndarray | np.generic):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(array).__name__}; use nb.tensor")
    return new_tensor(placed("from_numpy", borrowed(np.asarray(array)), None))


def borrowed(array: Array) -> Node:
    dtype = as_dtype(array.dtype)
    return lazy.computed(borrow(array), Type(array.shape, dtype))


def full(
    shape: ShapeLike,
    fill_value: TensorLike,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of `shape` that holds `fill_value` everywhere. By default it has that value's dtype."""
    filled = stretched("full", copied(fill_value, dtype, requires_grad), checked_shape("full", shape))
    return created("full", filled, device, requires_grad)


def _constant(name: str, shape: object, fill: int, dtype: DTypeLike, device: DeviceLike, requires_grad: bool) -> Tensor:
    filled = p.full(checked_shape(name, shape), fill, or_default_float(dtype))
    return created(name, defaulted(filled, is_exact=True) if dtype is None else filled, device, requires_grad)


def zeros(
    shape: ShapeLike, *lengths: int, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of zeros, by default of the default float: `zeros((2, 3))` or `zeros(2, 3)`."""
    return _constant("zeros", (shape, *lengths), 0, dtype, device, requires_grad)


def ones(
    shape: ShapeLike, *lengths: int, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of ones, by default of the default float: `ones((2, 3))` or `ones(2, 3)`."""
    return _constant("ones", (shape, *lengths), 1, dtype, device, requires_grad)


def empty(
    shape: ShapeLike, *lengths: int, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """The same as `zeros`, which takes no memory until it is computed."""
    return _constant("empty", (shape, *lengths), 0, dtype, device, requires_grad)


def zeros_like(
    x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """Zeros in the shape of `x`. The dtype and the device are those of `x`, unless they are given."""
    model = as_node(x)
    device = device or device_of(model)
    return _constant("zeros_like", model.shape, 0, model.dtype if dtype is None else dtype, device, requires_grad)


def ones_like(
    x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """Ones in the shape of `x`. The dtype and the device are those of `x`, unless they are given."""
    model = as_node(x)
    device = device or device_of(model)
    return _constant("ones_like", model.shape, 1, model.dtype if dtype is None else dtype, device, requires_grad)


def empty_like(
    x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """The same as `zeros_like`, which takes no memory until it is computed."""
    model = as_node(x)
    device = device or device_of(model)
    return _constant("empty_like", model.shape, 0, model.dtype if dtype is None else dtype, device, requires_grad)


def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`fill_value` in the shape of `x`. The dtype and the device are those of `x`, unless they are given."""
    model = as_node(x)
    device = device or device_of(model)
    fill = copied(fill_value, model.dtype if dtype is None else dtype, requires_grad)
    return created("full_like", stretched("full_like", fill, model.shape), device, requires_grad)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Numbers `step` apart, from `start` up to but not including `stop`.

    With one argument they run from 0. They are int64, unless any argument is a float.
    """
    from_zero = stop is None and type(step) is int and step == 1
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ValueError("arange: the step must not be 0")
    whole = not any(isinstance(bound, (float, np.floating, BFLOAT16.dtype.type)) for bound in (start, stop, step))
    length = -((integer(start) - integer(stop)) // integer(step)) if whole else math.ceil((stop - start) / step)
    values = p.iota(shape=checked_shape("arange", max(0, length)))
    if not from_zero:
        exact = INT64 if whole else FLOAT64
        first, stride = (p.broadcast_to(number(bound, exact), values.shape) for bound in (start, step))
        values = p.add(first, p.multiply(p.convert(values, exact), stride))
    if dtype is not None:
        values = p.convert(values, as_dtype(dtype))
    elif requires_grad or not whole:
        values = defaulted(
            p.convert(values, default_dtype(float)), is_exact=glimpse(start) % 1 == glimpse(step) % 1 == 0
        )
    return created("arange", values, device, requires_grad)
