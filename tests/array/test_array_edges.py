"""The array functions where finite differences and random values do not reach: zeros, kinks, infinities, mistakes."""

import itertools
import math

import numpy as np
import pytest
from helpers import assert_same, kernels, numpy_backend

import nabla_lite as nb
from nabla_lite._array.activations import relu, sigmoid, softplus

INF, NAN = math.inf, math.nan


def slope(function):
    return nb.grad(lambda x: function(x).sum())


def norm(ord):
    return lambda x: nb.linalg.vector_norm(x, ord=ord)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (nb.prod, [0, 2, 3], [6, 0, 0]),
        (nb.prod, [0, 2, 0], [0, 0, 0]),
        (nb.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
        (nb.prod, [INF, 2, 3], [6, INF, INF]),
        (softplus, [0, -1000, 1000], [0.5, 0, 1]),
        (sigmoid, [0, -100, -1000, INF], [0.25, math.exp(-100), 0, 0]),
        (relu, [-1, 0, 1], [0, 0, 1]),
        (lambda x: nb.logaddexp(x, x[::-1]), [-INF, 3, 3, 0], [0, 1, 1, 2]),
        (lambda x: nb.clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 1, 1, 1, 0]),
        (lambda x: nb.clip(0.5, x, 2), [0, 0.5, 1, 3], [0, 0, 1, 0]),
        (lambda x: nb.hypot(x, x), [0], [0]),
        (lambda x: nb.atan2(x, 0), [0], [0]),
        (lambda x: nb.atan2(x, 1e200), [1e200], [5e-201]),
        (nb.asinh, [1e200], [1e-200]),
        (nb.floor, [0, 0.5, INF], [0, 0, 0]),
        (nb.std, [2, 2], [0, 0]),
        (nb.logsumexp, [-INF, 1000, 1000], [0, 0.5, 0.5]),
        *((norm(ord), [0, 0], [0, 0]) for ord in [2, 1, 3, 0.5, -1, INF, -INF]),
        (norm(0.5), [0, 4], [0, 1]),
        (norm(-1), [0, 4], [0, 0]),
    ],
)
def test_gradients_at_zeros_and_kinks(function, at, expected, run):
    np.testing.assert_allclose(run(slope(function), np.array(at, float)).numpy(), expected, rtol=1e-13)


@pytest.mark.parametrize("values", [[0, 2, 3], [0, 0, 3], [5, 0, 2, 0, 7], [0, 0, 0, 2]])
def test_second_derivatives_of_a_product_with_zeros(values):
    x = np.array(values, float)
    for row in range(len(x)):
        expected = [0 if column == row else np.delete(x, [row, column]).prod() for column in range(len(x))]
        assert nb.grad(lambda x, row=row: nb.grad(nb.prod)(x)[row])(nb.tensor(x)).tolist() == expected


def test_the_gradient_of_a_long_product(rng):
    x = np.exp(rng.uniform(-0.01, 0.01, (5003, 3)))
    assert_same(slope(lambda x: nb.prod(x, 0))(nb.tensor(x)), x.prod(0) / x, slack=100)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [(softplus, [0], [0.25]), (nb.linalg.vector_norm, [0, 2], [0.5, 0]), (nb.logsumexp, [3, 3], [0.25, -0.25])],
)
def test_second_derivatives_where_the_pieces_have_kinks(function, at, expected):
    assert_same(nb.grad(lambda x: slope(function)(x)[0])(nb.tensor(at, dtype=float)), np.array(expected))


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (relu, [NAN, -INF, INF], [NAN, 0, INF]),
        (lambda x: nb.logsumexp(x, 1), [[-INF, -INF], [INF, 0], [NAN, 0], [1e30, 0]], [-INF, INF, NAN, 1e30]),
        (lambda x: nb.clip(x, 0, 1), [NAN, -INF, INF], [NAN, 0, 1]),
        (lambda x: nb.clip(0.5, x, 1), [NAN, 2], [NAN, 1]),
        (lambda x: nb.clip(0.5, 0, x), [NAN, -2], [NAN, -2]),
        (lambda x: nb.pad(nb.exp(x), 1), [0], [0, 1, 0]),
        (nb.tril, [[NAN, NAN], [INF, 1]], [[NAN, 0], [INF, 1]]),
        (lambda x: nb.einsum("ii", x), [[1, NAN], [INF, 2]], 3),
        (lambda x: nb.var(x, correction=3), [1, 2], INF),
        (nb.var, [], NAN),
        (norm(INF), [], 0),
        (lambda x: nb.count_nonzero(x) + nb.all(x) * 10.0, [NAN, 1e-45], 12),
    ],
)
def test_nan_and_infinity(function, at, expected, run):
    assert_same(run(function, np.float32(at)), np.float32(expected))


def test_variance_far_from_zero(rng, run):
    x = (1e4 + rng.standard_normal(100_000)).astype(np.float32)
    assert_same(run(nb.var, x), np.float32(x.var(dtype=np.float64)))


def test_float16_statistics_do_not_overflow_on_the_way():
    x = np.float16([300, -300] * 500)
    assert [nb.std(x).item(), nb.linalg.vector_norm(x).item()] == [300, np.float16(300 * math.sqrt(1000))]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nb.logsumexp(x, -1),
        lambda x: x / nb.std(x, -1, keepdims=True),
        lambda x: nb.tril(nb.roll(nb.flip(nb.pad(nb.sinh(x), 1), 0), 2, 1)),
        lambda x: nb.einsum("ij,kj->ik", x, x),
    ],
)
def test_one_kernel(function, rng):
    assert kernels(function, rng.standard_normal((40, 50), np.float32)) == 1


