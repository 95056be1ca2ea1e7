"""What follows from the singular values that are too large to be rounding errors."""

from typing import NamedTuple

from .._array.operands import TensorLike, as_node, stretched
from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import INT64
from ..compiler.linalg.factorizations import svd
from ..compiler.linalg.matrices import as_column, as_row
from ..compiler.linalg.solves import pseudo_inverse
from ..compiler.primitives.formulas import Formula, maximum, select
from .operands import Matrices, precision


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class _Truncated:
    """An SVD with no history, and which of its terms count."""

    def __init__(self, given: Matrices, rtol: TensorLike, atol: TensorLike = None) -> None:
        self.a = given.a
        self.u, self.s, self.vh = svd.of(Formula(p.stop_gradient(given.a.node)), full=False)
        default = max(self.a.shape[-2:]) * precision(self.a.dtype) if atol is None else 0
        relative, absolute = (
            as_column(Formula(p.stop_gradient(stretched(given.name, as_node(x, self.s.dtype), given.batch))))
            for x in (default if rtol is None else rtol, 0 if atol is None else atol)
        )
        self.counts = self.s > maximum(absolute, relative * self.s.max(-1))
        self.weights = select(self.counts | self.s.is_nan(), 1 / self.s, 0)

    @property
    def rank(self) -> Tensor:
        return record(self.counts.astype(INT64).sum(-1).reshape(*self.a.shape[:-2]).node)

    @property
    def inverse(self) -> Formula:
        value = (self.vh.adjoint * as_row(self.weights)) @ self.u.adjoint
        if self.a.shape[-2] >= self.a.shape[-1]:
            return Formula(pseudo_inverse(value.node, self.a.node))
        return Formula(pseudo_inverse(value.transposed.node, self.a.transposed.node)).transposed


def matrix_rank(x: TensorLike, /, *, rtol: TensorLike = None, atol: TensorLike = None) -> Tensor:
    """How many singular values are above `atol`, and above `rtol` times the largest.

    With neither, `rtol` is the dtype's precision times the longer side.
    """
    return _Truncated(Matrices("matrix_rank", x, is_square=False), rtol, atol).rank


def pinv(x: TensorLike, /, *, rtol: TensorLike = None, atol: TensorLike = None) -> Tensor:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts."""
    given = Matrices("pinv", x, is_square=False)
    return given.result(_Truncated(given, rtol, atol).inverse)


def lstsq(a: TensorLike, b: TensorLike, /, rcond: float | None = None, *, driver: str | None = None) -> LstsqResult:
    """The shortest `x` among those that bring `a @ x` nearest to `b`, with `rcond` as the `rtol` of `matrix_rank`.

    The residuals are the squared distances that remain, and are empty unless `a` is tall. Any `driver` gets an SVD.
    """
    given = Matrices("lstsq", a, b, is_square=False)
    (right,), (rows, columns), found = given.others, given.a.shape[-2:], _Truncated(given, rcond)
    is_vector = len(right.shape) == 1 or right.shape == given.a.shape[:-1]
    right = as_column(right) if is_vector else right
    batch = given.batch_with(right, rows)

    def times(left: Formula, x: Formula) -> Formula:
        return left.broadcast_to((*batch, *left.shape[-2:])) @ x.broadcast_to((*batch, *x.shape[-2:]))

    factor_by_factor = times(found.vh.adjoint, times(found.u.adjoint, right) * as_column(found.weights))
    x = Formula(p.overwrite(factor_by_factor.node, times(found.inverse, right).node))  # the first loses fewer digits
    residuals = given.result((times(given.a, x) - right).squared_size().sum(-2).reshape(*batch, right.shape[-1]))
    solution = given.result(x.reshape(*batch, columns) if is_vector else x)
    values = given.result(svd.of(given.a, full=False)[1])
    return LstsqResult(solution, residuals if rows > columns else residuals.new_zeros(0), found.rank, values)
