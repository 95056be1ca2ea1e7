"""Max, average and adaptive pooling: each is a way to cut windows, and a reduction of them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .._array.dtypes import at_least_float32
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, record
from .._tracing.composites import marked
from .._tracing.modes import modes
from ..compiler import primitives as p
from ..compiler.ir import Lengths, Node, divides, known_factor
from ..compiler.ir.dtypes import INT32, INT64, extremes, kind_of
from ..compiler.primitives.indexing import picked_along
from ..compiler.primitives.windows import along, every
from ._layer import settings
from ._module import Module
from ._spatial import Size, images, named, per_axis

# (x, what stands for the places outside it) -> [..., rows, row in the window, columns, column in the window]
Cut = Callable[[Node, Any], Node]
Bounds = tuple[Node, Node]  # where the windows along one axis start and stop
OutputSize = int | Sequence[int | None] | None
_MUCH_OVERLAP = 9  # windows that each element is in


def _operand(name: str, x: TensorLike, rank: int) -> Node:
    node = as_node(images(name, x, rank))
    if 0 in node.shape[-rank:]:
        raise ValueError(f"{name}: an input of shape {node.shape} has nothing to pool")
    return node


def window_layout(
    name: str, space: Lengths, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size, ceil_mode: bool
) -> tuple[Lengths, dict[str, Lengths]]:
    """The arguments of `p.sliding`."""
    rank = len(space)
    sizes, dilations = per_axis(name, "kernel_size", kernel_size, rank), per_axis(name, "dilation", dilation, rank)
    steps = sizes if stride is None or stride == () else per_axis(name, "stride", stride, rank)
    before, lengths = per_axis(name, "padding", padding, rank, least=0), []
    for length, size, step, gap, margin in zip(space, sizes, steps, dilations, before, strict=True):
        if 2 * margin > size:
            raise ValueError(f"{name}: padding {before} must be at most half of kernel_size {sizes}")
        count = (length + 2 * margin - (size - 1) * gap - 1 + (step - 1) * ceil_mode) // step + 1
        lengths.append(count - (ceil_mode and (count - 1) * step >= length + margin))  # none starts in the padding
    if any(n < 1 for n in lengths):
        raise ValueError(f"{name}: a window of size {sizes} does not fit an input of size {space}")
    return sizes, {"steps": steps, "dilations": dilations, "before": before, "lengths": tuple(lengths)}


def _adaptive_counts(name: str, space: Lengths, output_size: OutputSize) -> Lengths:
    asked = output_size if isinstance(output_size, Sequence) else [output_size] * len(space)
    if len(asked) != len(space):
        return per_axis(name, "output_size", asked, len(space))  # type: ignore[arg-type]
    pairs = zip(space, asked, strict=True)
    return tuple(length if count is None else per_axis(name, "output_size", count, 1)[0] for length, count in pairs)


def _adaptive_bounds(length: int, count: int) -> Bounds:
    edges = p.multiply(p.iota(shape=(count,)), length)
    return p.floor_divide(edges, count), p.floor_divide(p.add(edges, length + count - 1), count)


def _cut_between(counts: Lengths, x: Node, fill: Any) -> Node:
    for axis, count in reversed(list(enumerate(counts, x.ndim - len(counts)))):
        if divides(count, length := x.shape[axis]):
            x = p.reshape_to(x, along(x.shape, axis, count, length // count))
            continue
        # The shorter windows are made up with one element past the end.
        shape = count, (length + 2 * count - 1 - math.gcd(count, known_factor(length))) // count
        starts, stops = (p.broadcast_to(p.reshape_to(x, (count, 1)), shape) for x in _adaptive_bounds(length, count))
        picks = p.add(starts, p.broadcast_to(p.iota(shape=shape[1:]), shape))
        order = (axis, *(other for other in range(x.ndim) if other != axis))
        longer = p.permute(p.framed(x, axis, [0], [length + 1], fill), axes=order)
        picked = p.gather(longer, p.where(p.less(picks, stops), picks, length))
        x = p.permute(picked, axes=(*range(2, axis + 2), 0, 1, *range(axis + 2, picked.ndim)))
    return x


def _within_windows(cut: Node, rank: int) -> tuple[tuple[int, ...], Lengths]:
    """The axes to reduce, and the shape that is left."""
    axes = tuple(range(cut.ndim - 2 * rank + 1, cut.ndim, 2))
    return axes, tuple(length for axis, length in enumerate(cut.shape) if axis not in axes)


def _largest(x: Node, rank: int, cut: Cut, return_indices: bool) -> Any:
    """As in PyTorch, all of a window's gradient goes to the first of its largest elements."""
    space = x.shape[-rank:]
    windows = cut(x, extremes(x.dtype)[0])
    axes, shape = _within_windows(windows, rank)
    values = p.stop_gradient(windows)
    largest = p.reduce_max(values, axes=axes)

    outside = math.prod(space)
    positions = p.convert(p.reshape_to(p.iota(shape=(outside,)), space), INT32 if outside < 2**31 else INT64)
    positions = p.broadcast_to(cut(positions, outside), windows.shape)
    ties = p.bitwise_or(p.equal(values, p.broadcast_to(largest, windows.shape)), p.not_equal(values, values))
    first = p.reduce_min(p.where(ties, positions, outside), axes=axes)
    chosen = p.where(p.equal(positions, p.broadcast_to(first, windows.shape)), windows, 0)
    pooled = record(p.reshape_to(p.overwrite(largest, p.reduce_sum(chosen, axes=axes)), shape))
    return (pooled, record(p.convert(p.reshape_to(first, shape), INT64))) if return_indices else pooled


