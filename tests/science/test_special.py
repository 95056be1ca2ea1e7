"""The error of the special functions in ulps, against mpmath. Run as a script, this prints it."""

import contextlib
import math

import mpmath
import numpy as np
import pytest
import scipy.special
from helpers import assert_same, check_derivatives, numpy_backend

import nabla_lite as nb
from nabla_lite import special


def ndtri(p):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), float(scipy.special.ndtri(p)))


def log_ndtr(x):
    return mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))


def around(*centres):
    """Ever nearer to each, from both sides."""
    return lambda rng, n: rng.choice(centres, n) + rng.choice([-1, 1], n) * 10 ** rng.uniform(-7, 0, n)


def between(low, high):
    return lambda rng, n: rng.uniform(low, high, n)


def powers(low, high):
    return lambda rng, n: 10 ** rng.uniform(low, high, n)


POSITIVE = [between(0, 12), powers(-30, 30), around(1, 2, 1.4616321, 8)]
SIGNED = [between(-6, 6), between(-40, 30), around(0)]
UNIT = [between(0, 1), powers(-30, 0), powers(-300, 0), lambda rng, n: 1 - powers(-16, 0)(rng, n), around(0.5)]

# The exact function, where to try it, and the most ulps that the docs allow it
FUNCTIONS = {
    "lgamma": (lambda x: mpmath.loggamma(x).real, POSITIVE, 8),
    "digamma": (mpmath.digamma, POSITIVE, 8),
    "trigamma": (lambda x: mpmath.psi(1, x), [*POSITIVE[::2], powers(-9, 9), between(-9, 0)], 8),
    "erfc": (mpmath.erfc, SIGNED, 8),
    "ndtr": (mpmath.ncdf, SIGNED, 8),
    "log_ndtr": (log_ndtr, [*SIGNED, lambda rng, n: -powers(0, 15)(rng, n)], 8),
    "erfinv": (mpmath.erfinv, [between(-1, 1), *UNIT], 8),
    "ndtri": (ndtri, UNIT, 8),
    "logit": (lambda p: mpmath.log(p / (1 - mpmath.mpf(p))), UNIT, 8),
    "i0e": (lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)), [*SIGNED, powers(-30, 30)], 8),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), [*SIGNED, powers(-30, 30)], 8),
}


def ours(name):
    return (lambda x: special.polygamma(1, x)) if name == "trigamma" else getattr(special, name)


def scipys(name):
    return (
        (lambda x: scipy.special.polygamma(1, x))
        if name == "trigamma"
        else getattr(scipy.special, name.replace("lgamma", "gammaln"))
    )


def ulps(got, x, exact, least=0):
    with mpmath.workprec(140):
        wanted = list(map(exact, x.tolist()))
        units = np.spacing(np.maximum(abs(np.array(wanted, float)), least).astype(x.dtype)).astype(float)
        return np.max([float(abs(y - z)) for y, z in zip(got.numpy().tolist(), wanted, strict=True)] / units)


def worst_error(name, dtype, count):
    (exact, ranges, _), rng = FUNCTIONS[name], np.random.default_rng(0)
    x = np.concat([draw(rng, count) for draw in ranges]).astype(dtype)
    x = x[np.isfinite(scipys(name)(x))]
    return ulps(ours(name)(x), x, exact)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error(name, dtype):
    assert worst_error(name, dtype, 100) <= FUNCTIONS[name][2]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_of_the_evaluator_which_folds_constants(name):
    with numpy_backend():
        assert worst_error(name, "float64", 100) <= FUNCTIONS[name][2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["lgamma", "digamma"])
