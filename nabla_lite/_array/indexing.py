"""NumPy's indexing with integers, slices, None, ..., integer arrays and masks, for reading and for assignment.

An index is applied in three steps: a slice, a reshape that adds and drops axes, and a gather if it has arrays.
"""

import itertools
from typing import Any, Literal

import numpy as np

from .._tracing import Tensor, here, lazy, read, record, users_line
from .._tracing.modes import modes
from .._tracing.placement import ANYWHERE, CPU
from .._tracing.sizes import integer
from .._tracing.turns import updates_in_place
from .._tracing.updates import take_view, update
from ..compiler import primitives as p
from ..compiler.ir import BOOL, INT64, UINT64, Lengths, Node, is_symbolic, stamp, typical
from ..compiler.ir.dtypes import kind_of
from ..compiler.primitives.indexing import picked_along
from .axes import Span, checked_axis, checked_shape, span_of
from .masks import true_coordinates
from .operands import TensorLike, as_node, broadcast_together, from_array, number, stretched

Accumulate = bool | Literal["max"]  # as a scatter's: whether an update is added, or kept if it is the larger


def _combined(old: Node, new: Node, accumulate: Accumulate) -> Node:
    return (p.maximum if accumulate == "max" else p.add)(old, new) if accumulate else new


def _is_integer(item: object) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _is_colon(item: object) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _is_basic(item: object) -> bool:
    return item is None or item is ... or isinstance(item, slice) or _is_integer(item)


def _as_array(item: Any) -> Node:
    if not isinstance(item, Tensor | np.ndarray | np.bool | list | tuple | range | bool):
        raise IndexError(f"an index must be integers, slices, None, ..., integer arrays or masks, not {item!r}")
    node = as_node(item)
    # As in PyTorch, an index on the CPU suits a tensor on any device.
    return lazy.alias(p.to, node, devices=ANYWHERE, source=CPU) if node.devices == CPU else node


def _axes_used(item: Any) -> int:
    if isinstance(item, Node) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and item is not ...)


def _mask_indices(mask: Node, covered: Lengths) -> list[Node]:
    if mask.shape != covered:
        raise IndexError(f"a mask of shape {mask.shape} does not match axes of shape {covered}")
    return true_coordinates("indexing with a mask", mask)


def checked_indices(indices: Node, axis: int, length: int, wraps: bool = True) -> Node:
    """Indices from 0 to `length`. Computed ones are checked now, and others when the program runs."""
    if kind_of(indices.dtype) in "fc" and indices.size:
        raise IndexError(f"indices must be integers, not {indices.dtype} (shape {indices.shape})")
    if indices.size == 0:
        return p.full(indices.shape, 0, INT64)
    if length == 0:
        raise IndexError(f"axis {axis} has size 0, so no index of shape {indices.shape} is in bounds")
    if indices.value is not None and not is_symbolic(length):
        held = indices.value.peek(indices.type)
        return from_array(
            p.check_index.numpy(held if held.dtype == UINT64 else held.astype(INT64), axis, length, wraps).astype(INT64)
        )
    if indices.dtype == UINT64:
        indices = p.minimum(indices, 2**63 - 1)
    checked = stamp(p.check_index(p.convert(indices, INT64), axis=axis, length=length, wraps=wraps), users_line())
    if modes.trace is not None:
        modes.trace.effects.append(checked)
    return checked


