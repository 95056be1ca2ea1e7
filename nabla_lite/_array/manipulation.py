"""Functions that move elements. Inside a program they are index arithmetic, and copy nothing."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import Node
from .axes import Axes, ShapeLike, checked_axes, checked_axis, checked_shape, integers, no_more, one_spelling
from .operands import TensorLike, as_node, broadcast_together, promoted, stretched


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements, in row-major order, in another `shape`.

    One length may be -1, for whatever is left. `copy` changes nothing: the result is a value, never an alias.
    """
    node, asked = as_node(x), integers("reshape", "a shape", shape)
    known = math.prod(length for length in asked if length != -1)
    lengths = tuple(node.size // known if length == -1 and known else length for length in asked)
    if asked.count(-1) > 1 or any(length < 0 for length in lengths) or math.prod(lengths) != node.size:
        raise ValueError(f"reshape: shape {node.shape}, with {node.size} elements, cannot become {asked}")
    return record(p.reshape_to(node, checked_shape("reshape", lengths)))


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes reordered: axis `n` of the result is `axes[n]` of `x`."""
    node = as_node(x)
    order = checked_axes("permute_dims", axes, node.shape)
    if len(order) != node.ndim:
        raise ValueError(f"permute_dims: axes {order} do not name every axis of shape {node.shape}")
    return record(p.permute(node, axes=order))


def swap_axes(name: str, x: TensorLike, pair: Sequence[int]) -> Tensor:
    node = as_node(x)
    first, second = (
        checked_axis(name, axis, node.shape, takes_scalars=name in ("transpose", "swapdims")) for axis in pair
    )
    return record(p.permute(node, axes=tuple({first: second, second: first}.get(n, n) for n in range(node.ndim))))


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """The last two axes swapped."""
    return swap_axes("matrix_transpose", x, (-2, -1))


def moveaxis(x: TensorLike, source: ShapeLike, destination: ShapeLike, /) -> Tensor:
    """Move the axes at `source` to `destination`. The other axes keep their order."""
    node = as_node(x)
    sources, destinations = (checked_axes("moveaxis", axes, node.shape) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: axes {sources} of shape {node.shape} do not pair up with {destinations}")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(node.ndim) if axis not in sources)
    return record(p.permute(node, axes=tuple(moved[at] if at in moved else next(others) for at in range(node.ndim))))


def expand_dims(x: TensorLike, /, axis: ShapeLike = 0) -> Tensor:
    """Add an axis of length 1 at each of these positions in the result."""
    node = as_node(x)
    added = checked_axes("expand_dims", axis, node.shape, new=len(integers("expand_dims", "axes", axis)))
    lengths = iter(node.shape)
    shape = [1 if at in added else next(lengths) for at in range(node.ndim + len(added))]
    return record(p.reshape_to(node, checked_shape("expand_dims", shape)))


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Drop these axes, which must have length 1. By default, every axis that has."""
    node = as_node(x)
    ones = [at for at, length in enumerate(node.shape) if length == 1]
    dropped = ones if axis is None else checked_axes("squeeze", axis, node.shape)
    for at in dropped:
        if at not in ones:
            raise ValueError(f"squeeze: axis {at} of shape {node.shape} does not have length 1")
    return record(p.reshape_to(node, tuple(length for at, length in enumerate(node.shape) if at not in dropped)))


def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """Each in the shape that they broadcast to, and in its own dtype."""
    return list(map(record, broadcast_together("broadcast_arrays", list(map(as_node, arrays))))) if arrays else []


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """`x`, repeated along new leading axes and those of length 1, so that it has `shape`."""
    return record(stretched("broadcast_to", as_node(x), checked_shape("broadcast_to", shape)))


def _parts(name: str, arrays: Sequence[TensorLike]) -> list[Node]:
    parts = promoted(list(arrays))
    if not parts:
        raise ValueError(f"{name}: needs at least one tensor")
    return parts


def joined(parts: Sequence[Node], axis: int) -> Node:
    starts = itertools.accumulate((part.shape[axis] for part in parts[:-1]), initial=0)
    return p.concat(*parts, axis=axis, starts=tuple(starts))


def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0, **spellings: Any) -> Tensor:
    """Join along an axis that the tensors have. With `axis=None` they are flattened first."""
    axis = one_spelling("concat", axis, 0, spellings, "dim")
    no_more("concat", spellings)
    parts = _parts("concat", arrays)
    if axis is None:
        return record(joined([p.reshape_to(part, (part.size,)) for part in parts], 0))
    first = parts[0].shape
    axis = checked_axis("concat", axis, first)
    for part in parts:
        if part.ndim != len(first) or (*part.shape[:axis], first[axis], *part.shape[axis + 1 :]) != first:
            raise ValueError(f"concat: shapes {first} and {part.shape} differ on an axis other than {axis}")
    return record(joined(parts, axis))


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
    return record(joined([p.reshape(part, shape=shape) for part in parts], axis))
