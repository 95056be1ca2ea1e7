"""Counts kernels. `kernels` also checks each result against the NumPy evaluator."""

import numpy as np
import pytest
from helpers import counting, kernels, layer_norm, softmax, temporary_bytes

import nabla_lite as nb

ROWS = [(7,), (5, 10), (300, 257), (4, 33, 768), (6, 50_000)]


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", ROWS)
def test_softmax_and_layer_norm_are_one_kernel_each(normal, shape):
    assert kernels(softmax, normal(*shape)) == 1
    assert kernels(layer_norm, normal(*shape), normal(shape[-1]), normal(shape[-1])) == 1


@pytest.mark.parametrize(("shape", "axis"), [((8, 21, 500), 1), ((30, 40), 0), ((300, 2000), 0)])
def test_softmax_along_another_axis_is_one_kernel(normal, shape, axis):
    assert kernels(lambda x: softmax(x, axis), normal(*shape)) == 1


@pytest.mark.parametrize(
    ("x", "columns"), [((5, 7), 3), ((256, 784), 512), ((4, 33, 70), 300), ((70,), 9), ((99, 8), 1)]
)
def test_a_dense_layer_is_one_kernel(normal, x, columns):
    w = normal(x[-1], columns) / x[-1]
    assert kernels(lambda x, w, b: nb.tanh(x @ w + b), normal(*x), w, normal(columns)) == 1


def test_the_same_without_jit(normal):
    x, w, b = map(nb.tensor, (normal(64, 100), normal(100, 100), normal(100)))
    for result in (softmax(x), layer_norm(x, b, b), nb.tanh(x @ w + b)):
        with counting() as grown:
            result.realize()
        assert grown["launched"] == 1


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x, y: nb.exp(x.T[::-1, 1:] * y[1:].T).reshape(-1, 16).sum(1), 1),  # maps and views into a reduction
        (lambda x, y: nb.concat([x, y * 2], 1).max(1), 1),
        (lambda x, y: (x[nb.arange(30)] * 2).sum(1), 1),
        (lambda x, y: (x.sum(1), x.max(1), (x * y).mean(1), x.argmax(1)), 1),  # several reductions of one row
        (lambda x, y: (x + y, x * y, x - 1), 1),  # siblings
        (lambda x, y: (x + 1, y + 1), 2),  # strangers
        (lambda x, y: (x.sum(), nb.exp(x)), 2),  # the second kernel adds up the tiles' sums
        (lambda x, y: x - x.mean(), 3),
        (lambda x, y: (x @ y.T, nb.tanh(x @ y.T / 256)), 1),
        (lambda x, y: softmax(x @ y[:10].T / 16), 1),
        (lambda x, y: softmax(x[:, :32] @ y[:, :32].T / 8) @ y[:, :32], 1),  # attention: two matmuls
        (lambda x, y: (x @ y.T).T + 1, 2),
        (lambda x, y: x.reshape(-1), 0),
        (lambda x, y: x * 1 - 0, 0),
    ],
)
def test_kernel_counts(normal, function, count):
    assert kernels(function, normal(200, 256), normal(200, 256)) == count


def test_an_optimiser_update_is_one_kernel(normal):
    def adam(p, g, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v * v + 0.001 * g * g
        return p - 0.01 * m / (nb.sqrt(v) + 1e-8), m, v

    arrays = [normal(300, 500) for _ in range(4)]
    assert kernels(adam, *arrays) == 1
    assert "tile0" not in nb.xpr(adam, *arrays, stage="loops")


def test_the_gradient_of_layer_norm_reads_its_rows_in_one_kernel(normal):
    slopes = nb.grad(lambda x, w, b, target: ((layer_norm(x, w, b) - target) ** 2).mean(), argnums=(0, 1, 2))
    assert kernels(slopes, normal(2048, 96), normal(96), normal(96), normal(2048, 96)) == 3  # and two column totals


def test_fusion_makes_no_cycle(normal):
    def function(x):
        y = nb.exp(x)
        return y, y + y.T @ y / 300

    assert kernels(function, normal(300, 300)) == 2


def test_a_dear_value_is_computed_once_and_a_cheap_one_again(normal):
    x = normal(300, 300)
    assert nb.xpr(lambda x: nb.exp(x) + nb.exp(x).T, x, stage="loops").count("exp(") == 1
    assert nb.xpr(lambda x: -x * (-x).T, x, stage="loops").count("negative(") == 2


def test_equal_layers_compile_once_and_share_memory(normal):
    def network(x, weights):
        for w in weights:
            x = nb.tanh(x @ w)
        return x

    x, weights = normal(53, 301), [normal(301, 301) for _ in range(12)]
    with counting() as grown:
        nb.jit(network)(x, weights)
    assert (grown["compiled"], grown["launched"]) == (1, 12)
    assert temporary_bytes(network, x, weights) < 2.01 * x.nbytes


def test_a_short_last_axis_is_written_out(rng):
    def energy(x):
        gaps = x[:, None] - x[None]
        return (1 / nb.sqrt((gaps * gaps).sum(-1) + 0.1)).sum()

    points = rng.standard_normal((600, 3))
    kernels(nb.grad(energy), points)
    assert "[600,600,3]" not in nb.xpr(nb.grad(energy), points, stage="optimized")


def test_what_follows_a_convolution_keeps_its_layout(rng):
    def block(x, w):
        pooled = nb.nn.functional.max_pool2d(nb.nn.functional.conv2d(x, w, padding=1).relu(), 2)
        return nb.nn.functional.conv2d(pooled - pooled.mean((0, 2, 3), keepdims=True), w, padding=1).square().sum()

    x, w = rng.standard_normal((5, 16, 30, 30)), rng.standard_normal((16, 16, 3, 3))
    kernels(nb.grad(block, (0, 1)), x, w)
    assert "f64[1,5,17,17,16] = copy" in nb.xpr(block, x, w, stage="optimized")


@pytest.mark.parametrize("step", [2, -1, -2, 5])
def test_strided_vectors_with_and_without_padding(step, rng):
    kernels(lambda x: (x[:, ::step] * 2, nb.pad(x[::step].T, 9) + 1), rng.standard_normal((70, 90)))


def test_results_too_large_for_the_cache_are_streamed(rng):
    def function(x):
        return x * 2, x[:, 1:] + 1, x > 0, nb.nn.functional.softmax(x, -1)

    x = rng.standard_normal((1031, 1024)).astype("float32")
    kernels(function, x)
    assert "nontemporal" in nb.xpr(function, x, stage="llvm")
    assert "nontemporal" not in nb.xpr(function, x[:100], stage="llvm")


def test_matmuls_of_one_shape_in_a_kernel_share_their_code(rng):
    def layers(x, *weights):
        for weight in weights:
            x = nb.tanh(x @ weight)
        return x

    arrays = [rng.standard_normal(shape) / 4 for shape in [(1000, 24), *[(24, 24)] * 6]]
    assert kernels(layers, *arrays) == 1
    code = nb.xpr(layers, *arrays, stage="llvm")
    assert code.count("call void @stage") == 6
    assert code.count("define internal void @stage") <= 2  # the first reads an argument, and the others a tile


def test_a_small_result_with_a_long_inner_axis_is_split(rng):
    a, b = rng.standard_normal((2, 5, 6150)), rng.standard_normal((2, 7, 6150))
    kernels(lambda a, b: a @ b.mT, a, b)
    assert "f64[2,6,5,7] = matmul" in nb.xpr(lambda a, b: a @ b.mT, a, b, stage="optimized")
