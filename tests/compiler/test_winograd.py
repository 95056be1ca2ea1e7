"""Wide 3 x 3 convolutions, and their gradients, against the NumPy evaluator's plain sums."""

import numpy as np
import pytest
from helpers import assert_same, counting, kernels, numpy_backend, temporary_bytes, typical

import nabla_lite as nb
from nabla_lite.nn import functional

pytestmark = pytest.mark.usefixtures("checked")


def with_gradients(x, w, dy, padding=1):
    y, pull_back = nb.vjp(lambda x, w: functional.conv2d(x, w, padding=padding), x, w)
    return y, *pull_back(dy)


def operands(rng, examples, channels, outputs, height, width, padding=(1, 1)):
    lengths = height + 2 * padding[0] - 2, width + 2 * padding[1] - 2
    shapes = (examples, channels, height, width), (outputs, channels, 3, 3), (examples, outputs, *lengths)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def products(function, *arrays):
    """The multiplications and additions of the kernels that run."""
    with nb.profile() as profile:
        nb.jit(function)(*map(nb.tensor, arrays))
    recording = profile._recording
    return sum(launch.summary.flops * count for launch, count in recording.calls.items())


@pytest.mark.parametrize(
    ("sizes", "padding"),
    [
        pytest.param((3, 67, 72, 9, 12), (2, 0), id="odd lengths"),
        pytest.param((1, 64, 64, 64, 61), (1, 1), id="bands of rows"),
        pytest.param((66, 64, 64, 7, 8), (1, 1), id="groups of examples"),
    ],
)
def test_values_and_gradients(sizes, padding, rng):
    def function(*tensors):
        return with_gradients(*tensors, padding)

    _, w, dy = arrays = operands(rng, *sizes, padding)
    kernels(function, *arrays)
    assert products(function, *arrays) < 0.7 * 3 * 2 * dy.size * w[0].size


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
def test_infinities_are_those_of_the_plain_sum(position, value, rng):
    arrays = [array / 100 for array in operands(rng, 3, 67, 72, 9, 12)]
    arrays[position][1, 2, 1, 1] = value
    arrays[position][1, 2, 1, 2] = -value  # their difference overflows
    kernels(with_gradients, *arrays)


def test_a_masked_kernel_sees_nothing_through_its_mask(rng):
    x, w, dy = operands(rng, 3, 67, 72, 9, 12)
    w[:, :, 2], x[:, :, :5], dy[:, :, 5:] = 0, 0, 0
    y, dx, _ = nb.jit(with_gradients)(*map(nb.tensor, (x, w, dy)))
    assert (y[:, :, 4].any(), y[:, :, 5].all()) == (False, True)
    assert (dx[:, :, 5].any(), dx[:, :, 4].all()) == (False, True)


def test_temporaries_do_not_grow_with_the_transforms():
    x, w = nb.ones(16, 64, 128, 128), nb.ones(64, 64, 3, 3)
    temporaries = temporary_bytes(lambda x, w: functional.conv2d(x, w, padding=1), x, w)
    assert temporaries < 2.5 * 4 * x.size  # the padded image and the result. Transformed whole, they would be 8 more.


@pytest.mark.parametrize("side", [6, 32])
def test_a_new_number_of_examples_needs_no_new_program(side, rng):
    jitted, traces = nb.jit(with_gradients, dynamic=True), []
    for examples in (9, 10, 2, 5):
        tensors = list(map(nb.tensor, operands(rng, examples, 64, 64, side, side)))
        with counting() as grown:
            results = jitted(*tensors)
        traces.append(grown["traces"])
        with numpy_backend():
            for got, wanted in zip(results, with_gradients(*tensors), strict=True):
                assert_same(got, wanted, slack=10, terms=typical(wanted))
    assert traces[2:] == [0, 0]
