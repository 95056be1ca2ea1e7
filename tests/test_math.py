"""The error of the vector math in ulps, over the whole range of each dtype. `python tests/test_math.py` prints it."""

import math

import mpmath
import numpy as np
import pytest

import nabla_lite as nb

MOST_ULPS = 4
NAMES = ["exp", "log", "tanh", "erf", "sin", "cos", "sqrt", "pow"]
SAMPLES = {"float32": 400_000, "float64": 3000}
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 0.5, -0.5, 2.5, -2.5, 1e30, -1e30, math.inf, -math.inf, math.nan]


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
    parts = [every_magnitude(rng, dtype, count), rng.uniform(-reach, reach, count), rng.uniform(-6.5, 6.5, count)]
    parts += [rng.uniform(-1.5, 1.5, count), np.pi / 2 * np.round(2 ** rng.uniform(0, 34, count))]
    parts += [[limits.max, limits.smallest_subnormal, 6381956970095103 * 2.0**797 if dtype == "float64" else 1]]
    x = np.concat(parts).astype(dtype)
    return (abs(x[x != 0]) if name in ("log", "sqrt") else x,)


def worst_error(name, dtype, count):
    """Against float64 NumPy for float32, and against mpmath for float64."""
    inputs = arguments(name, np.random.default_rng(0), dtype, count)
    got = getattr(nb, name)(*inputs).numpy()
    with np.errstate(all="ignore"):
        function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
        exact = function(*(x.astype(np.float64) for x in inputs))
        finite = np.isfinite(exact.astype(dtype))
        np.testing.assert_array_equal(got[~finite], exact.astype(dtype)[~finite])
        ulp = np.spacing(np.minimum(abs(exact[finite]), np.finfo(dtype).max / 1.5).astype(dtype)).astype(np.float64)
    if dtype == "float32":
        return np.max(abs(got[finite] - exact[finite]) / ulp)
    precise = getattr(mpmath, "power" if name == "pow" else name)
    with mpmath.workprec(120):
        rows = zip(got[finite].tolist(), ulp.tolist(), *(x[finite].tolist() for x in inputs), strict=True)
        return np.max([float(abs(precise(*row) - ours) / unit) for ours, unit, *row in rows])


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", NAMES)
def test_error_over_the_whole_range(name, dtype):
    assert worst_error(name, dtype, SAMPLES[dtype]) <= MOST_ULPS


def assert_same_at_the_edges(got, expected):
    np.testing.assert_allclose(got, expected, rtol=MOST_ULPS * np.finfo(expected.dtype).eps, strict=True)
    np.testing.assert_array_equal(np.signbit(got)[~np.isnan(got)], np.signbit(expected)[~np.isnan(got)])


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", [*NAMES[:-1], "negative", "abs"])
def test_zeros_infinities_and_nan(name, dtype):
    x = np.array(EDGES, dtype)
    with np.errstate(all="ignore"):
        expected = np.array(list(map(math.erf, EDGES)), dtype) if name == "erf" else getattr(np, name)(x)
    assert_same_at_the_edges(getattr(nb, name)(x).numpy(), expected)


@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("name", ["pow", "floor_divide", "remainder", "divide"])
def test_every_pair_of_edge_values(name, dtype):
    x, y = np.meshgrid(np.array(EDGES, dtype), np.array(EDGES, dtype))
    with np.errstate(all="ignore"):
        assert_same_at_the_edges(getattr(nb, name)(x, y).numpy(), getattr(np, name)(x, y))


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, 4.0, -1.0, 0.5, -0.5])
def test_a_literal_exponent_gives_what_a_run_time_one_does(exponent):
    x = nb.tensor(EDGES)
    assert_same_at_the_edges(nb.jit(lambda x: x**exponent)(x).numpy(), (x**exponent).numpy())


def test_float16_conversions_are_exact(rng):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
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
        print(f"{name:5}", *(f"{dtype} {worst_error(name, dtype, 5 * count):.2f}" for dtype, count in SAMPLES.items()))
