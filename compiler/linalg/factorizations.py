"""The factorisations, and their derivatives. In the comments, ' is the conjugate transpose.

Each rule moves the tangent into the basis of the factors, where it is plain which part belongs to which.
"""

from .. import primitives as p
from ..ir import INT32, Node, Type
from ..primitives.formulas import Formula, select
from . import lapack, small
from .matrices import (
    as_column,
    as_row,
    corner,
    diagonal,
    identity,
    lower,
    past_diagonal,
    positions,
    rows_picked,
    upper,
)
from .ops import factorization, matrix_op
from .solves import left_divided, permutation, right_divided, solve


def _hermitian(x: Formula) -> Formula:
    """Only a triangle is read, but the gradient is that of a symmetric matrix, as in PyTorch."""
    return (x + x.adjoint) * 0.5


def _on_diagonal(x: Formula) -> Formula:
    return past_diagonal(x.shape).equals(0)


def _cholesky_jvp(node: Node, da: Node) -> Node:
    factor = Formula(node)
    inner = right_divided(left_divided(factor, _hermitian(Formula(da)), lower=True), factor.adjoint, lower=False)
    return (factor @ select(_on_diagonal(inner), inner * 0.5, lower(inner))).node


# From the lower triangle. All NaN if the matrix is not positive definite.
cholesky = matrix_op("cholesky", lambda a: a.type, lapack.cholesky, small.cholesky, jvp=_cholesky_jvp)


def _beside(a: Node, *shape: int) -> Type:
    return Type((*a.shape[:-2], *shape), a.dtype)


def _lu_tangents(da: Formula, factors: Formula, pivots: Formula, size: int) -> list[Formula | None]:
    """Both factors are made square, with ones on the rest of their diagonals."""
    *batch, m, n = da.shape
    left = lower(corner(factors, m, m), -1) + identity((*batch, m, m), da.dtype)
    right = upper(corner(factors, n, n)) + select(positions(n) >= m, identity((*batch, n, n), da.dtype), 0)
    swapped = rows_picked(da, Formula(permutation(pivots.node, rows=m)))
    inner = right_divided(left_divided(left, swapped, lower=True, unit=True), right, lower=False)
    return [left @ lower(inner, -1) + upper(inner) @ right, None]


# Both factors in one matrix, and the row, counted from 1, that each row in turn was swapped with
lu = factorization(
    "lu", lambda a, size: [a.type, Type((*a.shape[:-2], size), INT32)], _lu_tangents, lapack.lu, small.lu
)


def factored(a: Formula) -> list[Node]:
    """The operands that `solve` takes before its right-hand side."""
    return [a.node, *(x.node for x in lu.of(Formula(p.stop_gradient(a.node))))]


def _completed(full: Formula, thin: Formula, tangent: Formula) -> Formula:
    """The tangent of a whole orthogonal matrix. Its further columns turn only as much as keeps them orthogonal."""
    (rows, columns), known = full.shape[-2:], thin.shape[-1]
    if columns == known:
        return tangent
    rest = -(thin @ (tangent.adjoint @ corner(full, rows, columns - known, left=known)))
    return corner(tangent, rows, columns) + corner(rest, rows, columns, left=-known)


def _qr_types(a: Node, complete: bool, size: int) -> list[Type]:
    m, n = a.shape[-2:]
    return [_beside(a, m, width := m if complete else size), _beside(a, width, n)]


def _qr_tangents(da: Formula, whole_q: Formula, whole_r: Formula, complete: bool, size: int) -> list[Formula]:
    """Q' dQ is skew, and dR is triangular with a real diagonal."""
    (m, n), k = da.shape[-2:], size
    q, r = corner(whole_q, m, k), corner(whole_r, k, n)
    scaled = right_divided(corner(da, m, k), corner(r, k, k), lower=False)
    inner = q.adjoint @ scaled
    skew = lower(inner, -1) - lower(inner, -1).adjoint
    skew = skew + select(_on_diagonal(inner), inner - inner.real, 0) if da.dtype.kind == "c" else skew
    dq, dr = scaled + q @ (skew - inner), upper(q.adjoint @ da - skew @ r)
    return [_completed(whole_q, q, dq), corner(dr, *whole_r.shape[-2:])]


qr = factorization("qr", _qr_types, _qr_tangents, lapack.qr, small.qr)


def _over_gaps(x: Formula, values: Formula) -> Formula:
    """x[i, j] / (values[j] - values[i]), with zeros on the diagonal."""
    return select(_on_diagonal(x), 0, x) / select(_on_diagonal(x), 1, as_row(values) - as_column(values))


def _column_products(x: Formula, y: Formula) -> Formula:
    """The diagonal of x' y. The values' tangents go this way, and never meet a gap, which may be 0."""
    return (x.conj * y).sum(-2).reshape(*x.shape[:-2], x.shape[-1])


def _eigh_tangents(da: Formula, values: Formula, vectors: Formula, size: int) -> list[Formula]:
    moved = _hermitian(da) @ vectors
    return [_column_products(vectors, moved).real, vectors @ _over_gaps(vectors.adjoint @ moved, values)]


eigh = factorization(
    "eigh", lambda a, size: [Type(a.shape[:-1], a.dtype.real), a.type], _eigh_tangents, lapack.eigh, None
)


def _eig_tangents(da: Formula, values: Formula, vectors: Formula, size: int) -> list[Formula]:
    inner = Formula(solve(*factored(vectors), (da.astype(vectors.dtype) @ vectors).node, adjoint=False))
    turn = vectors @ _over_gaps(inner, values)
    return [diagonal(inner), turn - vectors * as_row(_column_products(vectors, turn).real)]  # which keeps their lengths


eig = factorization(
    "eig", lambda a, size: [Type(x, a.dtype.complex) for x in (a.shape[:-1], a.shape)], _eig_tangents, lapack.eig, None
)


def _svd_types(a: Node, full: bool, size: int) -> list[Type]:
    left, right = lapack.svd_shapes(a.shape, size, full)
    return [_beside(a, *left), Type((*a.shape[:-2], size), a.dtype.real), _beside(a, *right)]


def _svd_tangents(da: Formula, whole_u: Formula, s: Formula, whole_vh: Formula, full: bool, size: int) -> list[Formula]:
    (m, n), k = da.shape[-2:], size
    u, v, across, down = corner(whole_u, m, k), corner(whole_vh, k, n).adjoint, as_row(s), as_column(s)
    moved = da @ v
    inner = u.adjoint @ moved
    common = _over_gaps(_hermitian(inner), s)
    opposite = (inner - inner.adjoint) * 0.5
    opposite = opposite if da.dtype.kind == "c" else select(_on_diagonal(inner), 0, opposite)
    opposite = opposite / select(_on_diagonal(inner) & across.equals(0), 1, across + down)
    du, dv = u @ (common + opposite), v @ (common - opposite)
    du = du if m == k else du + (moved - u @ inner) / across
    dv = dv if n == k else dv + (da.adjoint @ u - v @ inner.adjoint) / across
    return [_completed(whole_u, u, du), _column_products(u, moved).real, _completed(whole_vh.adjoint, v, dv).adjoint]


svd = factorization("svd", _svd_types, _svd_tangents, lapack.svd, None)
