"""Diagonals, small products, summaries of samples and interpolation, against NumPy."""

import numpy as np
import pytest
from helpers import assert_close, assert_same, check_derivatives, numpy_backend

import nabla_lite as nb

KNOTS = np.array([-1.5, -0.2, 0.1, 0.1, 1.3])
CASES = {
    "diag": lambda xp, x: xp.diag(xp.diag(x[0], 1), -2),
    "diagonal": lambda xp, x: xp.concat([xp.diagonal(x, k, 2, 0) for k in (-9, -1, 0, 2)], axis=1),
    "trace": lambda xp, x: xp.trace(x, 1)[:3] + xp.linalg.trace(x, offset=-1),
    "outer": lambda xp, x: xp.outer(x[0], x[1, 0]),
    "kron": lambda xp, x: xp.kron(x[0], x[:2, :2, :3]),
    "cross": lambda xp, x: xp.cross(x, x[:, :1] ** 2, axis=0) + xp.linalg.cross(x[0, 0, :3], x.T).T,
    "cov": lambda xp, x: xp.cov(x[0]) + xp.cov(x[1, :2].T, x[2, :2].T, rowvar=False, bias=True) + xp.cov(x[0, 0]),
    "cov, weighted": lambda xp, x: xp.cov(x[0], fweights=[1, 2, 1, 3, 1], aweights=x[1, 0] ** 2),
    "median": lambda xp, x: xp.median(x) + xp.median(x, axis=(0, 2), keepdims=True) + xp.median(x, axis=2)[..., None],
    "quantile": lambda xp, x: xp.quantile(x, np.array([0, 0.3, 0.5, 1]), axis=1, keepdims=True),
    "quantile, other": lambda xp, x: sum(
        xp.quantile(x, 0.3, axis=2, method=m) for m in ("lower", "higher", "nearest", "midpoint")
    ),
    "interp": lambda xp, x: xp.interp(x, KNOTS, x[0, 0]) + xp.interp(x, KNOTS, x[1, 1], left=-7, right=8),
    "interp, periodic": lambda xp, x: (
        xp.interp(3 * x, x[2, 2], x[0, 0], period=2.5) + xp.interp(x, x[0, 0, :1], x[1, 1, :1])
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name, rng):
    x = rng.standard_normal((3, 4, 5))
    assert_close(nb.jit(lambda x: CASES[name](nb, x))(x), CASES[name](np, x))
    with numpy_backend():
        check_derivatives(lambda x: CASES[name](nb, x), [x], rng, orders=1)


def test_nan_and_infinity():
    x = np.array([[1, np.nan, 2, 3], [-np.inf, 1, 2, np.inf], [np.inf, np.inf, np.inf, 0]])
    assert_same(nb.median(x, 1), np.array([np.nan, 1.5, np.inf]))
    assert_same(nb.quantile(x[1], nb.tensor([0, 0.1, 1, 1.5])), np.array([-np.inf, -np.inf, np.inf, np.nan]))
    at = np.array([np.nan, -np.inf, np.inf, *KNOTS])
    assert_same(nb.interp(at, KNOTS, np.arange(5.0)), np.interp(at, KNOTS, np.arange(5.0)))
    assert_same(nb.median(nb.arange(4)), np.float32(1.5))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nb.quantile(nb.ones(3), 50), "q must be from 0 to 1"),
        (lambda: nb.median(nb.ones(0)), "no elements"),
        (lambda: nb.cross(nb.ones(2), nb.ones(2)), "must have length 3"),
        (lambda: nb.diag(nb.ones(2, 2, 2)), "needs a vector or a matrix"),
        (lambda: nb.interp(1, nb.ones(2), nb.ones(3)), "of one length"),
        (lambda: nb.cov(nb.ones(2, 3), fweights=nb.ones(2)), "do not fit"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
