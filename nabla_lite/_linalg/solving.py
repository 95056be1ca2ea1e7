"""Linear systems. Batch axes broadcast, and a matrix that serves many right-hand sides is factorised once."""

from collections.abc import Callable, Sequence

from .._array.indexing import checked_indices
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor
from ..compiler import primitives as p
from ..compiler.ir import INT32, INT64, Node
from ..compiler.linalg import solves
from ..compiler.linalg.factorizations import factored
from ..compiler.linalg.matrices import as_column, identity, rows_picked, side_by_side
from ..compiler.linalg.solves import left_divided
from ..compiler.primitives.formulas import Formula
from .operands import Matrices


def _for_each(given: Matrices, known: Sequence[Node], b: Formula, solve: Callable[..., Formula]) -> Formula:
    """`solve(*known, b)`, where each of `known` has the batch axes of the matrices."""
    batch = given.batch_with(b, given.a.shape[-1])
    own = given.batch
    while own[:1] == (1,):
        own = own[1:]
    shared, tails = len(batch) - len(own), [x.shape[len(given.batch) :] for x in known]
    fitted = [
        Formula(x).reshape(*own, *tail).broadcast_to((*batch[shared:], *tail))
        for x, tail in zip(known, tails, strict=True)
    ]
    b = b.broadcast_to((*batch, *b.shape[-2:]))
    return side_by_side(lambda columns: solve(*fitted, columns), b, shared) if shared else solve(*fitted, b)


def _solved(given: Matrices, left: bool, divide: Callable[[Formula], Formula]) -> Tensor:
    """`divide` has seen to it that its matrices are transposed if they are not on the `left`."""
    (b,) = given.others
    if len(b.shape) == 1:
        x = divide(as_column(b))
        return given.result(x.reshape(*x.shape[:-1]))
    if left or not b.shape:
        return given.result(divide(b))
    return given.result(divide(b.transposed).transposed)


def _by_factors(*operands: Formula) -> Formula:
    return Formula(solves.solve(*(x.node for x in operands), adjoint=False))


def solve(x1: TensorLike, x2: TensorLike, /, *, left: bool = True) -> Tensor:
    """The `x` with `x1 @ x = x2`, or unless `left`, `x @ x1 = x2`. NaN for a matrix that is singular.

    As in NumPy, `x2` is a vector only if it has just one axis.

    >>> nb.linalg.solve(nb.tensor([[2.0, 0.0], [0.0, 4.0]]), nb.tensor([2.0, 2.0])).tolist()
    [1.0, 0.5]
    """
    given = Matrices("solve", x1, x2)
    known = factored(given.a if left else given.a.transposed)
    return _solved(given, left, lambda b: _for_each(given, known, b, _by_factors))


def inv(x: TensorLike, /) -> Tensor:
    """The inverse. NaN for a matrix that is singular."""
    given = Matrices("inv", x)
    return given.result(solves.solve(*factored(given.a), identity(given.a.shape, given.a.dtype).node, adjoint=False))


def solve_triangular(
    a: TensorLike, b: TensorLike, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """As `solve`, from only one triangle of `a`. With `unitriangular`, its diagonal counts as ones."""
    given = Matrices("solve_triangular", a, b)
    known, lower = [(given.a if left else given.a.transposed).node], bool(upper) != bool(left)

    def divide(triangle: Formula, columns: Formula) -> Formula:
        return left_divided(triangle, columns, lower, bool(unitriangular))

    return _solved(given, left, lambda columns: _for_each(given, known, columns, divide))


def cholesky_solve(b: TensorLike, factor: TensorLike, /, upper: bool = False) -> Tensor:
    """The `x` with `a @ x = b`, for `factor = cholesky(a, upper=upper)`. As in PyTorch, `b` comes first."""
    given = Matrices("cholesky_solve", factor, b)
    known = [(given.a.adjoint if upper else given.a).node]

    def divide(lower: Formula, columns: Formula) -> Formula:
        return left_divided(lower.adjoint, left_divided(lower, columns, lower=True), lower=False)

    return _solved(given, True, lambda columns: _for_each(given, known, columns, divide))


def _checked_pivots(given: Matrices, pivots: TensorLike) -> Node:
    """LAPACK would follow one that is out of range."""
    node, rows = as_node(pivots), given.a.shape[-1]
    if node.dtype.kind not in "iu" or node.shape != given.a.shape[:-1]:
        raise ValueError(f"lu_solve: needs integer pivots of shape {given.a.shape[:-1]}, not {node.dtype} {node.shape}")
    checked = checked_indices(p.subtract(p.convert(node, INT64), 1), len(given.batch), rows, wraps=False)
    return p.convert(p.add(checked, 1), INT32)


def lu_solve(
    factors: TensorLike, pivots: TensorLike, b: TensorLike, /, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """As `solve`, from the results of `lu_factor`. With `adjoint`, it is for the matrix's conjugate transpose."""
    given = Matrices("lu_solve", factors, b)
    order = solves.permutation(_checked_pivots(given, pivots), rows=given.a.shape[-1])

    def divide(both: Formula, rows: Formula, columns: Formula) -> Formula:
        both = both.conj if adjoint else both
        if bool(left) != bool(adjoint):
            return left_divided(both, left_divided(both, rows_picked(columns, rows), True, unit=True), False)
        x = left_divided(both.transposed, left_divided(both.transposed, columns, True), False, unit=True)
        return rows_picked(x, Formula(p.argsort(rows.node, axis=len(rows.shape) - 1, descending=False)))

    return _solved(given, left, lambda columns: _for_each(given, [given.a.node, order], columns, divide))
