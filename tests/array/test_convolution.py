"""Convolutions and pooling, against finite differences and the NumPy evaluator."""

import numpy as np
import pytest
from helpers import assert_same, check_gradient, kernels, numpy_backend, temporary_bytes

import nabla_lite as nb
from nabla_lite.nn import functional

CASES = {
    "a stride that does not divide": (lambda x, w: functional.conv2d(x, w, stride=(3, 2)), (2, 2, 9, 8), (3, 2, 2, 3)),
    "padding wider than the kernel": (lambda x, w: functional.conv2d(x, w, None, 2, 4), (1, 2, 3, 4), (2, 2, 2, 2)),
    "a stride wider than the kernel": (lambda x, w: functional.conv1d(x, w, stride=4), (2, 3, 11), (2, 3, 2)),
    "all at once": (lambda x, w: functional.conv2d(x, w, None, 2, (1, 3), (2, 3), 2), (2, 4, 7, 9), (6, 2, 3, 2)),
    "transposed": (lambda x, w: functional.conv_transpose2d(x, w, None, 2, 1, 1, 2), (2, 4, 3, 4), (4, 3, 3, 4)),
    "overlap-add": (lambda x, w: functional.conv2d(x, w, None, (2, 3), (1, 0)), (2, 3, 8, 12), (32, 3, 3, 5)),
    "overlap-add, dilated": (lambda x, w: functional.conv1d(x, w, None, 2, 5, 3, 2), (2, 4, 9), (64, 2, 3)),
    "channels last": (lambda x, w: nb.ops.conv(x, w, stride=2), (2, 6, 5, 3), (3, 3, 3, 4)),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_equal_finite_differences(case, rng):
    function, *shapes = CASES[case]
    arrays = list(map(rng.standard_normal, shapes))
    kernels(function, *arrays)
    check_gradient(function, arrays, rng)


def test_second_derivatives(rng):
    function, *shapes = CASES["all at once"]
    slope = nb.grad(lambda x, w: (function(x, w) ** 2).sum(), argnums=(0, 1))
    with numpy_backend():
        check_gradient(lambda x, w: nb.concat([g.flatten() for g in slope(x, w)]), [*map(rng.random, shapes)], rng)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_vmap(in_axes, rng):
    def function(x, w):
        return functional.max_pool2d(CASES["all at once"][0](x, w), 2, 1)

    x, w = rng.standard_normal((3, 2, 4, 7, 9)), rng.standard_normal((3, 6, 2, 3, 2))
    operands = [array if axis == 0 else array[0] for array, axis in zip((x, w), in_axes, strict=True)]
    with numpy_backend():
        lanes = [function(x[n * (in_axes[0] == 0)], w[n * (in_axes[1] == 0)]).numpy() for n in range(3)]
    assert_same(nb.vmap(function, in_axes)(*operands), np.stack(lanes), slack=10)


def test_both_spellings_are_one_primitive():
    first = nb.xpr(functional.conv2d, nb.ones(1, 2, 5, 5), nb.ones(3, 2, 3, 3))
    second = nb.xpr(nb.ops.conv, nb.ones(1, 5, 5, 2), nb.ones(3, 3, 2, 3))
    assert first.count("= conv(") == second.count("= conv(") == 1


def test_no_matrix_of_patches_is_built():
    x, w = nb.ones(8, 16, 30, 30), nb.ones(16, 16, 5, 5)
    temporaries = temporary_bytes(lambda x, w: functional.conv2d(x, w, padding=2), x, w)
    assert temporaries < 3 * 4 * x.size  # patches would be 25 times the input


def test_a_long_inner_axis_and_ragged_tiles(rng):
    x, w = (rng.standard_normal(shape).astype("float32") for shape in ((3, 37, 13, 11), (21, 37, 3, 3)))
    kernels(nb.grad(lambda x, w: (functional.conv2d(x, w, padding=1) ** 2).sum(), (0, 1)), x, w)


def test_integers_halves_and_an_empty_batch():
    assert functional.conv1d(nb.arange(4).reshape(1, 1, 4), nb.tensor([[[1, 10]]])).tolist() == [[[10, 21, 32]]]
    half = functional.avg_pool1d(nb.full((1, 4), 60000.0, dtype="float16"), 2)
    assert_same(half, np.full((1, 2), 60000, "float16"))
    weight = nb.ones(2, 3, 3, 3, requires_grad=True)
    empty = functional.max_pool2d(functional.conv2d(nb.ones(0, 3, 6, 6), weight), 2)
    empty.sum().backward()
    assert empty.shape == (0, 2, 2, 2)
    assert_same(weight.grad, np.zeros((2, 3, 3, 3), "float32"))


def test_a_tie_sends_the_gradient_to_the_first():
    x = nb.ones(1, 2, 4, requires_grad=True)
    functional.max_pool2d(x, 2).sum().backward()
    assert x.grad.tolist() == [[[1, 0, 1, 0], [0, 0, 0, 0]]]


def test_pooling_keeps_nan_and_infinity():
    x = nb.tensor([[1, np.nan, -np.inf, -np.inf, np.inf, 0]])
    assert_same(functional.max_pool1d(x, 2), np.float32([[np.nan, -np.inf, np.inf]]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nb.nn.Conv2d(3, 4, 3)(nb.ones(1, 2, 8, 8)), r"needs 3 input channels.*\(1, 2, 8, 8\) has 2"),
        (lambda: nb.nn.Conv2d(3, 4, 3)(nb.ones(8, 8)), r"\(N, C, H, W\) or \(C, H, W\), not \(8, 8\)"),
        (lambda: nb.nn.Conv2d(3, 4, 5)(nb.ones(3, 4, 4)), "does not fit"),
        (lambda: nb.nn.Conv2d(3, 4, 3, groups=2), "do not split into 2 groups"),
        (lambda: nb.nn.Conv2d(3, 4, 3, stride=2, padding="same"), "needs a stride of 1"),
        (lambda: nb.nn.Conv2d(3, 4, (3, 3, 3)), "kernel_size must be one integer or 2"),
        (lambda: nb.nn.ConvTranspose2d(3, 4, 3, output_padding=1)(nb.ones(3, 4, 4)), "must be less than stride"),
        (lambda: nb.nn.MaxPool2d(4)(nb.ones(1, 3, 3)), "does not fit"),
        (lambda: nb.nn.AvgPool2d(2, padding=2)(nb.ones(1, 3, 3)), "at most half"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("stride", [1, 2])
def test_a_small_image_with_many_channels(stride, rng):
    def loss(x, w):
        return (functional.conv2d(x, w, stride=stride, padding=1) ** 2).sum()

    arrays = rng.standard_normal((2, 5, 7, 7)), rng.standard_normal((256, 5, 3, 3))
    kernels(nb.grad(loss, argnums=(0, 1)), *arrays)
