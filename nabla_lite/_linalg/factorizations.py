"""Factorisations. One that fails, or meets a NaN, gives NaN for that matrix alone, and raises nothing."""

from typing import NamedTuple

from .._array.operands import TensorLike
from .._tracing import Tensor
from ..compiler.linalg import factorizations as ops
from ..compiler.primitives.formulas import Formula
from .operands import Matrices


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LUResult(NamedTuple):
    LU: Tensor
    pivots: Tensor


def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `x = L @ L.mH`, or with `upper`, its `mH`. Only that triangle of `x` is read."""
    given = Matrices("cholesky", x)
    factor = Formula(ops.cholesky((given.a.adjoint if upper else given.a).node))
    return given.result(factor.adjoint if upper else factor)


def lu_factor(x: TensorLike, /, *, pivot: bool = True) -> LUResult:
    """Both triangular factors in one matrix, and the pivots, which count from 1. These are for `lu_solve`."""
    if not pivot:
        raise ValueError("lu_factor: pivot=False is not supported")
    given = Matrices("lu_factor", x, is_square=False)
    return LUResult(*given.results(ops.lu.of(given.a)))


def qr(x: TensorLike, /, mode: str = "reduced") -> QRResult:
    """`x = Q @ R`, with orthonormal columns and a triangle. `Q` is square in mode "complete", and empty in "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    given = Matrices("qr", x, is_square=False)
    q, r = given.results(ops.qr.of(given.a, complete=mode == "complete"))
    return QRResult(r.new_zeros(0) if mode == "r" else q, r)


def _hermitian(name: str, x: TensorLike, triangle: str) -> list[Tensor]:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', not {triangle!r}")
    given = Matrices(name, x)
    return given.results(ops.eigh.of(given.a if triangle in "Ll" else given.a.adjoint))


def eigh(x: TensorLike, /, UPLO: str = "L") -> EighResult:  # noqa: N803
    """Of a symmetric or Hermitian matrix, from one triangle: the rising eigenvalues, and a column for each."""
    return EighResult(*_hermitian("eigh", x, UPLO))


def eigvalsh(x: TensorLike, /, UPLO: str = "L") -> Tensor:  # noqa: N803
    """The eigenvalues of `eigh`."""
    return _hermitian("eigvalsh", x, UPLO)[0]


def eig(x: TensorLike, /) -> EighResult:
    """Of any square matrix: the eigenvalues, and a column of length 1 for each. Both are always complex."""
    given = Matrices("eig", x)
    return EighResult(*given.results(ops.eig.of(given.a)))


def eigvals(x: TensorLike, /) -> Tensor:
    """The eigenvalues of `eig`."""
    given = Matrices("eigvals", x)
    return given.result(ops.eig.of(given.a)[0])


def svd(x: TensorLike, /, full_matrices: bool = True) -> SVDResult:
    """`x = U * S[..., None, :] @ Vh`, with `S` falling. With `full_matrices`, `U` and `Vh` are extended to squares."""
    given = Matrices("svd", x, is_square=False)
    return SVDResult(*given.results(ops.svd.of(given.a, full=bool(full_matrices))))


def svdvals(x: TensorLike, /) -> Tensor:
    """The `S` of `svd`."""
    given = Matrices("svdvals", x, is_square=False)
    return given.result(ops.svd.of(given.a, full=False)[1])
