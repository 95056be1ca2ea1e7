"""Sliding windows, as a view. Pooling is a reduction of them, and a convolution is a matmul with them."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..ir import (
    Array,
    Kind,
    Lengths,
    Node,
    Primitive,
    Type,
    full,
    greatest,
    is_symbolic,
    possibly,
    require,
    typical,
)
from ..loops.elements import Element, Indices
from .elementwise import add
from .shapes import broadcast_to, inverse_order, linear_jvp, permute, reshape_to
from .slices import offset, slice_, update_slice


def framed(x: Node, axis: int, before: Sequence[int], lengths: Sequence[int], fill: Any = 0) -> Node:
    """Pads and crops the axes from `axis` on: `result[i] = x[i - before]` where there is one, and else `fill`."""
    margins = [*[0] * axis, *before, *[0] * (x.ndim - axis - len(before))]
    shape = (*x.shape[:axis], *lengths, *x.shape[axis + len(lengths) :])
    ahead, skipped, ones = [greatest(n, 0) for n in margins], [greatest(-n, 0) for n in margins], (1,) * x.ndim
    # Padding comes first, so that no symbolic length in between can be 0.
    frame = tuple(greatest(old + n, new + m) for old, new, n, m in zip(x.shape, shape, ahead, skipped, strict=True))
    if not _are_identical(frame, x.shape):
        x = update_slice(full(frame, fill, x.dtype), x, *map(offset, ahead), steps=ones)
    return x if _are_identical(frame, shape) else slice_(x, *map(offset, skipped), shape=shape, steps=ones)


def _are_identical(a: Lengths, b: Lengths) -> bool:
    """In a trace, `==` would also hold for sizes that are equal only in the call at hand, and then require that."""
    return not any(is_symbolic(gap) or gap for gap in map(operator.sub, a, b))


def along(values: Lengths, axis: int, *replacements: int) -> Lengths:
    """`values`, with others in place of the one at `axis`."""
    return (*values[:axis], *replacements, *values[axis + 1 :])


def every(x: Node, axis: int, step: int) -> Node:
    """`x[::step]` along `axis`."""
    starts = along((0,) * x.ndim, axis, 0 if step > 0 else x.shape[axis] - 1)
    shape = along(x.shape, axis, -(-x.shape[axis] // abs(step)))
    return x if step == 1 else slice_(x, *map(offset, starts), shape=shape, steps=along((1,) * x.ndim, axis, step))


def _type(x: Node, axis: int, size: int, step: int) -> Type:
    require(size != 0 and possibly(size <= x.shape[axis]) and step > 0, "the window does not fit")
    return Type(along(x.shape, axis, (x.shape[axis] - size) // step + 1, size), x.dtype)


def _numpy(x: Array, axis: int, size: int, step: int) -> Array:
    sliding = np.moveaxis(np.lib.stride_tricks.sliding_window_view(x, size, axis), -1, axis + 1)
    return sliding[(*[slice(None)] * axis, slice(None, None, step))]


def overlap_add(parts: Node, axis: int, step: int, length: int) -> Node:
    """Adds up windows, each where it was taken from: the transpose of `windows`.

    Each is cut into pieces of one step. The n-th pieces of all the windows then lie end to end.
    """
    count, size = parts.shape[axis : axis + 2]
    joined, layers = (*parts.shape[:axis], count * step, *parts.shape[axis + 2 :]), []
    for start in range(0, size, step):
        pieces = reshape_to(framed(parts, axis + 1, [-start], [step]), joined)
        layers.append(framed(pieces, axis, [start], [length]))
    return reduce(add, layers)


def _transpose(node: Node, g: Node, position: int) -> Node:
    return overlap_add(g, axis := node.params["axis"], node.params["step"], node.inputs[0].shape[axis])


def _element(node: Node, index: Indices) -> Element:
    axis = node.params["axis"]
    return (
        yield node.inputs[0], (*index[:axis], index[axis] * node.params["step"] + index[axis + 1], *index[axis + 2 :])
    )


# Replaces `axis` by two: the number of the window, and the position in it.
windows: Primitive = Primitive(
    "windows",
    Kind.VIEW,
    infer=_type,
    numpy=_numpy,
    jvp=linear_jvp,
    transpose=_transpose,
    element=_element,
    batch=lambda node, x: windows(x, **{**node.params, "axis": node.params["axis"] + 1}),
)


def sliding(
    x: Node, sizes: Lengths, *, steps: Lengths, dilations: Lengths, before: Lengths, lengths: Lengths, fill: Any = 0
) -> Node:
    """`lengths` windows on the last axes, from `before` ahead of the start: [..., rows, size, columns, size]."""
    first = x.ndim - len(sizes)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    x = framed(x, first, before, [(n - 1) * s + span for n, s, span in zip(lengths, steps, spans, strict=True)], fill)
    for n in reversed(range(len(sizes))):
        x = every(windows(x, axis=first + n, size=spans[n], step=steps[n]), first + n + 1, dilations[n])
    return x


def span_of(shape: Lengths, strides: Lengths) -> int:
    """How many elements there are from the first to the last of an array with these strides."""
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def strided(flat: Node, shape: Lengths, strides: Lengths) -> Node:
    """NumPy's `as_strided`, of a vector that is just long enough. Each axis is windows that hold the later ones."""
    moving = [axis for axis, length in enumerate(shape) if length != 1 and strides[axis] != 0]
    moving.sort(key=lambda axis: -typical(strides[axis]))
    lengths, steps = (tuple(values[axis] for axis in moving) for values in (shape, strides))
    for n, step in enumerate(steps):
        if typical(step) == typical(inner := span_of(lengths[n + 1 :], steps[n + 1 :])) and step == inner:
            flat = reshape_to(flat, (*lengths[: n + 1], inner))
        else:
            flat = reshape_to(windows(flat, axis=n, size=inner, step=step), (*lengths[: n + 1], inner))
    ordered = permute(reshape_to(flat, lengths), axes=inverse_order(tuple(moving)))
    return broadcast_to(reshape_to(ordered, tuple(n if axis in moving else 1 for axis, n in enumerate(shape))), shape)
