"""Convolutions in PyTorch's layout: [examples, channels, ...] by [outputs, channels, ...]."""

from collections.abc import Sequence

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import BOOL, Lengths, Node
from .axes import checked_integer
from .mixed_precision import autocasted
from .operands import TensorLike, promoted

Padding = Sequence[tuple[int, int]]  # before and after, on each axis


def _grouped(name: str, x: TensorLike, w: TensorLike, groups: int, is_transposed: bool) -> tuple[Node, Node]:
    """Both with the groups as a first axis."""
    images, kernel = autocasted(promoted([x, w]))
    if images.dtype == BOOL:
        raise TypeError(f"{name}: needs numbers, not bool")
    examples, channels, *space = images.shape
    groups = checked_integer(name, "groups", groups, least=1)
    if kernel.shape[0] % groups or 0 in kernel.shape[2:]:
        raise ValueError(f"{name}: a weight of shape {kernel.shape} is empty, or does not split into {groups} groups")
    expected = kernel.shape[0] if is_transposed else kernel.shape[1] * groups
    if channels != expected:
        raise ValueError(
            f"{name}: a weight of shape {kernel.shape} with groups={groups} needs {expected} input channels, but the "
            f"input of shape {images.shape} has {channels}"
            + ". Channels come second: use x.permute(0, 3, 1, 2)"
            * (name == "conv2d" and images.shape[-1] == expected)
        )
    return (
        _first_two_swapped(p.reshape_to(images, (examples, groups, channels // groups, *space))),
        p.reshape_to(kernel, (groups, kernel.shape[0] // groups, *kernel.shape[1:])),
    )


def _first_two_swapped(x: Node) -> Node:
    return p.permute(x, axes=(1, 0, *range(2, x.ndim)))


def _ungrouped(x: Node) -> Tensor:
    groups, examples, channels, *space = x.shape
    return record(p.reshape_to(_first_two_swapped(x), (examples, groups * channels, *space)))


def _overhangs(kernel: Node, dilations: Lengths, padding: Padding) -> list[int]:
    """By how much a step of 1 shortens each axis."""
    return [(size - 1) * d - sum(pair) for size, d, pair in zip(kernel.shape[3:], dilations, padding, strict=True)]


def convolve(
    name: str, x: TensorLike, w: TensorLike, steps: Lengths, padding: Padding, dilations: Lengths, groups: int = 1
) -> Tensor:
    images, kernel = _grouped(name, x, w, groups, is_transposed=False)
    overhangs = _overhangs(kernel, dilations, padding)
    lengths = tuple(
        (n - lost - 1) // step + 1 for n, lost, step in zip(images.shape[3:], overhangs, steps, strict=True)
    )
    if any(n < 1 for n in lengths):
        raise ValueError(
            f"{name}: a kernel of size {kernel.shape[3:]} with dilation {dilations} does not fit an input of size "
            f"{images.shape[3:]} with padding {tuple(padding)}"
        )
    before = tuple(pair[0] for pair in padding)
    return _ungrouped(p.conv(images, kernel, steps=steps, dilations=dilations, before=before, lengths=lengths))


def convolve_transposed(
    name: str, x: TensorLike, w: TensorLike, steps: Lengths, padding: Padding, dilations: Lengths, groups: int
) -> Tensor:
    """The gradient of `convolve` with respect to its input."""
    images, kernel = _grouped(name, x, w, groups, is_transposed=True)
    overhangs = _overhangs(kernel, dilations, padding)
    lengths = tuple((n - 1) * step + lost + 1 for n, lost, step in zip(images.shape[3:], overhangs, steps, strict=True))
    if any(n < 1 for n in (*lengths, *images.shape[3:])):
        raise ValueError(f"{name}: an input of size {images.shape[3:]} gives an output of size {lengths}")
    before = tuple(pair[0] for pair in padding)
    return _ungrouped(
        p.transposed_conv(images, kernel, steps=steps, dilations=dilations, before=before, lengths=lengths)
    )