def test_at_negative_values_the_error_near_a_zero_is_absolute(name, dtype, rng):
    x = np.concat([rng.uniform(-30, 0, 300), around(-1, -2, -5)(rng, 100)]).astype(dtype)
    x = x[x != np.floor(x)]
    assert ulps(ours(name)(x), x, FUNCTIONS[name][0], least=1) <= 12


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3, 10, 25])
def test_higher_derivatives_of_digamma(n, dtype, rng):
    x = np.concat([rng.uniform(0.5, 60, 60), rng.uniform(-0.42, -0.3, 20) - rng.integers(4, size=20)]).astype(dtype)
    x = x[abs(scipy.special.polygamma(n, x.astype(float))) < np.finfo(dtype).max]
    assert ulps(special.polygamma(n, x), x, lambda x: mpmath.psi(n, x)) <= 6 * (n + 1)


@pytest.mark.parametrize("backend", [contextlib.nullcontext, numpy_backend])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_poles_ends_and_nan(name, dtype, backend):
    x = np.array([0, -0.0, 1, -1, 2, -2, 0.5, 1e30, math.inf, math.nan, *[-math.inf] * ("gamma" not in name)], dtype)
    with backend():
        assert_same(ours(name)(x), scipys(name)(x.astype(float)).astype(dtype))


@pytest.mark.parametrize("backend", [contextlib.nullcontext, numpy_backend])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_signs_that_scipy_loses(dtype, backend):
    with backend():
        for odd in (special.erfinv, special.i1e):
            assert np.signbit(odd(np.array([-0.0, 0.0], dtype)).numpy()).tolist() == [True, False]
        assert nb.lgamma(np.array(-math.inf, dtype)).item() == math.inf
        assert [special.polygamma(n, np.array(-math.inf, dtype)).item() for n in (1, 2)] == [math.inf, -math.inf]


def test_the_evaluators_lgamma_is_exact_near_its_roots():
    x = np.array([0.51, 0.9863534891856556, 1, 1 + 1e-9, 1.4999, 1.5, 1.9997568879569254, 2, 2.49])
    with mpmath.workdps(40):
        wanted = np.array([float(mpmath.loggamma(number)) for number in x])
    with numpy_backend():
        got = nb.lgamma(x).numpy()
    assert np.all(abs(got - wanted) <= 8 * np.spacing(abs(wanted)))
    assert not np.signbit(got[[2, 7]]).any()


@pytest.mark.parametrize("name", [*FUNCTIONS, "xlogy", "xlog1py"])
def test_derivatives(name, rng):
    x = rng.uniform(0.1, 0.9, 6) if name in ("erfinv", "ndtri", "logit") else np.array([-7.3, -0.6, 0.3, 1.5, 9])
    with numpy_backend():
        check_derivatives(ours(name), [x, abs(x)] if name[0] == "x" else [x], rng)


def test_gradients_far_out_and_at_zero():
    assert_same(nb.grad(lambda x: special.log_ndtr(x).sum())(np.array([-40.0, 40])), np.array([40.02496884720726, 0]))
    assert [nb.grad(function)(0.0).item() for function in (special.i0e, special.i1e)] == [0, 0.5]
    assert [x.item() for x in nb.grad(special.xlogy, (0, 1))(0.0, 0.0)] == [0, 0]


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_a_zero_wins_over_a_logarithm(name):
    x, y = np.meshgrid([0, 2, math.nan], [0, -1, -2, 3, math.inf, math.nan])
    assert_same(ours(name)(x, y), scipys(name)(x, y))


def test_other_dtypes_and_a_gpu():
    assert_same(nb.lgamma(nb.arange(1, 4)), np.float32([0, 0, math.log(2)]))
    assert_same(nb.erfc(np.float16(1)), np.float16(math.erfc(1)))
    assert_same(special.logit(np.float32([0, 0.5]), eps=0.25), np.float32([-math.log(3), 0]))
    x = nb.tensor([-2.5, 0.25, 0.9, 11])
    for name in FUNCTIONS:
        assert_same(ours(name)(x.cuda()).cpu(), ours(name)(x))


if __name__ == "__main__":
    for name in FUNCTIONS:
        print(f"{name:9}", *(f"{dtype} {worst_error(name, dtype, 2000):.2f}" for dtype in ("float32", "float64")))