def _mean(name: str, x: Node, rank: int, cut: Cut, widths: Sequence[Node | int]) -> Tensor:
    """A window's divisor is the product of its `widths`: for each axis, one for all the windows or one for each."""
    if kind_of(x.dtype) != "f":
        raise TypeError(f"{name}: needs a floating-point input, not {x.dtype}")
    windows = cut(p.convert(x, at_least_float32(x.dtype)), 0)
    axes, shape = _within_windows(windows, rank)
    total = p.reshape_to(p.reduce_sum(windows, axes=axes), shape)
    area = p.full((), math.prod(width for width in widths if not isinstance(width, Node)), total.dtype)
    for n, width in enumerate(widths):
        if isinstance(width, Node):
            spread = p.reshape_to(p.convert(width, total.dtype), (width.size, *[1] * (rank - 1 - n)))
            area = p.multiply(*(p.broadcast_to(factor, shape[-rank:]) for factor in (area, spread)))
    return record(p.convert(p.divide(total, p.broadcast_to(area, shape)), x.dtype))


def overlaps_much(sizes: Lengths, layout: dict[str, Lengths]) -> bool:
    return math.prod(sizes) > _MUCH_OVERLAP * math.prod(layout["steps"])


def _axis_by_axis(x: Node, sizes: Lengths, layout: dict[str, Lengths], fill: Any, reduce: Callable[..., Node]) -> Node:
    """Pooling is separable: rows first, and then columns, take the sum of a window's sides, and not their product."""
    for n, axis in reversed(list(enumerate(range(x.ndim - len(sizes), x.ndim)))):
        size, (step, gap, before, count) = (
            sizes[n],
            (layout[key][n] for key in ("steps", "dilations", "before", "lengths")),
        )
        span = (size - 1) * gap + 1
        x = p.framed(x, axis, [before], [(count - 1) * step + span], fill)
        windows = every(p.windows(x, axis=axis, size=span, step=step), axis + 1, gap)
        x = p.reshape_to(reduce(x, windows, axis, (step, gap)), along(x.shape, axis, count))
    return x


