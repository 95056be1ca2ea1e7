"""Functions that make a tensor longer, with copies of its elements or with a constant."""

import itertools
import math
from typing import Any

import numpy as np

from .. import _tree, tree
from .._tracing import Tensor, record
from .._tracing.sizes import integer
from ..compiler import primitives as p
from ..compiler.ir import Array, Lengths, Node, is_symbolic, typical
from .axes import ShapeLike, checked_axis, checked_shape, integers, with_length
from .indexing import take
from .manipulation import joined
from .operands import TensorLike, as_node

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")


def _counts(name: str, what: str, given: Any, fitting: Lengths, shape: Lengths) -> Array:
    """Integers that the result's shape depends on, broadcast to `fitting`."""
    leaves = _tree.flatten(given)[0]
    has_sizes = any(map(is_symbolic, leaves))
    counts = np.asarray(tree.map(typical, given) if has_sizes else given)
    if counts.dtype.kind not in "iu" and counts.size:
        raise TypeError(f"{name}: {what} must be given as integers, not {given!r}")
    if (counts < 0).any():
        raise ValueError(f"{name}: {what} must not be negative, and is {given!r} for shape {shape}")
    if has_sizes and all(isinstance(x, int) and x >= 0 for x in leaves):
        counts = np.fromiter(map(integer, leaves), object).reshape(counts.shape)
    else:
        counts = np.asarray(given).astype(np.int64)
    try:
        return np.broadcast_to(counts, fitting)
    except ValueError:
        raise ValueError(f"{name}: {what} of shape {counts.shape} does not fit shape {shape}") from None


def _copies(name: str, x: Node, outer: Lengths, inner: Lengths) -> Tensor:
    """Along each axis, `outer` copies of the whole with `inner` copies of each element."""
    triples = list(zip(outer, x.shape, inner, strict=True))
    shape = checked_shape(name, list(map(math.prod, triples)))
    before = [length for own in x.shape for length in (1, own, 1)]
    after = [length for triple in triples for length in triple]
    needed = [axis for axis, length in enumerate(after) if length != 1]  # all of them could be too many for NumPy
    spaced = p.reshape_to(x, tuple(before[axis] for axis in needed))
    return record(p.reshape_to(p.broadcast_to(spaced, tuple(after[axis] for axis in needed)), shape))


def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row, along `axis` or flattened. `repeats` may have a count for each."""
    given = as_node(x)
    node = p.reshape_to(given, (given.size,)) if axis is None else given
    axis = checked_axis("repeat", axis or 0, node.shape)
    is_uniform = isinstance(repeats, int) or np.size(repeats) == 1
    counts = _counts("repeat", "repeats", repeats, (1 if is_uniform else node.shape[axis],), given.shape)
    if is_uniform:
        once = (1,) * node.ndim
        return _copies("repeat", node, once, with_length(once, axis, counts.item()))
    return take(record(node), np.repeat(np.arange(len(counts)), counts.astype(np.int64)), axis)


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """Copies of the whole, side by side. The shape and `repetitions` are lined up at their ends."""
    node, counts = as_node(x), integers("tile", "repetitions", repetitions)
    if any(count < 0 for count in counts):
        raise ValueError(f"tile: repetitions must not be negative, and are {counts} for shape {node.shape}")
    once = (1,) * max(node.ndim, len(counts))
    return _copies("tile", p.reshape_to(node, once[node.ndim :] + node.shape), once[len(counts) :] + counts, once)


def pad(x: TensorLike, /, pad_width: Any, mode: str = "constant", *, constant_values: TensorLike = 0) -> Tensor:
    """As in NumPy: `pad_width` and `constant_values` are each one number, a (before, after) pair, or a pair per axis.

    The modes are "constant", "edge", "reflect", "symmetric" and "wrap".
    """
    node = as_node(x)
    widths = _counts("pad", "pad_width", pad_width, (node.ndim, 2), node.shape).tolist()
    checked_shape("pad", [length + sum(pair) for length, pair in zip(node.shape, widths, strict=True)])
    if mode == "constant":
        return record(_padded_with(node, widths, as_node(constant_values, node.dtype)))
    if mode not in _COPYING_MODES:
        raise ValueError(f"pad: mode {mode!r} is not one of {('constant', *_COPYING_MODES)}")
    padded = node
    for axis, (length, pair) in enumerate(zip(node.shape, widths, strict=True)):
        if any(pair):
            if length == 0:
                raise ValueError(f"pad: axis {axis} of shape {node.shape} has no elements to copy in mode {mode!r}")
            padded = _gathered(padded, _copied_from(mode, length, *pair), axis)
    return record(padded)


def _gathered(x: Node, positions: Node, axis: int) -> Node:
    order = (axis, *(other for other in range(x.ndim) if other != axis))
    return p.permute(p.gather(p.permute(x, axes=order), positions), axes=p.inverse_order(order))


def _copied_from(mode: str, length: int, before: int, after: int) -> Node:
    """For each place on the padded axis, the position that it copies."""
    places = p.subtract(p.iota(shape=(before + length + after,)), before)
    if mode == "edge" or length == 1:
        return p.minimum(p.maximum(places, 0), length - 1)
    period = {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[mode]
    places = p.remainder(places, period)
    return places if mode == "wrap" else p.minimum(places, p.subtract(period - (mode == "symmetric"), places))


def _padded_with(x: Node, widths: list[list[int]], values: Node) -> Node:
    if values.ndim > 2 or any(n not in (1, m) for n, m in zip(values.shape[::-1], (2, x.ndim), strict=False)):
        raise ValueError(f"pad: constant_values of shape {values.shape} does not fit shape {x.shape}")
    table = p.broadcast_to(values, (x.ndim, 2))
    for axis, side in itertools.product(range(x.ndim), range(2)):
        if width := widths[axis][side]:
            value = (
                p.slice_(table, p.offset(axis), p.offset(side), shape=(1, 1), steps=(1, 1)) if values.ndim else values
            )
            border = p.broadcast_to(p.reshape_to(value, ()), with_length(x.shape, axis, width))
            x = joined([x, border] if side else [border, x], axis)
    return x
