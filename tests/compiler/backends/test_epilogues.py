"""Maps that take sums from their registers. `kernels` checks values against the NumPy evaluator."""

import numpy as np
import pytest
from helpers import assert_same, kernels, typical

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu import kernel
from nabla_lite.nn import functional

pytestmark = pytest.mark.usefixtures("checked")


@pytest.fixture
def planned(monkeypatch):
    """The epilogues of the kernels that the test compiles."""
    found, plan = [], kernel.plan_epilogue

    def recording(*arguments):
        found.extend(filter(None, [epilogue := plan(*arguments)]))
        return epilogue

    monkeypatch.setattr(kernel, "plan_epilogue", recording)
    return found


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(67, 19, 48), (301, 601, 272), (53, 24, 16)])
def test_a_bias_a_scale_for_each_row_and_a_residual(rows, inner, columns, dtype, planned, rng):
    def layer(x, w, bias, scale, residual):
        y = (x @ w * inner**-0.5 + bias) * scale
        return y.relu() + residual, y > 1000

    shapes = (rows, inner), (inner, columns), columns, (rows, 1), (rows, columns)
    assert kernels(layer, *(rng.standard_normal(shape, dtype) for shape in shapes)) == 1
    assert planned


def test_sums_that_are_read_again_stay_in_the_tile(rng):
    def centred(x, w):
        y = x @ w
        return y + 1, y - y.mean(-1, keepdims=True)

    assert kernels(centred, rng.standard_normal((71, 21), np.float32), rng.standard_normal((21, 32), np.float32)) == 1


def test_an_update_in_place_reaches_the_last_row_once(planned, rng):
    x, w, total = (rng.standard_normal(shape, np.float32) for shape in ((59, 23), (23, 32), (59, 32)))
    accumulated = nb.tensor(total)
    step = nb.jit(lambda x, w: accumulated.add_(x @ w).shape)
    for _ in range(5):
        step(nb.tensor(x), nb.tensor(w))
    wanted = total + 5 * x @ w
    assert_same(accumulated, wanted, slack=10, terms=typical(wanted))
    assert planned


@pytest.mark.parametrize(("channels", "side", "step"), [(48, 11, 1), (32, 21, 2)])
def test_a_depthwise_convolution(channels, side, step, planned, rng):
    def block(x, w, bias):
        y = functional.conv2d(x.permute(0, 3, 1, 2), w, bias, step, groups=channels)
        return y.clamp(0, 6).permute(0, 2, 3, 1)

    shapes = (2, side, side, channels), (channels, 1, 3, 3), channels
    kernels(block, *(rng.standard_normal(shape, np.float32) for shape in shapes))
    assert planned
