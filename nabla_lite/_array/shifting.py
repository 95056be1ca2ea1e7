"""Functions that take slices along an axis, and reverse, rotate or compare them."""

from typing import Any

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import BOOL, Node, is_symbolic
from .axes import (
    Axes,
    ShapeLike,
    checked_axes,
    checked_axis,
    checked_integer,
    integers,
    no_more,
    one_spelling,
    span_of,
    with_length,
)
from .indexing import getitem
from .manipulation import joined
from .operands import TensorLike, as_node, promoted


def sliced(x: Node, axis: int, part: slice) -> Node:
    span = span_of(part, x.shape[axis])
    starts = [p.offset(span.start if at == axis and span.length else 0) for at in range(x.ndim)]
    steps = with_length((1,) * x.ndim, axis, span.step)
    return p.slice_(x, *starts, shape=with_length(x.shape, axis, span.length), steps=steps)


def flip(x: TensorLike, /, axis: Axes = None, **spellings: Any) -> Tensor:
    """Reverse the order along these axes, or along all."""
    axis = one_spelling("flip", axis, None, spellings, "dims")
    no_more("flip", spellings)
    node = as_node(x)
    for at in range(node.ndim) if axis is None else checked_axes("flip", axis, node.shape):
        node = sliced(node, at, slice(None, None, -1))
    return record(node)


def _rolled(x: Node, axis: int, places: int) -> Node:
    starts = with_length((0,) * x.ndim, axis, -places % max(x.shape[axis], 1))
    return p.slice_(joined([x, x], axis), *map(p.offset, starts), shape=x.shape, steps=(1,) * x.ndim)


def roll(x: TensorLike, /, shift: ShapeLike | None = None, axis: Axes = None, **spellings: Any) -> Tensor:
    """Move elements `shift` places on, and those that fall off to the start. With no axis, as if flattened."""
    shift, axis = (
        one_spelling("roll", shift, None, spellings, "shifts"),
        one_spelling("roll", axis, None, spellings, "dims"),
    )
    no_more("roll", spellings)
    node = as_node(x)
    rolled = p.reshape_to(node, (node.size,)) if axis is None else node
    shifts = integers("roll", "shifts", shift)
    axes = [0] if axis is None else [checked_axis("roll", at, node.shape) for at in integers("roll", "axes", axis)]
    if 1 in (len(shifts), len(axes)):
        shifts, axes = shifts * len(axes), axes * len(shifts)
    if len(shifts) != len(axes):
        raise ValueError(f"roll: shifts {shifts} do not pair up with axes {axis} of shape {node.shape}")
    for places, at in zip(shifts, axes, strict=True):
        if is_symbolic(places) or is_symbolic(rolled.shape[at]):  # either part could be empty
            rolled = _rolled(rolled, at, places)
        elif cut := -places % max(rolled.shape[at], 1):
            rolled = joined([sliced(rolled, at, slice(cut, None)), sliced(rolled, at, slice(cut))], at)
    return record(p.reshape_to(rolled, node.shape))


def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, without that axis."""
    whole = record(as_node(x))
    axis = checked_axis("unstack", axis, whole.shape)
    return tuple(getitem(whole, (*[slice(None)] * axis, position)) for position in range(whole.shape[axis]))


def diff(
    x: TensorLike, /, *, axis: int = -1, n: int = 1, prepend: TensorLike = None, append: TensorLike = None
) -> Tensor:
    """Each element less the one before it, `n` times over. For booleans, whether they differ.

    `prepend` and `append` are joined on first. A scalar stands for one slice of that value.
    """
    given = promoted([part for part in (prepend, x, append) if part is not None])
    shape = given[prepend is not None].shape
    axis = checked_axis("diff", axis, shape)
    one_slice = with_length(shape, axis, 1)
    parts = [part if part.ndim else p.broadcast_to(part, one_slice) for part in given]
    for part in parts:
        if part.ndim != len(shape) or with_length(part.shape, axis, 1) != one_slice:
            raise ValueError(f"diff: shapes {shape} and {part.shape} differ on an axis other than {axis}")
    node = joined(parts, axis)
    difference = p.not_equal if node.dtype == BOOL else p.subtract
    for _ in range(min(checked_integer("diff", "n", n, least=0), node.shape[axis])):
        node = difference(sliced(node, axis, slice(1, None)), sliced(node, axis, slice(-1)))
    return record(node)