def test_einsum_contracts_in_a_cheap_order():
    tall, wide = nb.ones(1000, 2), nb.ones(2, 1000)
    assert "1000,1000" not in nb.xpr(nb.einsum("ab,bc,cd->ad", tall, wide, tall))


def test_einsum_sums_an_ellipsis_that_the_output_leaves_out():
    assert nb.einsum("...i->i", nb.ones(2, 3, 4)).tolist() == [6] * 4


@pytest.mark.parametrize("seed", range(40))
def test_random_equations(seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("abcdE", rng.integers(1, 5, 5), strict=True))
    inputs = ["".join(rng.choice(list(lengths), rng.integers(5))) for _ in range(rng.integers(1, 6))]
    used = sorted(set("".join(inputs)))
    equation = ",".join(inputs) + ("->" + "".join(rng.permutation(used)[: rng.integers(4)])) * bool(seed % 4)
    arrays = [rng.integers(-3, 4, [lengths[letter] for letter in letters]) for letters in inputs]
    assert_same(nb.einsum(equation, *arrays), np.einsum(equation, *arrays))
    with numpy_backend():
        assert_same(nb.einsum(equation, *arrays), np.einsum(equation, *arrays))


def test_moveaxis_between_every_two_pairs_of_axes():
    x = np.zeros((2, 3, 4, 5))
    for source, destination in itertools.product(itertools.permutations(range(4), 2), repeat=2):
        assert nb.moveaxis(x, source, destination).shape == np.moveaxis(x, source, destination).shape


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda x: nb.einsum("ij,jk", x), ValueError, r"einsum: 'ij,jk' .*\(2, 3\).* 2 operands"),
        (lambda x: nb.einsum("ij->ii", x), ValueError, "einsum: .*'i' is repeated"),
        (lambda x: nb.einsum("ij->k", x), ValueError, "einsum: .*'k' is in no operand"),
        (lambda x: nb.einsum("i..j", x), ValueError, "einsum: .*at most one ellipsis"),
        (lambda x: nb.einsum(x, [0, 1]), TypeError, "einsum: the first argument"),
        (lambda x: nb.tensordot(x, x, 3), ValueError, r"tensordot: shapes \(2, 3\)"),
        (lambda x: nb.tensordot(x, x, [0, 1, 1]), ValueError, "tensordot: axes must be a count or a pair"),
        (lambda x: nb.vecdot(x, nb.ones(4, 3)), ValueError, r"vecdot: shapes \(2, 3\) and \(4, 3\)"),
        (lambda x: nb.roll(x, (1, 2, 3), (0, 1)), ValueError, r"roll: .*\(2, 3\)"),
        (lambda x: nb.moveaxis(x, (0, 1), 0), ValueError, r"moveaxis: .*\(2, 3\)"),
        (lambda x: nb.repeat(x, -1), ValueError, r"repeat: .*negative.*\(2, 3\)"),
        (lambda x: nb.repeat(x, 1.5), TypeError, "repeat: .*integers"),
        (lambda x: nb.tile(x, (2, -1)), ValueError, r"tile: .*negative.*\(2, 3\)"),
        (lambda x: nb.pad(x, (1, -1)), ValueError, r"pad: .*negative.*\(2, 3\)"),
        (lambda x: nb.pad(x, 1, "mean"), ValueError, "pad: mode 'mean'"),
        (lambda x: nb.pad(x, 1, constant_values=x), ValueError, r"pad: constant_values of shape \(2, 3\)"),
        (lambda x: nb.diff(x, n=-1), ValueError, "diff: n must be at least 0"),
        (lambda x: nb.triu(x, 0.5), TypeError, "triu: k must be an integer"),
        (lambda x: nb.sum(x, dtype=bool), TypeError, r"sum: .*bool.*\(2, 3\)"),
        (lambda x: nb.linalg.vector_norm(x, ord="fro"), TypeError, "vector_norm: ord must be a number"),
        (lambda x: nb.meshgrid(x, indexing="yx"), ValueError, "meshgrid: .*'yx'"),
        (lambda x: nb.linspace(0, x, 3), ValueError, r"linspace: .*\(2, 3\)"),
    ],
)
def test_mistakes_are_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake(nb.ones(2, 3))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint64"])
def test_a_long_sort_is_stable_at_every_edge(dtype, rng):
    x = rng.integers(0, 256, 9000 * np.dtype(dtype).itemsize, np.uint8).view(dtype)[rng.integers(9000, size=20000)]
    x[:6] = [0.0, -0.0, np.inf, np.nan, -np.nan, -0.0] if dtype[0] == "f" else 0
    assert nb.argsort(x).tolist() == np.argsort(x, kind="stable").tolist()
    assert nb.argsort(x, descending=True).tolist() == (len(x) - 1 - np.argsort(x[::-1], kind="stable")[::-1]).tolist()


def test_an_empty_tuple_is_not_the_axis_of_a_scalar():
    with pytest.raises(TypeError, match="takes one axis"):
        nb.argsort(nb.tensor(1.0), axis=())
