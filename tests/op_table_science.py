"""The rows of `op_table.py` for special functions, complex numbers, FFTs and linear algebra.

The table's arguments and results are real. `science/` has the complex ones, and the edge cases.
"""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.special
from op_rows import FLOATS, LANES, Op, anything, as_float, f32, positive
from op_table_math import FEW, between

import nabla_lite as nb


class Normwise(Op):
    """Each element is only as exact as the largest."""

    def terms(self, arrays):
        return 4 * np.max(abs(self.numpy(*arrays)), initial=0)


def special(name, values=anything, *order, reference=None):
    reference = reference or partial(getattr(scipy.special, name), *order)
    return Op(name, partial(getattr(nb.special, name), *order), as_float(reference), FEW, FLOATS, values)


def mixed(name, function, shapes, numpy=None, **options):
    """`function` takes the library first."""
    reference = as_float(numpy or partial(function, np))
    return Normwise(name, partial(function, nb), reference, shapes, FLOATS[:2], **options)


def parts(xp, z):
    return xp.stack([xp.real(z), xp.imag(z)])


def dominant(rng, shape, dtype):
    """Far from singular, with a distinct entry in each place on the diagonal."""
    diagonal = np.eye(*shape[-2:]) * (3 + 2 * np.arange(shape[-1]))
    return (rng.uniform(-0.3, 0.3, shape) + diagonal).astype(dtype)


def symmetric(a):
    return a + a.mT


def of_matrices(name, function, numpy=None, shapes=((2, 3, 3), (1, 1), (9, 9))):
    mistake = (ValueError, [f"{name}:", "(3,)"], f32(3))
    errors = [] if name in ("cholesky", "eigh") else [mistake]
    return mixed(name, function, [[shape] for shape in shapes], numpy, values=dominant, errors=errors)


SIGNALS = [[(5, 2 * LANES + 2)], [(1,)], [(37,)]]

SCIENCE = [
    *(special(name, between(3, 20)) for name in ("gammaln", "digamma")),
    special("polygamma", positive, 2),
    *(special(name) for name in ("erfc", "ndtr", "log_ndtr", "i0e", "i1e")),
    *(special(name, between(0.05, 0.95)) for name in ("erfinv", "ndtri")),
    special("logit", between(0.05, 0.95), reference=lambda p: np.log1p((2 * p - 1) / (1 - p))),  # SciPy 1.13's cancels
    mixed("complex", lambda xp, x, y: parts(xp, xp.exp(x + 1j * y) / (y - 2j)), [[(3, 2 * LANES + 3)] * 2, [(), ()]]),
    mixed("fft", lambda xp, x: parts(xp, xp.fft.fft(x)), SIGNALS),
    mixed("rfft and irfft", lambda xp, x: xp.fft.irfft(xp.fft.rfft(x) * (1 + 2j), 9), SIGNALS),
    of_matrices("cholesky", lambda xp, a: xp.linalg.cholesky(symmetric(a))),
    of_matrices("inv", lambda xp, a: xp.linalg.inv(xp.flip(a, axis=-1))),
    of_matrices("det", lambda xp, a: xp.linalg.det(a / a.shape[-1])),
    of_matrices("qr", lambda xp, a: xp.concat(xp.linalg.qr(a), axis=-1)),
    of_matrices("eigh", lambda xp, a: (lambda w, v: v * v + w[..., None])(*xp.linalg.eigh(symmetric(a)))),
    of_matrices("svdvals", lambda xp, a: xp.linalg.svdvals(a)),
    of_matrices("eigvals", lambda xp, a: xp.sort(xp.real(xp.linalg.eigvals(a)))),
    of_matrices("pinv", lambda xp, a: xp.linalg.pinv(a), shapes=[(2, 4, 3), (1, 2)]),
    of_matrices(
        "solve_triangular",
        lambda _, a: nb.linalg.solve_triangular(a, a, upper=False),
        lambda a: np.linalg.solve(np.tril(a), a),
    ),
    of_matrices("matrix_exp", lambda _, a: nb.linalg.matrix_exp(a / 4), lambda a: scipy.linalg.expm(a / 4)),
]
