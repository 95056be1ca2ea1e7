"""Moves the pixels of each patch of an image into channels, and back."""

import math

from .._array.axes import checked_integer
from .._array.manipulation import moveaxis
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import Lengths, Node
from ..compiler.ir.dtypes import kind_of
from ..compiler.transforms.autodiff import transposed
from ._layer import FunctionLayer
from ._operands import as_tensor
from ._spatial import Size, images, per_axis


def _factor(name: str, input: TensorLike, factor: int, needs: str) -> tuple[Tensor, int]:
    x, n = as_tensor(input), checked_integer(name, "the factor", factor, least=1)
    if x.ndim < 3 or (x.shape[-3] % (n * n) if needs == "channels" else x.shape[-2] % n or x.shape[-1] % n):
        raise ValueError(f"{name}: needs shape (..., C, H, W) whose {needs} a factor of {n} divides, not {x.shape}")
    return x, n


def pixel_shuffle(input: TensorLike, upscale_factor: int) -> Tensor:
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    x, n = _factor("pixel_shuffle", input, upscale_factor, "channels")
    *batch, channels, height, width = x.shape
    spread = moveaxis(x.view(*batch, channels // (n * n), n, n, height, width), (-4, -3), (-3, -1))
    return spread.view(*batch, channels // (n * n), height * n, width * n)


def pixel_unshuffle(input: TensorLike, downscale_factor: int) -> Tensor:
    """The reverse of `pixel_shuffle`."""
    x, n = _factor("pixel_unshuffle", input, downscale_factor, "sides")
    *batch, channels, height, width = x.shape
    packed = moveaxis(x.view(*batch, channels, height // n, n, width // n, n), (-3, -1), (-4, -3))
    return packed.view(*batch, channels * n * n, height // n, width // n)


class _Patches:
    """Where a kernel stops on an image of shape (..., C, H, W)."""

    def __init__(
        self, name: str, space: Lengths, kernel_size: Size, dilation: Size, padding: Size, stride: Size
    ) -> None:
        self.sizes, gaps = per_axis(name, "kernel_size", kernel_size, 2), per_axis(name, "dilation", dilation, 2)
        before, steps = per_axis(name, "padding", padding, 2, least=0), per_axis(name, "stride", stride, 2)
        axes = zip(space, self.sizes, gaps, before, steps, strict=True)
        self.counts = tuple((n + 2 * margin - (size - 1) * gap - 1) // step + 1 for n, size, gap, margin, step in axes)
        if any(count < 1 for count in self.counts):
            raise ValueError(f"{name}: a kernel of size {self.sizes} does not fit an image of size {space}")
        self.layout = {"steps": steps, "dilations": gaps, "before": before, "lengths": self.counts}

    def of(self, x: Node) -> Node:
        cut, first = p.sliding(x, self.sizes, **self.layout), x.ndim - 2
        columns = p.permute(cut, axes=(*range(first), first + 1, first + 3, first, first + 2))
        return p.reshape_to(columns, (*x.shape[:-3], x.shape[-3] * math.prod(self.sizes), math.prod(self.counts)))


def unfold(input: TensorLike, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1) -> Tensor:
    """im2col: from (N, C, H, W) to (N, C * the kernel's area, patches)."""
    x = as_node(images("unfold", input, 2))
    return record(_Patches("unfold", x.shape[-2:], kernel_size, dilation, padding, stride).of(x))


def fold(
    input: TensorLike, output_size: Size, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
) -> Tensor:
    """The transpose of `unfold`: it puts each patch in its place, and adds where they overlap."""
    x, space = as_node(input), per_axis("fold", "output_size", output_size, 2)
    patches = _Patches("fold", space, kernel_size, dilation, padding, stride)
    area, count = math.prod(patches.sizes), math.prod(patches.counts)
    if x.ndim not in (2, 3) or x.shape[-2] % area or x.shape[-1] != count or kind_of(x.dtype) != "f":
        raise ValueError(f"fold: needs floats of shape (N, C * {area}, {count}), not {x.dtype} of shape {x.shape}")
    return record(transposed(patches.of, (*x.shape[:-2], x.shape[-2] // area, *space), x))


class PixelShuffle(FunctionLayer):
    """`pixel_shuffle` as a layer."""

    _function = staticmethod(pixel_shuffle)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)


class PixelUnshuffle(FunctionLayer):
    """`pixel_unshuffle` as a layer."""

    _function = staticmethod(pixel_unshuffle)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)


class Unfold(FunctionLayer):
    """`unfold` as a layer."""

    _function = staticmethod(unfold)

    def __init__(self, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(FunctionLayer):
    """`fold` as a layer."""

    _function = staticmethod(fold)

    def __init__(
        self, output_size: Size, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
    ) -> None:
        super().__init__(
            output_size=output_size, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
        )