class _Key:
    """An index, resolved against a shape."""

    def __init__(self, key: Any, shape: Lengths) -> None:
        items = self._one_for_each_axis(key, shape)
        has_arrays = not all(map(_is_basic, items))
        spans: list[Span] = []
        view: list[int] = []  # the shape after the basic part
        arrays: dict[int, Node] = {}  # by axis of `view`
        array_positions = []
        for position, item in enumerate(items):
            if item is None or item is ...:
                view += [1] * (item is None)
                continue
            axis = len(spans)
            if isinstance(item, slice):
                spans.append(span_of(item, shape[axis]))
                view.append(spans[-1].length)
                continue
            array_positions += [position] * has_arrays
            if _is_integer(item):
                if not -shape[axis] <= item < shape[axis]:
                    raise p.index_error(item, axis, shape[axis])
                spans.append(Span(integer(item) + (shape[axis] if item < 0 else 0), 1))
                continue
            covered = shape[axis : axis + _axes_used(item)]
            found = _mask_indices(item, covered) if item.dtype == BOOL else [checked_indices(item, axis, shape[axis])]
            arrays.update(enumerate(found, start=len(view)))
            spans += (Span(0, length) for length in covered)
            view += covered or [1]  # a lone True or False adds an axis

        self.whole, self.view = shape, checked_shape("index", view)
        self.part = tuple(span.length for span in spans)
        self.steps = tuple(span.step if span.length > 1 else 1 for span in spans)
        self.is_whole = self.part == shape and all(step == 1 for step in self.steps)
        whole = itertools.takewhile(lambda item: item is ... or _is_colon(item), reversed(items))
        self.picked_axes = len(shape) - sum(item is not ... for item in whole)  # those before the last colons
        # Only a start that could be otherwise is a run-time number.
        self.starts = [
            number(span.start, INT64)
            if 0 < typical(span.length) < typical(length)
            else p.offset(span.start if span.length else 0)
            for span, length in zip(spans, shape, strict=True)
        ]
        self.indices = broadcast_together("index", list(arrays.values())) if arrays else []
        self.arrays_first = (*arrays, *(axis for axis in range(len(view)) if axis not in arrays))

        # NumPy puts the arrays' axes where the arrays stood if those are adjacent, and else first.
        adjacent = bool(arrays) and array_positions[-1] - array_positions[0] + 1 == len(array_positions)
        before = sum(item is not ... for item in items[: array_positions[0]]) if adjacent else 0
        rank = self.indices[0].ndim if arrays else 0
        self.placed = (*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(view) - len(arrays)))

    @staticmethod
    def _one_for_each_axis(key: Any, shape: Lengths) -> list[Any]:
        """An ellipsis stays beside the slices that it stands for, because even an empty one separates arrays."""
        items = [item if _is_basic(item) else _as_array(item) for item in (key if isinstance(key, tuple) else [key])]
        ellipses = [position for position, item in enumerate(items) if item is ...]
        used = sum(map(_axes_used, items))
        if len(ellipses) > 1:
            raise IndexError("an index can have only one ellipsis")
        if used > len(shape):
            raise IndexError(f"{used} indices are too many for shape {shape}")
        at = ellipses[0] if ellipses else len(items)
        return [*items[:at], *[slice(None)] * (len(shape) - used), *items[at:]]

    def _basic(self, x: Node) -> Node:
        return p.reshape_to(
            x if self.is_whole else p.slice_(x, *self.starts, shape=self.part, steps=self.steps), self.view
        )

    def get(self, x: Node) -> Node:
        if not self.indices:
            return self._basic(x)
        return _permuted(p.gather(_permuted(self._basic(x), self.arrays_first), *self.indices), self.placed)

    def set(self, x: Node, value: Node, accumulate: Accumulate = False) -> Node:
        shape = self.get(x).shape
        while value.ndim > len(shape) and value.shape[0] == 1:
            value = p.reshape(value, shape=value.shape[1:])
        value = stretched("assignment", p.convert(value, x.dtype), shape)
        if self.indices:
            return self._scattered(x, value, accumulate)
        value = p.reshape_to(_combined(self._basic(x), value, accumulate), self.part)
        return (
            lazy.moved(value, x.devices) if self.is_whole else p.update_slice(x, value, *self.starts, steps=self.steps)
        )

    def _scattered(self, x: Node, value: Node, accumulate: Accumulate) -> Node:
        """One scatter into `x` itself, so that it can happen in place. Indexing a grid gives its coordinates."""
        if not value.size:
            return x
        if self.picked_axes == 0:  # only a lone True indexes no axis
            return p.reshape_to(_combined(p.reshape_to(x, value.shape), value, accumulate), x.shape)
        rest = x.ndim - self.picked_axes
        picks = value.shape[: value.ndim - rest]
        coordinates = []
        for axis, length in enumerate(x.shape[: self.picked_axes]):
            grid = p.broadcast_to(
                p.reshape_to(p.iota(shape=(length,)), (length,) + (1,) * (x.ndim - axis - 1)), x.shape
            )
            coordinates.append(p.reshape_to(p.framed(self.get(grid), len(picks), [0] * rest, [1] * rest), picks))
        return p.scatter(x, value, *coordinates, accumulate=accumulate)


