"""How far apart values are."""

from .._tracing import Tensor, record
from ..compiler.ir.dtypes import kind_of
from .dtypes import at_least_float32, floating
from .elementwise import aligned, isnan, where
from .mixed_precision import full_precision
from .operands import TensorLike, common_shape, promoted
from .rounding import isfinite
from .statistics import vector_norm

_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")
_FEW_POINTS = 25


def isclose(
    input: TensorLike, other: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `abs(input - other) <= atol + rtol * abs(other)`. An infinity is close only to itself."""
    a, b = map(record, aligned("isclose", input, other))
    x, y = (each.astype(at_least_float32(each.dtype) if kind_of(each.dtype) in "fc" else "float64") for each in (a, b))
    close = (a == b) | (isfinite(x - y) & ((x - y).abs() <= atol + rtol * y.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    input: TensorLike, other: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. It reads the values, so under `jit` use `isclose(...).all()`."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@full_precision
def cdist(x1: TensorLike, x2: TensorLike, p: float = 2.0, compute_mode: str = _MODES[0]) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`.

    As in PyTorch, with `p=2` and over 25 rows it is a matmul, which is faster, and loses digits for points that nearly
    coincide. `compute_mode="donot_use_mm_for_euclid_dist"` keeps them.
    """
    a, b = map(record, promoted([x1, x2], floating))
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(f"cdist: needs shapes (..., P, M) and (..., R, M), not {a.shape} and {b.shape}")
    if not p >= 0 or compute_mode not in _MODES:
        raise ValueError(f"cdist: needs p >= 0 and a compute_mode among {_MODES}, not {p} and {compute_mode!r}")
    common_shape("cdist", [a.shape[:-2], b.shape[:-2]], [a.shape, b.shape])
    if (
        p == 2
        and kind_of(a.dtype) == "f"
        and compute_mode != _MODES[2]
        and (compute_mode == _MODES[1] or max(a.shape[-2], b.shape[-2]) > _FEW_POINTS)
    ):
        x, y = (each.astype(at_least_float32(each.dtype)) for each in (a, b))
        squares = x.square().sum(-1)[..., None] + y.square().sum(-1)[..., None, :] - 2 * (x @ y.mT)
        return where(squares <= 0, 0, where(squares <= 0, 1, squares).sqrt()).astype(a.dtype)
    return vector_norm(a[..., None, :] - b[..., None, :, :], axis=-1, ord=p)
