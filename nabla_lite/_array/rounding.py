"""Exact functions of how a number is held: its whole part, its sign, its neighbours and whether it is finite."""

import math

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import Primitive
from ..compiler.ir.dtypes import float_info
from ..compiler.primitives import special
from ..compiler.primitives.formulas import Formula, from_parts, select
from .dtypes import floating
from .elementwise import aligned, on_floats, on_numbers, where
from .operands import TensorLike, as_node


def _whole(rounding: Primitive, x: TensorLike) -> Tensor:
    node = as_node(x)
    return record(node if node.dtype.kind in "biu" else rounding(node))


def floor(x: TensorLike, /) -> Tensor:
    """Each element, rounded down."""
    return _whole(special.floor, x)


def ceil(x: TensorLike, /) -> Tensor:
    """Each element, rounded up."""
    return _whole(special.ceil, x)


def trunc(x: TensorLike, /) -> Tensor:
    """Each element, rounded towards 0."""
    return _whole(special.trunc, x)


def round(x: TensorLike, /) -> Tensor:
    """Each element, rounded to the nearest whole number. Halves go to the even neighbour."""
    if (node := as_node(x)).dtype.kind == "c":
        return record(p.from_parts(special.round_(p.real(node)), special.round_(p.imag(node))))
    return _whole(special.round_, x)


def sign(x: TensorLike, /) -> Tensor:
    """The sign of each element: -1, 0, 1 or NaN. Of a complex number, `x / abs(x)`, or 0."""
    if (z := Formula(as_node(x))).dtype.kind == "c":
        size = select(z.equals(0), 1, abs(z))
        return record(select(z.equals(0), 0, from_parts(z.real / size, z.imag / size)).node)
    return on_numbers(special.sign, x)


def signbit(x: TensorLike, /) -> Tensor:
    """Whether each element has a minus sign, as -0.0 has."""
    return on_floats(special.signbit, x)


def copysign(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return on_floats(special.copysign, x1, x2)


def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    start, towards = aligned("nextafter", x1, x2, adjust=floating)
    return record(special.nextafter_in_halves.get(start.dtype, special.nextafter)(start, towards))


def _inexact(x: TensorLike) -> Formula:
    node = as_node(x)
    return Formula(p.convert(node, floating(node.dtype)))


def isinf(x: TensorLike, /) -> Tensor:
    """Whether each element is infinite, or has a part that is."""
    return record(_inexact(x).is_infinite().node)


def isfinite(x: TensorLike, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return record(_inexact(x).is_finite().node)


def nan_to_num(
    x: TensorLike, /, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities with `nan`, `posinf` and `neginf`.

    By default those are 0, and the dtype's greatest and least numbers.
    """
    node = as_node(x)
    if node.dtype.kind == "c":
        parts = (nan_to_num(record(part(node)), nan, posinf, neginf) for part in (p.real, p.imag))
        return record(p.from_parts(*map(as_node, parts)))
    if node.dtype.kind != "f":
        return record(node)
    given, greatest = record(node), float(float_info(node.dtype).max)
    finite = where(given == -math.inf, -greatest if neginf is None else neginf, given)
    finite = where(given == math.inf, greatest if posinf is None else posinf, finite)
    return where(given != given, 0.0 if nan is None else nan, finite)
