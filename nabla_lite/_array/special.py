"""Special functions, element by element. docs/science.md gives their errors."""

from collections.abc import Callable

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.primitives import formulas as f
from ..compiler.primitives import scientific
from ..compiler.primitives.formulas import Formula, select
from .axes import checked_integer
from .dtypes import at_least_float32, floating
from .elementwise import aligned, on_floats
from .operands import TensorLike


def lgamma(x: TensorLike, /) -> Tensor:
    """The logarithm of the size of the gamma function."""
    return on_floats(scientific.lgamma, x)


def digamma(x: TensorLike, /) -> Tensor:
    """The derivative of `lgamma`."""
    return on_floats(scientific.digamma, x)


def polygamma(n: int, x: TensorLike, /) -> Tensor:
    """The `n`th derivative of `digamma`, for `n` up to 100."""
    order = checked_integer("polygamma", "n", n, least=0)
    if order > scientific.MOST_DERIVATIVES:
        raise ValueError(f"polygamma: n={n} is past the limit of {scientific.MOST_DERIVATIVES}")
    return record(scientific.polygamma(*aligned("polygamma", x, adjust=floating), n=order)) if order else digamma(x)


def erfc(x: TensorLike, /) -> Tensor:
    """`1 - erf(x)`, accurate far into its tail."""
    return on_floats(scientific.erfc, x)


def erfinv(x: TensorLike, /) -> Tensor:
    """The inverse of `erf`."""
    return on_floats(scientific.erfinv, x)


def ndtr(x: TensorLike, /) -> Tensor:
    """The probability that a standard normal variable is below `x`."""
    return on_floats(scientific.ndtr, x)


def log_ndtr(x: TensorLike, /) -> Tensor:
    """`log(ndtr(x))`, also where `ndtr` underflows or rounds to 1."""
    return on_floats(scientific.log_ndtr, x)


def ndtri(p: TensorLike, /) -> Tensor:
    """The inverse of `ndtr`."""
    return on_floats(scientific.ndtri, p)


def i0e(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""
    return on_floats(scientific.i0e, x)


def i1e(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""
    return on_floats(scientific.i1e, x)


def _by_formula(name: str, formula: Callable[..., Formula], *operands: TensorLike) -> Tensor:
    nodes = aligned(name, *operands, adjust=floating)
    result = formula(*(Formula(p.convert(x, at_least_float32(x.dtype))) for x in nodes))
    return record(p.convert(result.node, nodes[0].dtype))


def logit(p: TensorLike, /, eps: float | None = None) -> Tensor:
    """`log(p / (1 - p))`. With `eps`, `p` is first kept that far from 0 and 1."""

    def formula(x: Formula, *margin: Formula) -> Formula:
        for least in margin:
            x = select(x < least, least, select(x > 1 - least, 1 - least, x))
        is_central = (x > 0.25) & (x < 0.75)  # where the logarithm is near 0
        central = select(is_central, x, 0.5)
        return select(is_central, f.log1p((2 * central - 1) / (1 - central)), f.log(x) - f.log1p(-x))

    return _by_formula("logit", formula, p, *([] if eps is None else [eps]))


def _times_log(x: Formula, y: Formula, log: Callable[[Formula], Formula], pole: float) -> Formula:
    """A zero wins over a logarithm that is infinite or undefined, and then neither gets a gradient."""
    is_void = x.equals(0) & ((y.real <= pole) & y.imag.equals(0) | y.is_infinite())
    return x * log(select(is_void, pole + 1, y)) + 0  # which is never -0


def xlogy(x: TensorLike, y: TensorLike, /) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0, unless `y` is NaN."""
    return _by_formula("xlogy", lambda a, b: _times_log(a, b, f.log, 0), x, y)


def xlog1py(x: TensorLike, y: TensorLike, /) -> Tensor:
    """`x * log1p(y)`, and 0 where `x` is 0, unless `y` is NaN."""
    return _by_formula("xlog1py", lambda a, b: _times_log(a, b, f.log1p, -1), x, y)
