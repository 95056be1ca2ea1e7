"""Functions that move elements. Inside a program they are index arithmetic, and copy nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._recording.cell import record
from ..compiler import primitives as p
from ..compiler.graph import Node
from .axes import ShapeLike, checked_axes, checked_axis, checked_shape, integers, no_more, one_spelling
from .operands import TensorLike, as_node, promoted, stretched

if TYPE_CHECKING:
    from .._tensor import Tensor


def reshape(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """One length may be -1, for whatever is left."""
    node, asked = as_node(x), integers("reshape", "a shape", shape)
    known = math.prod(length for length in asked if length != -1)
    lengths = tuple(node.size // known if length == -1 and known else length for length in asked)
    if asked.count(-1) > 1 or any(length < 0 for length in lengths) or math.prod(lengths) != node.size:
        raise ValueError(f"reshape: shape {node.shape}, with {node.size} elements, cannot become {asked}")
    return record(p.reshape_to(node, checked_shape("reshape", lengths)))


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    node = as_node(x)
    order = checked_axes("permute_dims", axes, node.shape)
    if len(order) != node.ndim:
        raise ValueError(f"permute_dims: axes {order} do not name every axis of shape {node.shape}")
    return record(p.permute(node, axes=order))


def swap_axes(name: str, x: TensorLike, pair: Sequence[int]) -> Tensor:
    node = as_node(x)
    first, second = (checked_axis(name, axis, node.shape) for axis in pair)
    return record(p.permute(node, axes=tuple({first: second, second: first}.get(n, n) for n in range(node.ndim))))


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    return record(stretched("broadcast_to", as_node(x), checked_shape("broadcast_to", shape)))


def _parts(name: str, arrays: Sequence[TensorLike]) -> list[Node]:
    parts = promoted(list(arrays))
    if not parts:
        raise ValueError(f"{name}: needs at least one tensor")
    return parts


def _joined(parts: Sequence[Node], axis: int) -> Tensor:
    starts = itertools.accumulate((part.shape[axis] for part in parts[:-1]), initial=0)
    return record(p.concat(*parts, axis=axis, starts=tuple(starts)))


def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0, **spellings: Any) -> Tensor:
    """Join along an axis that the tensors have. With `axis=None` they are flattened first."""
    axis = one_spelling("concat", axis, 0, spellings, "dim")
    no_more("concat", spellings)
    parts = _parts("concat", arrays)
    if axis is None:
        return _joined([p.reshape_to(part, (part.size,)) for part in parts], 0)
    first = parts[0].shape
    axis = checked_axis("concat", axis, first)
    for part in parts:
        if part.ndim != len(first) or (*part.shape[:axis], first[axis], *part.shape[axis + 1 :]) != first:
            raise ValueError(f"concat: shapes {first} and {part.shape} differ on an axis other than {axis}")
    return _joined(parts, axis)


def stack(arrays: Sequence[TensorLike], /, axis: int = 0, **spellings: Any) -> Tensor:
    """Join along a new axis."""
    axis = one_spelling("stack", axis, 0, spellings, "dim")
    no_more("stack", spellings)
    parts = _parts("stack", arrays)
    first = parts[0].shape
    axis = checked_axis("stack", axis, first, new=1)
    for part in parts:
        if part.shape != first:
            raise ValueError(f"stack: shapes {first} and {part.shape} differ")
    shape = checked_shape("stack", (*first[:axis], 1, *first[axis:]))
    return _joined([p.reshape(part, shape=shape) for part in parts], axis)
