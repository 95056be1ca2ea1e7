"""Functions whose result has a shape that depends on data, and the edges of sorting and running sums."""

import math

import numpy as np
import pytest
from helpers import assert_same

import nabla_lite as nb

SAMPLES = [
    np.array([[3, 0, 3], [0, -1, 7]]),
    np.float32([2, math.nan, -0.0, math.nan, 2, 0]),
    np.zeros((0, 2)),
    np.ones(1, bool),
]


@pytest.mark.parametrize("x", SAMPLES)
@pytest.mark.parametrize("name", ["nonzero", "unique_all", "unique_counts", "unique_inverse"])
def test_against_numpy(name, x):
    got, expected = getattr(nb, name)(x), getattr(np, name)(x)
    assert getattr(got, "_fields", None) == getattr(expected, "_fields", None)
    for pair in zip(got, expected, strict=True):
        assert_same(*pair)


def test_a_mask_reads_assigns_and_passes_gradients():
    x = nb.Tensor([[1.0, -2.0], [-3.0, 4.0]])
    y = x * 1
    y[y < 0] = x[x > 0] * 10
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([[1, 10], [40, 4]], [[11, 0], [0, 11]])
    assert nb.unique_values(y // 40).tolist() == [0, 1]


@pytest.mark.parametrize(
    "key", [np.s_[:, "m"], np.s_[..., "m", :], np.s_[None, 1:, "m", ::2], np.s_[..., "m", None, :]]
)
def test_one_number_under_a_mask_needs_no_value(run, key):
    def cleared(x, mask):
        x[tuple(mask if item == "m" else item for item in key)] = 0
        return x

    x, mask = np.ones((2, 3, 4)), np.array([True, False, True])
    assert_same(run(cleared, x, mask), cleared(x.copy(), mask))


@pytest.mark.parametrize("function", [lambda x: x[x > 0], nb.nonzero, nb.unique_values])
def test_inside_a_trace_they_raise_with_the_way_out(function):
    for wrap in (nb.jit, nb.vmap):
        with pytest.raises(RuntimeError, match=r"test_data_dependent.py.*nb.where"):
            wrap(function)(nb.ones(2, 2))


def test_nan_sorts_last(run):
    x = [2, math.nan, -math.inf, math.inf, math.nan]
    assert run(nb.argsort, x).tolist() == [2, 0, 3, 1, 4]
    assert run(lambda x: nb.topk(x, 3).indices, x).tolist() == [1, 4, 3]
    assert run(lambda x: nb.searchsorted(x, x, sorter=nb.argsort(x)), x).tolist() == [1, 3, 0, 2, 3]


def test_a_long_running_sum_and_a_product_through_zero(run):
    assert run(lambda x: nb.cumsum(x)[-1], np.ones(2**25, np.float32)).item() == 2**25
    assert run(nb.grad(lambda x: nb.cumulative_prod(x).sum()), [2.0, 0.0, 3.0]).tolist() == [1, 8, 0]


def test_randperm():
    nb.manual_seed(0)
    first, second = nb.randperm(100).tolist(), nb.randperm(100).tolist()
    assert (sorted(first), first != second) == (list(range(100)), True)
