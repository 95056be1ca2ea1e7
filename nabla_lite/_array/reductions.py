"""Functions that combine the elements along some axes, or along all of them.

`axis` may also be spelled `axes` or `dim`, and `keepdims` may be spelled `keep_dims` or `keepdim`.
"""

import math
from collections.abc import Callable
from typing import Any

from .._tracing import Tensor, record, warn_once
from ..compiler import primitives as p
from ..compiler.ir import BOOL, INT32, INT64, Node
from .axes import Axes, checked_axes, no_more, one_spelling
from .dtypes import DTypeLike, as_dtype, at_least_float32, floating, of_totals
from .operands import TensorLike, as_node
from .products import product


class Request:
    """A reduction's arguments, checked."""

    def __init__(self, name: str, x: TensorLike, axis: Axes, keepdims: bool, spellings: dict[str, Any]) -> None:
        axis = one_spelling(name, axis, None, spellings, "axes", "dim")
        self.keepdims = one_spelling(name, keepdims, False, spellings, "keep_dims", "keepdim")
        # `np.mean(x)` calls the method with out=None and dtype=None.
        no_more(
            name, {key: value for key, value in spellings.items() if key not in ("out", "dtype") or value is not None}
        )
        self.name, self.x = name, as_node(x)
        self.axes = tuple(range(self.x.ndim) if axis is None else sorted(checked_axes(name, axis, self.x.shape)))
        self.count = math.prod(self.x.shape[axis] for axis in self.axes)

    def extreme(self, reduction: p.Reduction) -> Node:
        if self.count == 0:
            raise ValueError(f"{self.name}: axes {self.axes} of shape {self.x.shape} hold no elements")
        return reduction(self.x, axes=self.axes)

    def position_of(self, reduction: p.Reduction) -> Node:
        """The least position that holds the extreme or a NaN, counted over the reduced axes."""
        x = self.x
        found = p.equal(x, p.broadcast_to(self.extreme(reduction), x.shape))
        if x.dtype.kind == "f":
            found = p.bitwise_or(found, p.not_equal(x, x))
        shape = tuple(length if axis in self.axes else 1 for axis, length in enumerate(x.shape))
        positions = p.convert(p.iota(shape=(self.count,)), INT32 if self.count < 2**31 else INT64)
        positions = p.broadcast_to(p.reshape_to(positions, shape), x.shape)
        return p.convert(p.reduce_min(p.where(found, positions, self.count), axes=self.axes), INT64)

    def accumulated(self, reduction: Callable[..., Node], dtype: DTypeLike) -> Node:
        """A sum or product in `dtype`, which for booleans and integers has 64 bits by default."""
        dtype = of_totals(self.x.dtype) if dtype is None else as_dtype(dtype)
        if dtype == BOOL:
            raise TypeError(f"{self.name}: cannot work in dtype bool (shape {self.x.shape}); use any or all")
        return reduction(p.convert(self.x, dtype), axes=self.axes)

    def widened(self) -> Node:
        """The operand as floats in which a long sum does not overflow."""
        return p.convert(self.x, at_least_float32(self.x.dtype))

    def float_result(self, reduced: Node) -> Tensor:
        return self.result(
            p.convert(reduced, floating(self.x.dtype if reduced.dtype.kind == "c" else self.x.dtype.real))
        )

    def result(self, reduced: Node) -> Tensor:
        shape = tuple(length for axis, length in enumerate(reduced.shape) if self.keepdims or axis not in self.axes)
        return record(p.reshape_to(reduced, shape))


def sum(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike = None, **spellings: Any
) -> Tensor:
    """The total of the elements.

    The elements are converted to `dtype` first. By default, booleans and integers are summed in 64 bits.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.

    >>> nb.sum(nb.ones(2, 3), axis=1, keepdims=True).tolist()
    [[3.0], [3.0]]
    """
    request = Request("sum", x, axis, keepdims, spellings)
    return request.result(request.accumulated(p.reduce_sum, dtype))


def prod(
    x: TensorLike, /, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike = None, **spellings: Any
) -> Tensor:
    """The product of the elements.

    The elements are converted to `dtype` first. By default, booleans and integers are multiplied in 64 bits.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.
    """
    request = Request("prod", x, axis, keepdims, spellings)
    return request.result(request.accumulated(product, dtype))


def mean(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """The average of the elements. Booleans and integers give the default float.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.
    """
    request = Request("mean", x, axis, keepdims, spellings)
    return request.float_result(p.divide(p.reduce_sum(request.widened(), axes=request.axes), request.count))


def _catch_pytorch_habits(name: str, axis: Any, spellings: dict[str, Any]) -> None:
    if isinstance(axis, Tensor | float):
        raise TypeError(
            f"{name}: the second argument is an axis, and must be a Python integer. "
            f"To compare two tensors element by element, use nb.{name}imum(a, b)."
        )
    if "dim" in spellings:
        warn_once(
            f"{name}(dim=) gives only the values here, so {name}(dim=1)[0] is the first of them, and not all as in "
            f"PyTorch. Write {name}(axis=1) or a{name}(dim=1) for the values, and arg{name} for the indices."
        )


def max(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """The greatest element. NaN if any element is. Elements that tie share the gradient.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.
    """
    _catch_pytorch_habits("max", axis, spellings)
    request = Request("max", x, axis, keepdims, spellings)
    return request.result(request.extreme(p.reduce_max))


def min(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """The least element. NaN if any element is. Elements that tie share the gradient.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.
    """
    _catch_pytorch_habits("min", axis, spellings)
    request = Request("min", x, axis, keepdims, spellings)
    return request.result(request.extreme(p.reduce_min))


def argmax(x: TensorLike, /, axis: int | None = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """The position of the first NaN, or else of the first greatest element.

    With no `axis`, that is a position in the flattened tensor.
    """
    request = Request("argmax", x, axis, keepdims, spellings)
    return request.result(request.position_of(p.reduce_max))


def argmin(x: TensorLike, /, axis: int | None = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """The position of the first NaN, or else of the first least element.

    With no `axis`, that is a position in the flattened tensor.
    """
    request = Request("argmin", x, axis, keepdims, spellings)
    return request.result(request.position_of(p.reduce_min))


def all(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """Whether no element is zero.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.
    """
    request = Request("all", x, axis, keepdims, spellings)
    return request.result(p.reduce_min(p.convert(request.x, BOOL), axes=request.axes))


def any(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """Whether some element is not zero.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.
    """
    request = Request("any", x, axis, keepdims, spellings)
    return request.result(p.reduce_max(p.convert(request.x, BOOL), axes=request.axes))


def count_nonzero(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """How many elements are not zero.

    `axis` is one axis, several, or None for all, and `keepdims` leaves each with length 1.
    """
    request = Request("count_nonzero", x, axis, keepdims, spellings)
    return request.result(p.reduce_sum(p.convert(p.convert(request.x, BOOL), INT64), axes=request.axes))
