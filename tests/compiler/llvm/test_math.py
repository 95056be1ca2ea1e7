"""The error of the vector math in ulps, over the whole range of each dtype. Run as a script, this prints it."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import nabla_lite as nb
from nabla_lite._array import activations

MOST_ULPS = 4
UNARY = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "erf", "sigmoid", "softplus"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]
NAMES = [*UNARY, "pow", "atan2", "hypot", "logaddexp"]
EXACT = ["negative", "abs", "floor", "ceil", "trunc", "round", "sign", "square", "reciprocal"]
SAMPLES = {"float32": 400_000, "float64": 3000}
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 0.5, -0.5, 2.5, -2.5, 1e30, -1e30, math.inf, -math.inf, math.nan]

# Where a library has no function of our name.
OURS = {"sigmoid": activations.sigmoid, "softplus": activations.softplus}
NUMPY = {
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
}
MPMATH = {
    "pow": mpmath.power,
    "log2": lambda x: mpmath.log(x, 2),
    "softplus": lambda x: precise_logaddexp(x, 0),
    "logaddexp": lambda x, y: precise_logaddexp(x, y),
}


def precise_logaddexp(x, y):
    return max(x, y) + mpmath.log1p(mpmath.exp(-abs(mpmath.mpf(x) - y)))


def function_of(library, exceptions, name):
    return exceptions.get(name) or getattr(library, name)


def every_magnitude(rng, dtype, count):
    values = rng.integers(256, size=count * np.dtype(dtype).itemsize, dtype=np.uint8).view(dtype)
    return np.where(np.isfinite(values), values, 1)


def arguments(name, rng, dtype, count):
    limits = np.finfo(dtype)
    reach = -math.log(limits.smallest_subnormal) + 1
    if name == "pow":  # results of every magnitude, from bases of every magnitude and bases near 1
        near_one = 1 + rng.uniform(-0.5, 1, count) * 10 ** rng.uniform(-6, 0, count)
        x = np.concat([abs(every_magnitude(rng, dtype, count)), near_one, rng.uniform(0.5, 2, count)]).astype(dtype)
        x = x[(x != 1) & (x != 0)]
        return x, (rng.uniform(-reach, reach, len(x)) / np.log(x.astype(np.float64))).astype(dtype)
    if name not in UNARY:  # unrelated operands of every magnitude, and operands of like magnitude
        x = np.concat([every_magnitude(rng, dtype, 2 * count), rng.uniform(-6.5, 6.5, count).astype(dtype)])
        y = np.concat([every_magnitude(rng, dtype, count), x[count:] * rng.uniform(-1, 1, 2 * count).astype(dtype)])
        return np.concat([x, y]), np.concat([y, x])
    parts = [every_magnitude(rng, dtype, count), rng.uniform(-reach, reach, count), rng.uniform(-6.5, 6.5, count)]
    parts += [rng.uniform(-1.5, 1.5, count), np.pi / 2 * np.round(2 ** rng.uniform(0, 34, count))]
    parts += [rng.choice([-1, 1], count) + rng.uniform(-1, 1, count) * limits.eps ** rng.uniform(0, 1, count)]
    parts += [math.log(limits.max) + np.linspace(-1, 1, 200)]
    parts += [[limits.max, limits.smallest_subnormal, 6381956970095103 * 2.0**797 if dtype == "float64" else 1]]
    x = np.concat(parts).astype(dtype)
    return (abs(x[x != 0]) if name in ("log", "log2", "log10", "sqrt") else x,)


def worst_error(name, dtype, count):
    """Against float64 NumPy for float32, and against mpmath for float64."""
    inputs = arguments(name, np.random.default_rng(0), dtype, count)
    got = function_of(nb, OURS, name)(*inputs).numpy()
    with np.errstate(all="ignore"):
        exact = function_of(np, NUMPY, name)(*(x.astype(np.float64) for x in inputs))
        finite = np.isfinite(exact.astype(dtype))
        np.testing.assert_array_equal(got[~finite], exact.astype(dtype)[~finite])
        size = abs(exact)
        if name == "logaddexp":  # it adds to the larger operand, and the two may cancel
            size = np.maximum(size, abs(np.maximum(*inputs)))
        ulp = np.spacing(np.minimum(size[finite], np.finfo(dtype).max / 1.5).astype(dtype)).astype(np.float64)
    if dtype == "float32":
        return np.max(abs(got[finite] - exact[finite]) / ulp)
    precise = function_of(mpmath, MPMATH, name)
    with mpmath.workprec(120):
        rows = zip(got[finite].tolist(), ulp.tolist(), *(x[finite].tolist() for x in inputs), strict=True)
        return np.max([float(abs(precise(*row) - ours) / unit) for ours, unit, *row in rows])


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", NAMES)
def test_error_over_the_whole_range(name, dtype):
    assert worst_error(name, dtype, SAMPLES[dtype]) <= MOST_ULPS


@pytest.mark.parametrize("dtype", SAMPLES)
def test_gelu_is_within_one_rounding_of_its_argument_and_ends_at_zero(dtype):
    (x,), eps = arguments("erf", np.random.default_rng(0), dtype, SAMPLES[dtype] // 4), np.finfo(dtype).eps
    exact = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    assert abs(activations.normal_cdf(x).numpy() - exact).max() <= eps
    assert not nb.nn.functional.gelu(x[x < -12]).numpy().any()
    edges = activations.normal_cdf(np.array([0, np.inf, -np.inf, np.nan], dtype))
    np.testing.assert_array_equal(edges.numpy(), [0.5, 1, 0, np.nan])


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", ["exp", "sigmoid", "softplus"])
def test_all_that_underflows_is_positive_zero(name, dtype):
    x = (math.log(np.finfo(dtype).smallest_subnormal) - 1) * np.linspace(1, 3, 20_000, dtype=dtype)
    assert not bits_of(function_of(nb, OURS, name)(x).numpy()).any()


def assert_same_at_the_edges(got, expected):
    np.testing.assert_allclose(got, expected, rtol=MOST_ULPS * np.finfo(expected.dtype).eps, strict=True)
    np.testing.assert_array_equal(np.signbit(got)[~np.isnan(got)], np.signbit(expected)[~np.isnan(got)])


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", UNARY + EXACT)
def test_zeros_infinities_and_nan(name, dtype):
    x = np.array(EDGES, dtype)
    with np.errstate(all="ignore"):
        expected = function_of(np, NUMPY, name)(x.astype(np.float64)).astype(dtype)
    assert_same_at_the_edges(function_of(nb, OURS, name)(x).numpy(), expected)


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", ["pow", "floor_divide", "remainder", "divide", "atan2", "hypot", "logaddexp"])
def test_every_pair_of_edge_values(name, dtype):
    x, y = np.meshgrid(np.array(EDGES, dtype), np.array(EDGES, dtype))
    with np.errstate(all="ignore"):
        assert_same_at_the_edges(getattr(nb, name)(x, y).numpy(), getattr(np, name)(x, y))


def bits_of(x):
    return np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}")


@pytest.mark.parametrize("dtype", [*SAMPLES, "float16"])
@pytest.mark.parametrize("name", [*EXACT, "signbit", "isinf", "isfinite", "copysign", "nextafter"])
def test_exact_functions_give_numpys_bits(name, dtype, rng):
    limits = np.finfo(dtype)
    with np.errstate(all="ignore"):
        edges = np.array([*EDGES, 1.5, -math.nan, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
        x = np.concat([edges, -edges, np.nextafter(edges, 0), every_magnitude(rng, dtype, 5000)])
        inputs = np.meshgrid(x, edges) if name in ("copysign", "nextafter") else [x]
        got, expected = getattr(nb, name)(*inputs).numpy(), getattr(np, name)(*inputs)
    if name == "nextafter":  # between two zeros C gives the second, and NumPy's float16 the first
        expected = np.where(inputs[0] == inputs[1], inputs[1], expected)
    np.testing.assert_array_equal(*(x if x.dtype == bool else bits_of(x) for x in (got, expected)), strict=True)


@pytest.mark.parametrize(("dtype", "most"), [("float32", 37), ("float64", 307)])
def test_the_logarithm_of_a_power_of_its_base_is_whole(dtype, most):
    exponents = np.arange(-most, most + 1)
    for function, base in [(nb.log2, 2), (nb.log10, 10)]:
        powers = np.array([float(Fraction(base) ** int(exponent)) for exponent in exponents], dtype)
        np.testing.assert_array_equal(function(powers).numpy(), exponents)


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, 4.0, -1.0, 0.5, -0.5])
def test_a_literal_exponent_gives_what_a_run_time_one_does(exponent):
    x = nb.tensor(EDGES)
    assert_same_at_the_edges(nb.jit(lambda x: x**exponent)(x).numpy(), (x**exponent).numpy())


def test_float16_conversions_are_exact(rng):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):  # on Arm, NumPy reports its signalling NaNs
        np.testing.assert_array_equal(nb.astype(nb.tensor(every), "float32").numpy(), every.astype(np.float32))
    for dtype in SAMPLES:
        finite = np.sort(every[np.isfinite(every)]).astype(dtype)
        halfway = np.append((finite[1:] + finite[:-1]) / 2, np.array([65520, *EDGES], dtype))
        x = np.concat([halfway, *(np.nextafter(halfway, end) for end in (-np.inf, np.inf)), finite])
        x = np.append(x, every_magnitude(rng, dtype, 10_000))
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(nb.tensor(x).astype("float16").numpy(), x.astype(np.float16))


if __name__ == "__main__":
    for name in NAMES:
        print(f"{name:9}", *(f"{dtype} {worst_error(name, dtype, 5 * count):.2f}" for dtype, count in SAMPLES.items()))
