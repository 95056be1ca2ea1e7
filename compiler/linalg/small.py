"""Small matrices as straight-line code: a value for each entry, and a `where` for each choice of a pivot.

An entry keeps the batch's axes, so the code fuses with its neighbours, and vectors run across the matrices. The results
follow LAPACK's conventions, so that size makes no difference to them beyond rounding.
"""

import functools
import math
import operator

from .. import primitives as p
from ..ir import INT32, INT64, typical
from ..primitives.formulas import Formula, hypot, select, sqrt
from .matrices import all_of, corner, only_if

Entries = list[list[Formula]]  # each of shape (*batch, 1)
MOST_COLUMNS = 8  # of a right-hand side that is written out


def _elements(x: Formula) -> list[Formula]:
    return [Formula(p.framed(x.node, len(x.shape) - 1, [-n], [1])) for n in range(x.shape[-1])]


def _stacked(parts: list[Formula]) -> Formula:
    width = parts[0].shape[-1]
    starts = tuple(n * width for n in range(len(parts)))
    return Formula(p.concat(*(x.node for x in parts), axis=len(parts[0].shape) - 1, starts=starts))


def entries(a: Formula) -> Entries:
    *batch, rows, columns = a.shape
    flat = _elements(a.reshape(*batch, rows * columns))
    return [flat[row * columns : (row + 1) * columns] for row in range(rows)]


def matrix(rows: Entries) -> Formula:
    flat = _stacked([x for row in rows for x in row])
    return flat.reshape(*flat.shape[:-1], len(rows), len(rows[0]) * rows[0][0].shape[-1])


def _rows(b: Formula) -> Entries:
    """As `entries`, except that a row stays whole if vectors would rather run along it than across the batch."""
    *batch, rows, columns = b.shape
    if columns in range(MOST_COLUMNS + 1) and typical(math.prod(batch)) >= columns:
        return entries(b)
    return [[corner(b, 1, columns, top=row).reshape(*batch, columns)] for row in range(rows)]


def _total(terms: list[Formula]) -> Formula:
    return functools.reduce(operator.add, terms)


def matmul(a: Formula, b: Formula) -> Formula:
    columns = list(zip(*entries(b), strict=True))
    return matrix([[_total(list(map(operator.mul, row, column))) for column in columns] for row in entries(a)])


def cholesky(a: Formula) -> list[Formula]:
    x, squares = entries(a), []
    for k in range(len(x)):
        squares.append(x[k][k].real)
        root = sqrt(squares[-1])
        x[k][k:] = [root.astype(a.dtype), *[x[k][k].like(0)] * (len(x) - k - 1)]
        for i in range(k + 1, len(x)):
            x[i][k] = x[i][k] / root
            x[i][k + 1 : i + 1] = [x[i][j] - x[i][k] * x[j][k].conj for j in range(k + 1, i + 1)]
    is_definite = all_of([square > 0 for square in squares])
    return [matrix([[only_if(is_definite, entry) for entry in row] for row in x])]


def _swap(rows: Entries, k: int, pivot: Formula) -> None:
    """Row `k` with the one that `pivot` names, counting from 1."""
    original = rows[k]
    for i in range(k + 1, len(rows)):
        is_chosen = pivot.equals(i + 1)
        rows[k] = [select(is_chosen, new, old) for new, old in zip(rows[i], rows[k], strict=True)]
        rows[i] = [select(is_chosen, new, old) for new, old in zip(original, rows[i], strict=True)]


def lu(a: Formula, size: int) -> list[Formula]:
    x, pivots = entries(a), []
    for k in range(size):
        first, *sizes = (abs(row[k].real) + abs(row[k].imag) if a.dtype.kind == "c" else abs(row[k]) for row in x[k:])
        pivot = Formula(p.full(first.shape, k + 1, INT32))
        for i, other in enumerate(sizes, start=k + 2):
            pivot, first = select(other > first, i, pivot), select(other > first, other, first)
        pivots.append(pivot)
        _swap(x, k, pivot)
        divisor = select(x[k][k].equals(0), 1, x[k][k])  # all below it are 0 too
        for row in x[k + 1 :]:
            row[k] = row[k] / divisor
            row[k + 1 :] = [entry - row[k] * above for entry, above in zip(row[k + 1 :], x[k][k + 1 :], strict=True)]
    return [matrix(x), _stacked(pivots)]


def permutation(pivots: Formula, rows: int) -> list[Formula]:
    swaps = _elements(pivots)
    order = [[swaps[0].like(row)] for row in range(rows)]
    for k, pivot in enumerate(swaps):
        _swap(order, k, pivot)
    return [_stacked([row for (row,) in order]).astype(INT64)]


def _substituted(a: Entries, b: Entries, lower: bool, unit: bool) -> Entries:
    x, order = list(b), range(len(a))[:: 1 if lower else -1]
    for turn, i in enumerate(order):
        for j in order[:turn]:
            x[i] = [entry - a[i][j] * known for entry, known in zip(x[i], x[j], strict=True)]
        x[i] = x[i] if unit else [entry / a[i][i] for entry in x[i]]
    return x


def solve_triangular(a: Formula, b: Formula, lower: bool, unit: bool) -> list[Formula]:
    return [matrix(_substituted(entries(a), _rows(b), lower, unit))]


def solve(a: Formula, factors: Formula, pivots: Formula, b: Formula, adjoint: bool) -> list[Formula]:
    both, x, swaps = entries(factors), _rows(b), list(enumerate(_elements(pivots)))
    is_regular = all_of([row[k].differs(0) for k, row in enumerate(both)])
    both = [[entry.conj for entry in column] for column in zip(*both, strict=True)] if adjoint else both
    for k, pivot in () if adjoint else swaps:
        _swap(x, k, pivot)
    x = _substituted(both, _substituted(both, x, True, not adjoint), False, adjoint)
    for k, pivot in reversed(swaps) if adjoint else ():
        _swap(x, k, pivot)
    return [matrix([[only_if(is_regular, entry) for entry in row] for row in x])]


def qr(a: Formula, complete: bool, size: int) -> list[Formula]:
    """By Householder's reflections, I - tau v v'."""
    r, rows, reflections = entries(a), a.shape[-2], []

    def reflect(x: Entries, k: int, v: list[Formula], tau: Formula, start: int) -> None:
        for j in range(start, len(x[0])):
            along = tau * _total([part.conj * row[j] for part, row in zip(v, x[k:], strict=True)])
            for part, row in zip(v, x[k:], strict=True):
                row[j] = row[j] - along * part

    for k in range(size):
        head, tail = r[k][k], [row[k] for row in r[k + 1 :]]
        rest = functools.reduce(hypot, map(abs, tail), abs(head.imag))
        is_done = rest.equals(0)
        length = select(is_done, head.real, -hypot(head.real, rest).with_sign_of(head.real))
        v = [head.like(1), *(entry / select(is_done, 1, head - length) for entry in tail)]
        reflections.append((k, v, tau := select(is_done, 0, (length - head) / length)))
        reflect(r, k, v, tau.conj, k + 1)
        for i in range(k, rows):
            r[i][k] = length.astype(a.dtype) if i == k else head.like(0)
    width = rows if complete else len(reflections)
    q = [[r[0][0].like(i == j) for j in range(width)] for i in range(rows)]
    for k, v, tau in reversed(reflections):
        reflect(q, k, v, tau, k)
    return [matrix(q), matrix(r[:width])]
