"""Further exponentials, logarithms and angles, element by element. Booleans and integers give the default float."""

from .._tracing import Tensor
from ..compiler.primitives import special
from .elementwise import on_floats
from .operands import TensorLike


def expm1(x: TensorLike, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return on_floats(special.expm1, x)


def log1p(x: TensorLike, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return on_floats(special.log1p, x)


def log2(x: TensorLike, /) -> Tensor:
    """The logarithm to base 2 of each element."""
    return on_floats(special.log2, x)


def log10(x: TensorLike, /) -> Tensor:
    """The logarithm to base 10 of each element."""
    return on_floats(special.log10, x)


def logaddexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return on_floats(special.logaddexp, x1, x2)


def tan(x: TensorLike, /) -> Tensor:
    """The tangent of each element, which is in radians."""
    return on_floats(special.tan, x)


def asin(x: TensorLike, /) -> Tensor:
    """The inverse sine of each element, from -pi / 2 to pi / 2."""
    return on_floats(special.asin, x)


def acos(x: TensorLike, /) -> Tensor:
    """The inverse cosine of each element, from 0 to pi."""
    return on_floats(special.acos, x)


def atan(x: TensorLike, /) -> Tensor:
    """The inverse tangent of each element, from -pi / 2 to pi / 2."""
    return on_floats(special.atan, x)


def atan2(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The angle of the point with y = `x1` and x = `x2`, from -pi to pi."""
    return on_floats(special.atan2, x1, x2)


def hypot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow or underflow."""
    return on_floats(special.hypot, x1, x2)


def sinh(x: TensorLike, /) -> Tensor:
    """The hyperbolic sine of each element."""
    return on_floats(special.sinh, x)


def cosh(x: TensorLike, /) -> Tensor:
    """The hyperbolic cosine of each element."""
    return on_floats(special.cosh, x)


def asinh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic sine of each element."""
    return on_floats(special.asinh, x)


def acosh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic cosine of each element. That of a real number below 1 is NaN."""
    return on_floats(special.acosh, x)


def atanh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic tangent of each element. That of a real number beyond 1 or -1 is NaN."""
    return on_floats(special.atanh, x)
