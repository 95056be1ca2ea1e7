"""Linear algebra: the array API's `linalg` extension, and PyTorch's solvers. Matrices lie along the last two axes."""

from ._array import diagonals as _diagonals
from ._array.contraction import tensordot, vecdot
from ._array.diagonals import cross
from ._array.dtypes import DTypeLike as _DTypeLike
from ._array.manipulation import matrix_transpose
from ._array.matmul import matmul
from ._array.operands import TensorLike as _TensorLike
from ._array.operands import as_node as _as_node
from ._array.statistics import vector_norm
from ._linalg.determinants import det, slogdet
from ._linalg.factorizations import cholesky, eig, eigh, eigvals, eigvalsh, lu_factor, qr, svd, svdvals
from ._linalg.norms import matrix_norm, norm
from ._linalg.powers import matrix_exp, matrix_power
from ._linalg.ranks import lstsq, matrix_rank, pinv
from ._linalg.solving import cholesky_solve, inv, lu_solve, solve, solve_triangular
from ._tracing import Tensor as _Tensor

__all__ = [
    "cholesky", "cholesky_solve", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq",
    "lu_factor", "lu_solve", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose",
    "norm", "outer", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip


def diagonal(x: _TensorLike, /, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> _Tensor:
    """The elements `offset` above the diagonal of the last two axes, where `nb.diagonal` takes the first two."""
    return _diagonals.diagonal(x, offset, dim1, dim2)


def trace(x: _TensorLike, /, *, offset: int = 0, dtype: _DTypeLike = None) -> _Tensor:
    """The sum of `diagonal`."""
    return _diagonals.trace(x, offset, -2, -1, dtype)


def outer(x1: _TensorLike, x2: _TensorLike, /) -> _Tensor:
    """The matrix of each element of one vector times each of another."""
    shapes = [_as_node(x).shape for x in (x1, x2)]
    if list(map(len, shapes)) != [1, 1]:
        raise ValueError(f"outer: needs two vectors, not shapes {shapes[0]} and {shapes[1]}")
    return _diagonals.outer(x1, x2)
