"""Large matrices as calls of LAPACK.

It takes matrices by columns, so each goes in transposed, or the problem is transposed to suit. It may loop for ever on
a NaN, or complain aloud. So an iterative method is given zeros in place of such a matrix, and its results become NaN.
"""

import math
from collections.abc import Collection
from typing import Any

from .. import primitives as p
from ..ir import FLOAT64, INT32, INT64, DType, Lengths, Type, greatest
from ..primitives.formulas import Formula, from_parts, select
from ..regions.routines import ONE, lapack
from . import matrices
from .matrices import as_row, corner, diagonal, only_if

_BLOCK, _SPARE = 64, 4160  # what blocked code wants of its workspace: so much for each row, and one more block


class _Call:
    """Collects the arrays of one call for each matrix of a batch, in the order that its arguments name them."""

    def __init__(self, model: Formula) -> None:
        self.batch, self.dtype, self.is_complex = model.shape[:-2], model.dtype, model.dtype.kind == "c"
        self.side = greatest(*model.shape[-2:])
        self._operands: list[Any] = []
        self._types: list[Type] = []
        self._sources: list[int | None] = []

    def read(self, x: Formula) -> tuple[str, int]:
        self._operands.append(x.node)
        return "operand", len(self._operands) - 1

    def written(self, *shape: int, dtype: DType | None = None, source: int | None = None) -> tuple[str, int]:
        self._types.append(Type((*self.batch, *shape), dtype or self.dtype))
        self._sources.append(source)
        return "result", len(self._types) - 1

    def updated(self, x: Formula) -> tuple[str, int]:
        return self.written(*x.shape[len(self.batch) :], dtype=x.dtype, source=self.read(x)[1])

    def status(self) -> tuple[str, int]:
        return self.written(1, 1, dtype=INT32)

    def work(self, length: int, dtype: DType | None = None) -> tuple[Type, int]:
        """A workspace, and then its length."""
        dtype = dtype or self.dtype
        return Type((length * (dtype.itemsize // dtype.real.itemsize),), dtype.real), length

    def __call__(self, routine: str, *arguments: Any) -> list[Formula]:
        letter = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}[self.dtype.name]
        layout = {"types": tuple(self._types), "sources": tuple(self._sources), "count": math.prod(self.batch)}
        node = lapack(*self._operands, name=letter + routine, arguments=arguments, side=self.side, **layout)
        return list(map(Formula, p.results(node)))


def _finite(a: Formula) -> tuple[Formula, Formula]:
    is_finite = a.is_finite().min(-2, -1)
    return select(is_finite, a, 0), is_finite


def cholesky(a: Formula) -> list[Formula]:
    call, n = _Call(a), a.shape[-1]
    factor, status = call("potrf", "U", n, call.updated(a), n, call.status())  # the upper factor of the transpose
    is_definite = status.equals(0) & as_row(diagonal(factor).real > 0).min(-1)  # the status may not see a NaN
    return [only_if(is_definite, matrices.lower(factor))]


def lu(a: Formula, size: int) -> list[Formula]:
    call, (m, n) = _Call(a), a.shape[-2:]
    arguments = m, n, call.updated(a.transposed), m, call.written(size, dtype=INT32), call.status()
    transposed, pivots, _ = call("getrf", *arguments)
    return [transposed.transposed, pivots]


def permutation(pivots: Formula, rows: int, step: int = 1) -> list[Formula]:
    order = as_row(matrices.positions(rows).astype(FLOAT64).broadcast_to((*pivots.shape[:-1], rows)))
    call = _Call(order)
    (swapped,) = call("laswp", 1, call.updated(order), rows, 1, pivots.shape[-1], call.read(pivots), step)
    return [swapped.reshape(*pivots.shape[:-1], rows).astype(INT64)]


def _is_transposed(x: Formula) -> bool:
    """Whether it lies by columns already."""
    node, turns = x.node, 0
    while node.op is p.permute and node.params["axes"] == (*range(node.ndim - 2), node.ndim - 1, node.ndim - 2):
        node, turns = node.inputs[0], turns + 1
    return turns % 2 == 1


def solve_triangular(a: Formula, b: Formula, lower: bool, unit: bool) -> list[Formula]:
    """What LAPACK sees of `b` by rows is b', and a x = b is x' a' = b'. So neither operand has to move."""
    call, a_fits, b_fits, n = _Call(b), _is_transposed(a), _is_transposed(b), a.shape[-1]
    triangle, kind = call.read(a.transposed if a_fits else a), "UL"[lower == a_fits]
    if b.shape[-1] == 1:
        return call("trsv", kind, "TN"[a_fits], "NU"[unit], n, triangle, n, call.updated(b), 1)
    b, options = b.transposed if b_fits else b, ("RL"[b_fits], kind, "TN"[a_fits == b_fits], "NU"[unit])
    (x,) = call("trsm", *options, *b.shape[:-3:-1], ONE, triangle, n, call.updated(b), b.shape[-1])
    return [x.transposed if b_fits else x]


def solve(a: Formula, factors: Formula, pivots: Formula, b: Formula, adjoint: bool) -> list[Formula]:
    """Not by `getrs`, which in OpenBLAS wakes all its threads for the smallest matrix."""
    (order,), both = permutation(pivots, b.shape[-2], -1 if adjoint else 1), factors.adjoint if adjoint else factors
    (x,) = solve_triangular(both, b if adjoint else matrices.rows_picked(b, order), lower=True, unit=not adjoint)
    (x,) = solve_triangular(both, x, lower=False, unit=adjoint)
    return [only_if(as_row(diagonal(factors).differs(0)).min(-1), matrices.rows_picked(x, order) if adjoint else x)]


def qr(a: Formula, complete: bool, size: int) -> list[Formula]:
    call, (m, n), k = _Call(a), a.shape[-2:], size
    width, work = m if complete else k, call.work(_BLOCK * call.side + _SPARE)
    packed, tau, _ = call("geqrf", m, n, call.updated(a.transposed), m, call.written(k), *work, call.status())
    call, name = _Call(a), "ungqr" if call.is_complex else "orgqr"
    q, _ = call(name, m, width, k, call.updated(corner(packed, width, m)), m, call.read(tau), *work, call.status())
    return [q.transposed, matrices.upper(corner(packed.transposed, width, n))]


def eigh(a: Formula, size: int, wanted: Collection[int] = (0, 1)) -> list[Formula]:
    (safe, is_finite), call, n = _finite(matrices.lower(a)), _Call(a), size
    squares = 2 * n * n * (1 in wanted)
    work = [*call.work(squares + _BLOCK * n + _SPARE), *call.work(squares + 5 * n + 1, a.dtype.real) * call.is_complex]
    arguments = "NV"[1 in wanted], "L", n, call.updated(safe.transposed), n, call.written(n, dtype=a.dtype.real)
    name = "heevd" if call.is_complex else "syevd"
    vectors, values, status = call(name, *arguments, *work, *call.work(5 * n + 3, INT32), call.status())
    has_converged = is_finite & status.equals(0)
    return [only_if(has_converged, values), only_if(has_converged, vectors).transposed]


def svd_shapes(shape: Lengths, size: int, full: bool) -> tuple[Lengths, Lengths]:
    """Of U and of V'."""
    (m, n), k = shape[-2:], size
    return ((m, m), (n, n)) if full else ((m, k), (k, n))


def svd(a: Formula, full: bool, size: int, wanted: Collection[int] = (0, 1, 2)) -> list[Formula]:
    (safe, is_finite), call, (m, n), k = _finite(a), _Call(a), a.shape[-2:], size
    has_vectors = 0 in wanted or 2 in wanted
    left, right = svd_shapes(a.shape, size, full) if has_vectors else ((1, 1), (1, 1))
    work = [*call.work(5 * k * k * has_vectors + k * k + _BLOCK * (m + n) + _SPARE)]
    work += call.work(7 * k + has_vectors * k * (5 * k + 2 * call.side), a.dtype.real)[: call.is_complex]
    arguments = "SA"[full] if has_vectors else "N", m, n, call.updated(safe.transposed), m
    arguments += call.written(k, dtype=a.dtype.real), call.written(*left[::-1]), left[0]  # type: ignore[assignment]
    arguments += call.written(*right[::-1]), right[0]  # type: ignore[assignment]
    _, values, u, vh, status = call("gesdd", *arguments, *work, call.work(8 * k, INT32)[0], call.status())
    has_converged = is_finite & status.equals(0)
    u, values, vh = (only_if(has_converged, x) for x in (u, values, vh))
    return [u.transposed, values, vh.transposed]


def eig(a: Formula, size: int, wanted: Collection[int] = (0, 1)) -> list[Formula]:
    (safe, is_finite), call, n = _finite(a), _Call(a), size
    arguments = [*("N", "NV"[1 in wanted], n, call.updated(safe.transposed), n), call.written(n)]
    arguments += [] if call.is_complex else [call.written(n)]
    arguments += [*call.work(1), call.written(n, n), n, *call.work(3 * _BLOCK * n + _SPARE)]
    arguments += call.work(2 * n, a.dtype.real)[: call.is_complex]
    _, *parts, vectors, status = call("geev", *arguments, call.status())
    values = parts[0] if call.is_complex else from_parts(*parts)
    if not call.is_complex:  # two neighbours hold the two parts of a pair of conjugate vectors
        side, (before, after) = matrices.as_column(parts[1]), (corner(vectors, n, n, top) for top in (-1, 1))
        vectors = from_parts(select(side < 0, before, vectors), select(side > 0, after, select(side < 0, -vectors, 0)))
    has_converged = is_finite & status.equals(0)
    return [only_if(has_converged, values), only_if(has_converged, vectors).transposed]