def _picked_largest(x: Node, windows: Node, axis: int, strides: tuple[int, int]) -> Node:
    """Its gradient is one addition for each window, however large that is."""
    values, (count, size) = p.stop_gradient(windows), windows.shape[axis : axis + 2]
    largest = p.reduce_max(values, axes=(axis + 1,))

    def numbers(length: int, at: int, like: Node) -> Node:
        column = p.reshape(p.convert(p.iota(shape=(length,)), INT32), shape=(length, *[1] * (like.ndim - at - 1)))
        return p.broadcast_to(column, like.shape)

    ties = p.bitwise_or(p.equal(values, p.broadcast_to(largest, values.shape)), p.not_equal(values, values))
    first = p.convert(p.reduce_min(p.where(ties, numbers(size, axis + 1, values), size), axes=(axis + 1,)), INT64)
    picks = p.add(p.multiply(p.convert(numbers(count, axis, first), INT64), strides[0]), p.multiply(first, strides[1]))
    shape = along(x.shape, axis, count)
    return p.overwrite(p.reshape_to(largest, shape), picked_along(x, p.reshape_to(picks, shape), axis))


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    def pool(
        input: TensorLike,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window. The stride is the window's size by default."""
        node = _operand(name, input, rank)
        sizes, layout = window_layout(name, node.shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
        if not return_indices and overlaps_much(sizes, layout):
            return record(_axis_by_axis(node, sizes, layout, extremes(node.dtype)[0], _picked_largest))
        pooled = _largest(node, rank, lambda x, fill: p.sliding(x, sizes, **layout, fill=fill), return_indices)
        if return_indices or ceil_mode or node.ndim != rank + 2 or not modes.marks_composites:
            return pooled
        window = {"strides": layout["steps"], "dilations": layout["dilations"], "pads": layout["before"] * 2}
        return marked(pooled, "MaxPool", record(node), kernel_shape=sizes, **window)

    return named(name, pool)


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    def pool(
        input: TensorLike,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window. The stride is the window's size by default."""
        node = _operand(name, input, rank)
        sizes, layout = window_layout(name, node.shape[-rank:], kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override == 0:
            raise ValueError(f"{name}: divisor_override must not be 0")
        widths: list[Node | int] = [divisor_override] if divisor_override else list(sizes)
        for n, length in enumerate(() if divisor_override else node.shape[-rank:]):
            count, step, before = (layout[key][n] for key in ("lengths", "steps", "before"))
            if ceil_mode or (before and not count_include_pad):  # else every window is whole
                starts, counted = (
                    p.subtract(p.multiply(p.iota(shape=(count,)), step), before),
                    before * count_include_pad,
                )
                widths[n] = p.subtract(
                    p.minimum(p.add(starts, sizes[n]), length + counted), p.maximum(starts, -counted)
                )

        def cut(x: Node, fill: Any) -> Node:
            if not overlaps_much(sizes, layout):
                return p.sliding(x, sizes, **layout, fill=fill)
            sums = _axis_by_axis(
                x, sizes, layout, fill, lambda _, windows, axis, __: p.reduce_sum(windows, axes=(axis + 1,))
            )
            return p.reshape(
                sums, shape=(*sums.shape[:-rank], *(n for length in sums.shape[-rank:] for n in (length, 1)))
            )

        return _mean(name, node, rank, cut, widths)

    return named(name, pool)


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{rank}d"

    def pool(input: TensorLike, output_size: OutputSize, return_indices: bool = False) -> Any:
        """The largest element of each of `output_size` windows that cover the input. None keeps an axis as it is."""
        node = _operand(name, input, rank)
        counts = _adaptive_counts(name, node.shape[-rank:], output_size)
        return _largest(node, rank, functools.partial(_cut_between, counts), return_indices)

    return named(name, pool)


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"adaptive_avg_pool{rank}d"

    def pool(input: TensorLike, output_size: OutputSize) -> Tensor:
        """The mean of each of `output_size` windows that cover the input. None keeps an axis as it is."""
        node = _operand(name, input, rank)
        counts = _adaptive_counts(name, space := node.shape[-rank:], output_size)
        widths = [
            length // count if divides(count, length) else p.subtract(*_adaptive_bounds(length, count)[::-1])
            for length, count in zip(space, counts, strict=True)
        ]
        return _mean(name, node, rank, functools.partial(_cut_between, counts), widths)

    return named(name, pool)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))


class _MaxPool(Module):
    _function: Callable[..., Any]

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.return_indices, self.ceil_mode = padding, dilation, return_indices, ceil_mode

    def forward(self, input: TensorLike) -> Any:
        """The largest element of each window of `input`, and with `return_indices` its position."""
        return type(self)._function(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class _AvgPool(Module):
    _function: Callable[..., Any]

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: TensorLike) -> Any:
        """The mean of each window of `input`."""
        divisor = self.count_include_pad, self.divisor_override
        return type(self)._function(input, self.kernel_size, self.stride, self.padding, self.ceil_mode, *divisor)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class _AdaptiveAvgPool(Module):
    _function: Callable[..., Any]

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def forward(self, input: TensorLike) -> Any:
        """The mean of each of `output_size` windows that cover `input`."""
        return type(self)._function(input, self.output_size)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class _AdaptiveMaxPool(_AdaptiveAvgPool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: TensorLike) -> Any:
        """The largest element of each of `output_size` windows that cover `input`."""
        return type(self)._function(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool):
    """`max_pool1d` as a layer."""

    _function = max_pool1d


class MaxPool2d(_MaxPool):
    """`max_pool2d` as a layer."""

    _function = max_pool2d


class MaxPool3d(_MaxPool):
    """`max_pool3d` as a layer."""

    _function = max_pool3d


class AvgPool1d(_AvgPool):
    """`avg_pool1d` as a layer."""

    _function = avg_pool1d


class AvgPool2d(_AvgPool):
    """`avg_pool2d` as a layer."""

    _function = avg_pool2d


class AvgPool3d(_AvgPool):
    """`avg_pool3d` as a layer."""

    _function = avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`adaptive_max_pool1d` as a layer."""

    _function = adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`adaptive_max_pool2d` as a layer."""

    _function = adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`adaptive_max_pool3d` as a layer."""

    _function = adaptive_max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`adaptive_avg_pool1d` as a layer."""

    _function = adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`adaptive_avg_pool2d` as a layer."""

    _function = adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`adaptive_avg_pool3d` as a layer."""

    _function = adaptive_avg_pool3d