def _permuted(x: Node, axes: tuple[int, ...]) -> Node:
    return x if axes == tuple(range(x.ndim)) else p.permute(x, axes=axes)


def getitem(x: Tensor, key: Any) -> Tensor:
    source = here(x)._node
    resolved = _Key(key, source.shape)
    if source.value is not None and source.value.is_exposed and modes.trace is None and not source.tracked:
        part = record(p.identity(resolved.get(source)))
        lazy.realize([part._node])  # cheaper than a copy of all of `x`, which may be a whole data set
    else:
        part = record(resolved.get(read(x)))
    if not resolved.indices or not resolved.indices[0].shape:  # `jit` makes a tensor of a NumPy integer
        take_view(part, x, resolved.get, resolved.set)
    return part


def assigned(x: TensorLike, key: Any, value: TensorLike, accumulate: Accumulate = False) -> Node:
    """`x` with `value` written, or accumulated, at `key`. One number under a mask needs no count, so it traces."""
    whole = as_node(x)
    new = as_node(value, whole.dtype)
    if accumulate is True and whole.dtype == BOOL:
        raise TypeError(f"add: cannot add at an index of a bool tensor (shape {whole.shape})")
    items = key if isinstance(key, tuple) else (key,)
    masks = [n for n, item in enumerate(items) if getattr(item, "dtype", None) == BOOL and item.ndim]
    others = (item for n, item in enumerate(items) if n not in masks)
    if new.size != 1 or len(masks) != 1 or not all(_is_basic(item) and not _is_integer(item) for item in others):
        return _Key(key, whole.shape).set(whole, new, accumulate)

    at, mask = masks[0], as_node(items[masks[0]])
    around = _Key((*items[:at], *[slice(None)] * mask.ndim, *items[at + 1 :]), whole.shape)
    part = around.get(whole)
    before = part.ndim - mask.ndim - len(items[at + 1 :]) if any(item is ... for item in items[:at]) else at
    if mask.shape != part.shape[before : before + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not match shape {whole.shape}")
    mask = p.broadcast_to(p.reshape_to(mask, mask.shape + (1,) * (part.ndim - before - mask.ndim)), part.shape)
    new = p.broadcast_to(p.reshape_to(new, ()), part.shape)
    return around.set(whole, p.where(mask, _combined(part, new, accumulate), part))


@updates_in_place
def setitem(x: Tensor, key: Any, value: TensorLike) -> None:
    update(x, assigned(x, key, value), by_tracked=isinstance(value, Tensor | list | tuple) and as_node(value).tracked)


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The entries at `indices` along `axis`, or of the flattened tensor."""
    node = as_node(x)
    node = p.reshape_to(node, (node.size,)) if axis is None else node
    before = [slice(None)] * checked_axis("take", axis or 0, node.shape)
    return record(_Key((*before, indices), node.shape).get(node))


def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int = -1) -> Tensor:
    """Picks along `axis` separately for each position on the other axes, where `indices` broadcasts with `x`."""
    node, picks = as_node(x), as_node(indices)
    axis = checked_axis("take_along_axis", axis, node.shape)
    clash = any(
        n != m and 1 not in (n, m) for at, (n, m) in enumerate(zip(node.shape, picks.shape, strict=False)) if at != axis
    )
    if picks.ndim != node.ndim or clash:
        raise ValueError(f"take_along_axis: indices of shape {picks.shape} do not match shape {node.shape}")
    if picks.dtype == BOOL:
        raise IndexError(f"take_along_axis: indices must be integers, not bool (shape {picks.shape})")
    return record(picked_along(node, checked_indices(picks, axis, node.shape[axis]), axis))
