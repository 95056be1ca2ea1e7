"""Convolutions and their transposes, over one, two or three axes."""

import math
from collections.abc import Callable
from typing import Any

from .._array.axes import checked_integer
from .._array.convolution import Padding, convolve, convolve_transposed
from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.operands import TensorLike
from .._tracing import Tensor
from ..compiler.ir import Lengths
from ._layer import init_by_fan_in, listed, new_parameter, settings
from ._module import Module
from ._operands import as_tensor, biased, require_choice, shaped, warn_if_widening
from ._shapes import pad
from ._spatial import Size, images, named, per_axis


def _padding(name: str, padding: Size | str, sizes: Lengths, steps: Lengths, dilations: Lengths) -> Padding:
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(name, "padding", padding, len(sizes), least=0)]
    require_choice(name, "padding", padding, ("valid", "same"))
    if padding == "same" and max(steps) > 1:
        raise ValueError(f"{name}: padding='same' needs a stride of 1, not {steps}")
    totals = ((size - 1) * dilation * (padding == "same") for size, dilation in zip(sizes, dilations, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def _layer(name: str, rank: int, input: TensorLike, weight: TensorLike, bias: TensorLike, core: Any) -> Tensor:
    """`core(batch, kernel)`, with the checks before it and the bias after it."""
    x, kernel = images(name, input, rank), as_tensor(weight)
    if kernel.ndim != rank + 2:
        raise ValueError(f"{name}: needs a weight with {rank + 2} axes, not one of shape {kernel.shape}")
    warn_if_widening(name, x, kernel)
    result: Tensor = core(x if x.ndim == kernel.ndim else x.unsqueeze(0), kernel)
    if bias is not None:
        result = biased(result, shaped(name, "the bias", bias, result.shape[1:2]).reshape(-1, *[1] * rank))
    return result if x.ndim == kernel.ndim else result.squeeze(0)


def _conv(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    def conv(
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike = None,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide a weight of shape (outputs, channels / groups, ...) over an input of shape (N, channels, ...)."""
        steps, dilations = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)

        def core(x: Tensor, kernel: Tensor) -> Tensor:
            margins = _padding(name, padding, kernel.shape[2:], steps, dilations)
            return convolve(name, x, kernel, steps, margins, dilations, groups)

        return _layer(name, rank, input, weight, bias, core)

    return named(name, conv)


def _conv_transpose(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    def conv_transpose(
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike = None,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        dilation: Size = 1,
    ) -> Tensor:
        """The gradient of a convolution with respect to its input. The weight is (channels, outputs / groups, ...)."""
        steps, dilations = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
        extra = per_axis(name, "output_padding", output_padding, rank, least=0)
        if any(n >= max(pair) for n, *pair in zip(extra, steps, dilations, strict=True)):
            raise ValueError(f"{name}: output_padding {extra} must be less than stride {steps} or dilation {dilations}")
        margins = [(n, n - more) for n, more in zip(per_axis(name, "padding", padding, rank, 0), extra, strict=True)]

        def core(x: Tensor, kernel: Tensor) -> Tensor:
            return convolve_transposed(name, x, kernel, steps, margins, dilations, groups)

        return _layer(name, rank, input, weight, bias, core)

    return named(name, conv_transpose)


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))


class _Conv(Module):
    _function: Callable[..., Tensor]
    _rank: int
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        name, rank = type(self).__name__, self._rank
        if in_channels % checked_integer(name, "groups", groups, least=1) or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not split into {groups} groups")
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        require_choice(name, "padding_mode", padding_mode, modes)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, rank)
        self.stride, self.dilation = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
        self.padding = padding if isinstance(padding, str) else per_axis(name, "padding", padding, rank, least=0)
        self.padding_mode, self.output_padding = padding_mode, (0,) * rank
        self._margins()

        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.bias = new_parameter(out_channels, device, dtype) if bias else None
        self.reset_parameters()

    def _margins(self) -> Padding:
        return _padding(type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation)

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew, uniformly within `1 / sqrt(fan_in)` of 0."""
        init_by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def forward(self, input: TensorLike) -> Tensor:
        """Convolve an `input` of shape (N, in_channels, ...), or that without N."""
        padding: Size | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, [n for pair in self._margins()[::-1] for n in pair], self.padding_mode), 0
        return type(self)._function(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        none, ones = (0,) * self._rank, (1,) * self._rank
        sizes = settings(self, "kernel_size", "stride", padding=none, dilation=ones, output_padding=none, groups=1)
        others = "bias=False" * (self.bias is None), settings(self, padding_mode="zeros")
        return listed(self.in_channels, self.out_channels, sizes, *others).replace("'", "")


class _ConvTranspose(_Conv):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_axis(type(self).__name__, "output_padding", output_padding, self._rank, least=0)

    def forward(self, input: TensorLike, output_size: Lengths | None = None) -> Tensor:
        """Spread out an `input` of shape (N, in_channels, ...).

        Several input sizes convolve to one. `output_size` chooses among them, in place of `output_padding`.
        """
        extra = self.output_padding if output_size is None else self._padding_for(as_tensor(input).shape, output_size)
        layout = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *layout)

    def _padding_for(self, shape: Lengths, output_size: Lengths) -> Lengths:
        axes = zip(shape[-self._rank :], self.stride, self._margins(), self.kernel_size, self.dilation, strict=True)
        least = tuple((n - 1) * step - sum(pair) + (size - 1) * gap + 1 for n, step, pair, size, gap in axes)
        extra = tuple(asked - n for asked, n in zip(output_size[-self._rank :], least, strict=True))
        if not all(0 <= n < step for n, step in zip(extra, self.stride, strict=True)):
            raise ValueError(
                f"{type(self).__name__}: output_size {tuple(output_size)} must be at least {least}, and exceed that by "
                f"less than the stride {self.stride}"
            )
        return extra


class Conv1d(_Conv):
    """`conv1d` with a weight and a bias of its own."""

    _function, _rank = conv1d, 1


class Conv2d(_Conv):
    """`conv2d` with a weight and a bias of its own."""

    _function, _rank = conv2d, 2


class Conv3d(_Conv):
    """`conv3d` with a weight and a bias of its own."""

    _function, _rank = conv3d, 3


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d` with a weight and a bias of its own."""

    _function, _rank = conv_transpose1d, 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` with a weight and a bias of its own."""

    _function, _rank = conv_transpose2d, 2


class ConvTranspose3d(_ConvTranspose):
    """`conv_transpose3d` with a weight and a bias of its own."""

    _function, _rank = conv_transpose3d, 3
