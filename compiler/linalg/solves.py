"""Linear systems, and the primitives that give inverses and determinants their derivatives.

Those that take the LU factors of `a` beside `a` itself compute with the factors, which have no history, and are
differentiated as functions of `a`. So all the derivatives of a system share one factorisation.
"""

import functools
import operator
from typing import Any

from .. import primitives as p
from ..ir import INT64, Kind, Node, Primitive, Type, require
from ..primitives.formulas import Formula
from . import lapack, matrices, small
from .matrices import identity, side_by_side
from .ops import matrix_op


def _solution_type(a: Node, *others: Node, **params: Any) -> Type:
    b = others[-1]
    require(a.dtype == b.dtype and a.shape == (*b.shape[:-1], b.shape[-2]), "the matrices do not fit")
    return b.type


def _solution_batch(node: Node, *operands: Node) -> Node:
    *given, b = operands
    if any(new.ndim > old.ndim for new, old in zip(given, node.inputs, strict=False)):
        return node.op(*p.lifted(node, operands), **node.params)
    return side_by_side(lambda columns: Formula(node.op(*given, columns.node, **node.params)), Formula(b), 1).node


def _solution_tangent(node: Node, change: Formula | None, db: Node | None) -> Node:
    """a x = b, so a dx = db - da x."""
    terms = [db and Formula(db), change and -(change @ Formula(node))]
    return node.op(*node.inputs[:-1], functools.reduce(operator.add, filter(None, terms)).node, **node.params)


def _triangular_jvp(node: Node, da: Node | None, db: Node | None) -> Node:
    lower, unit = node.params["lower"], int(node.params["unit"])
    change = None if da is None else matrices.lower(Formula(da), -unit) if lower else matrices.upper(Formula(da), unit)
    return _solution_tangent(node, change, db)


solve_triangular: Primitive = matrix_op(
    "solve_triangular",
    _solution_type,
    lapack.solve_triangular,
    small.solve_triangular,
    jvp=_triangular_jvp,
    transpose=lambda node, g, position: solve_triangular(
        Formula(node.inputs[0]).adjoint.node, g, lower=not node.params["lower"], unit=node.params["unit"]
    ),
    batch=_solution_batch,
)


def left_divided(a: Formula, b: Formula, lower: bool, unit: bool = False) -> Formula:
    """inv(a) @ b, for a triangular `a`"""
    return Formula(solve_triangular(a.node, b.node, lower=lower, unit=unit))


def right_divided(b: Formula, a: Formula, lower: bool, unit: bool = False) -> Formula:
    """b @ inv(a)"""
    return left_divided(a.transposed, b.transposed, not lower, unit).transposed


def _solve_jvp(node: Node, da: Node | None, _: None, __: None, db: Node | None) -> Node:
    change = None if da is None else Formula(da).adjoint if node.params["adjoint"] else Formula(da)
    return _solution_tangent(node, change, db)


# (a, its factors, their pivots, b) -> x with a x = b, or with `adjoint`, a' x = b. NaN if `a` is singular.
solve: Primitive = matrix_op(
    "solve",
    _solution_type,
    lapack.solve,
    small.solve,
    jvp=_solve_jvp,
    transpose=lambda node, g, position: solve(*node.inputs[:-1], g, adjoint=not node.params["adjoint"]),
    batch=_solution_batch,
)

# The order that a matrix's `rows` are in after the swaps that the pivots stand for
permutation = matrix_op(
    "permutation",
    lambda pivots, rows: Type((*pivots.shape[:-1], rows), INT64),
    lapack.permutation,
    small.permutation,
)


def _log_det_jvp(node: Node, _: None, da: Node, *__: None) -> Node:
    a, factors, pivots = node.inputs[1:]
    inverse = Formula(solve(a, factors, pivots, identity(a.shape, a.dtype).node, adjoint=True)).conj
    return (inverse * Formula(da)).sum(-2, -1).reshape(*node.shape).node


# (zeros, a, its factors, their pivots) -> those zeros, with the derivatives of log(det(a))
log_det_change = Primitive(
    "log_det_change", Kind.ALIAS, infer=lambda x, *_: x.type, numpy=lambda x, *_: x, jvp=_log_det_jvp
)


def _pseudo_inverse_jvp(node: Node, _: None, tangent: Node) -> Node:
    """Golub and Pereyra's formula (1973), which holds as long as the rank stays the same. It suits a tall `a`."""
    x, a, da = Formula(node), Formula(node.inputs[1]), Formula(tangent)
    rows, columns = x @ x.adjoint @ da.adjoint, da.adjoint @ x.adjoint @ x
    return (rows - rows @ a @ x + columns - x @ a @ columns - x @ da @ x).node


# (the pseudo-inverse of a, a) -> the first, with its derivatives. Those of an SVD would fail at equal singular values.
pseudo_inverse: Primitive = Primitive(
    "pseudo_inverse", Kind.ALIAS, infer=lambda x, a: x.type, numpy=lambda x, a: x, jvp=_pseudo_inverse_jvp
)
