"""The functions of `nb.fft`. A transform over several axes is one along each."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._tracing import Tensor, record
from .._tracing.precision import defaulted
from ..compiler import primitives as p
from ..compiler.ir import FLOAT64, Node
from ..compiler.primitives import fourier
from .axes import Axes, checked_axes, checked_axis, checked_integer, integers, no_more, one_spelling
from .complex_numbers import conj
from .creation import created
from .devices import DeviceLike
from .dtypes import DTypeLike, at_least_float32, or_default_float
from .operands import TensorLike, as_node
from .shifting import roll

_NORMS = {"backward": (0, 1), None: (0, 1), "ortho": (0.5, 0.5), "forward": (1, 0)}  # powers of 1 / n, there and back
Norm = str | None


def _scaled(x: Node, factor: float) -> Node:
    if factor == 1:
        return x
    if x.dtype.kind == "c":
        return p.from_parts(_scaled(p.real(x), factor), _scaled(p.imag(x), factor))
    return p.multiply(x, factor)


def _transformed(name: str, x: TensorLike, lengths: Any, axes: Any, norm: Norm, kind: str, inverse: bool) -> Tensor:
    """The last of the `axes` is the one that `kind` is for."""
    node = as_node(x)
    if norm not in _NORMS:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if kind == "from_real" and node.dtype.kind == "c":
        raise TypeError(f"{name}: needs a real signal, not {node.dtype} of shape {node.shape}")
    asked = None if lengths is None else integers(name, "lengths", lengths)
    axes = range(-len(node.shape if asked is None else asked), 0) if axes is None else integers(name, "axes", axes)
    chosen = [checked_axis(name, axis, node.shape) for axis in axes]
    if len(asked or chosen) != len(chosen) or (kind != "complex" and not chosen):
        raise ValueError(f"{name}: lengths {asked} do not pair up with axes {tuple(axes)} of shape {node.shape}")
    steps = []
    for turn, (axis, length) in enumerate(zip(chosen, asked or [-1] * len(chosen), strict=True), start=1):
        own = kind if turn == len(chosen) else "complex"
        whole = 2 * (node.shape[axis] - 1) if own == "to_real" and asked is None else node.shape[axis]
        steps.append((axis, own, checked_integer(name, "the length", whole if length == -1 else length, least=1)))

    node = p.convert(node, at_least_float32(node.dtype))
    node = node if kind == "from_real" else p.convert(node, node.dtype.complex)
    for axis, own, length in steps if kind == "to_real" else reversed(steps):
        node = p.framed(node, axis, [0], [length // 2 + 1 if own == "to_real" else length])
        node = fourier.fft(node, axis=axis, kind=own, samples=length, inverse=inverse)
    return record(_scaled(node, math.prod(length for *_, length in steps) ** -_NORMS[norm][inverse]))


def _along_one(name: str, kind: str, inverse: bool, doc: str) -> Callable[..., Tensor]:
    def function(
        x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", **spellings: Any
    ) -> Tensor:
        axis = one_spelling(name, axis, -1, spellings, "dim")
        no_more(name, spellings)
        lengths = None if n is None else [checked_integer(name, "n", n, least=1)]
        return _transformed(name, x, lengths, [axis], norm, kind, inverse)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""{doc}

    It runs along `axis`, and the signal has `n` samples: the input is cropped or padded with zeros to suit. `norm` says
    which direction is divided by that number: "backward", "forward", or with "ortho" each by its root.
    """
    return function


def _along_several(name: str, kind: str, inverse: bool, default: Axes = None) -> Callable[..., Tensor]:
    def function(
        x: TensorLike,
        /,
        s: Sequence[int] | None = None,
        axes: Axes = default,
        norm: Norm = "backward",
        **spellings: Any,
    ) -> Tensor:
        axes = one_spelling(name, axes, default, spellings, "dim")
        no_more(name, spellings)
        return _transformed(name, x, s, axes, norm, kind, inverse)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"`{name[:-1]}` over several axes: by default {'the last two' if default else 'all'}. `s` has their lengths."
    )
    return function


fft = _along_one("fft", "complex", False, "The spectrum of a signal.")
ifft = _along_one("ifft", "complex", True, "The signal that has this spectrum.")
rfft = _along_one(
    "rfft", "from_real", False, "The `n // 2 + 1` terms of a real signal's spectrum that the rest mirror."
)
irfft = _along_one("irfft", "to_real", True, "The inverse of `rfft`. Without `n`, the signal's length is even.")

fftn, fft2 = _along_several("fftn", "complex", False), _along_several("fft2", "complex", False, (-2, -1))
ifftn, ifft2 = _along_several("ifftn", "complex", True), _along_several("ifft2", "complex", True, (-2, -1))
rfftn, rfft2 = _along_several("rfftn", "from_real", False), _along_several("rfft2", "from_real", False, (-2, -1))
irfftn, irfft2 = _along_several("irfftn", "to_real", True), _along_several("irfft2", "to_real", True, (-2, -1))


def _other_way(norm: Norm) -> Norm:
    return {"backward": "forward", None: "forward", "forward": "backward"}.get(norm, norm)


def hfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", **spellings: Any) -> Tensor:
    """The real spectrum of a signal of which `x` is the half that the rest mirrors."""
    return irfft(conj(x), n, axis, _other_way(norm), **spellings)


def ihfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", **spellings: Any) -> Tensor:
    """The inverse of `hfft`."""
    return conj(rfft(x, n, axis, _other_way(norm), **spellings))


def _frequencies(name: str, terms: Node, n: int, d: TensorLike, dtype: DTypeLike, device: DeviceLike) -> Tensor:
    span = p.broadcast_to(p.multiply(as_node(d, FLOAT64), n), terms.shape)
    found = p.convert(p.divide(p.convert(terms, FLOAT64), span), or_default_float(dtype))
    return created(name, defaulted(found) if dtype is None else found, device, False)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """The frequency of each term of `fft`, for samples that are `d` apart."""
    n = checked_integer("fftfreq", "n", n, least=1)
    terms = p.iota(shape=(n,))
    return _frequencies(
        "fftfreq", p.where(p.less(terms, (n + 1) // 2), terms, p.subtract(terms, n)), n, d, dtype, device
    )


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """The frequency of each term of `rfft`, for `n` samples that are `d` apart."""
    n = checked_integer("rfftfreq", "n", n, least=1)
    return _frequencies("rfftfreq", p.iota(shape=(n // 2 + 1,)), n, d, dtype, device)


def _shifted(name: str, x: TensorLike, axes: Axes, direction: int, spellings: dict[str, Any]) -> Tensor:
    axes = one_spelling(name, axes, None, spellings, "dim")
    no_more(name, spellings)
    shape = as_node(x).shape
    chosen = tuple(range(len(shape))) if axes is None else checked_axes(name, axes, shape)
    return roll(x, [direction * (shape[axis] // 2) for axis in chosen], chosen)


def fftshift(x: TensorLike, /, axes: Axes = None, **spellings: Any) -> Tensor:
    """A spectrum, rolled so that frequency 0 is in the middle of these `axes`, or of all."""
    return _shifted("fftshift", x, axes, 1, spellings)


def ifftshift(x: TensorLike, /, axes: Axes = None, **spellings: Any) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1, spellings)
