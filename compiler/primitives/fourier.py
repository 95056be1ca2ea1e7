"""The discrete Fourier transform along one axis, without any scaling. It is linear, so its transpose is all it needs.

Its `kind` is "complex", "from_real" or "to_real". The last two are for a real signal of so many `samples`, of whose
spectrum only the first half is kept.
"""

from typing import Any

import numpy as np

from ..ir import Array, Kind, Node, Primitive, Type, require
from .formulas import Formula, from_parts, select
from .shapes import linear_jvp
from .sources import iota
from .windows import along


def numpy_fft(x: Array, axis: int, kind: str, samples: int, inverse: bool) -> Any:
    function = {"from_real": np.fft.rfft, "to_real": np.fft.irfft}.get(kind, np.fft.ifft if inverse else np.fft.fft)
    return function(x, samples, axis, "forward" if inverse else "backward")  # type: ignore[operator]


def _type(x: Node, axis: int, kind: str, samples: int, inverse: bool) -> Type:
    given, made = (samples // 2 + 1 if kind == half else samples for half in ("to_real", "from_real"))
    require(x.shape[axis] == given and (x.dtype.kind == "c") != (kind == "from_real"), "the operand does not fit")
    require(kind == "complex" or inverse == (kind == "to_real"), "a real signal goes forwards")
    return Type(along(x.shape, axis, made), x.dtype.real if kind == "to_real" else x.dtype.complex)


def with_mirrored_terms_scaled(half: Formula, axis: int, samples: int, factor: float) -> Formula:
    """Each term of half a spectrum stands for its mirror image too, except the first and the middle one.

    Those are their own images, so they are real: whatever imaginary part they have is dropped.
    """
    terms = Formula(iota(shape=(half.shape[axis],))).reshape(*along((1,) * len(half.shape), axis, half.shape[axis]))
    is_own_image = terms.equals(0) | (terms * 2).equals(samples)
    real, imag = half.real * factor, half.imag * factor
    return from_parts(select(is_own_image, half.real, real), select(is_own_image, 0, imag))


def _transpose(node: Node, g: Node, position: int) -> Node:
    axis, kind, samples = (node.params[name] for name in ("axis", "kind", "samples"))
    back = {"axis": axis, "samples": samples, "inverse": not node.params["inverse"]}
    if kind == "from_real":
        return fft(with_mirrored_terms_scaled(Formula(g), axis, samples, 0.5).node, kind="to_real", **back)
    if kind == "to_real":
        return with_mirrored_terms_scaled(Formula(fft(g, kind="from_real", **back)), axis, samples, 2).node
    return fft(g, kind=kind, **back)


fft: Primitive = Primitive(
    "fft",
    Kind.ORDERED,
    infer=_type,
    numpy=numpy_fft,
    jvp=linear_jvp,
    transpose=_transpose,
    batch=lambda node, x: fft(x, **{**node.params, "axis": node.params["axis"] + 1}),
)

RADICES = (8, 4, 2, 3, 5, 7, 11, 13)  # that a pass can take out of a length


def radices(length: int) -> list[int] | None:
    """Whose product is `length`, unless it has a larger prime factor."""
    found = []
    for radix in RADICES:
        while length % radix == 0 and (radix, length) != (8, 16):
            found.append(radix)
            length //= radix
    return found if length == 1 else None
