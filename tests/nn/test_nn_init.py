"""The initialisers draw from the distributions that they name."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import init

SHAPE = (40, 100, 5)  # a fan-in of 500 and a fan-out of 200


def uniform(low, high):
    return lambda x: np.clip((x - low) / (high - low), 0, 1)


def normal(mean, std, low=-math.inf, high=math.inf):
    cdf = np.vectorize(NormalDist(mean, std).cdf)
    return lambda x: (cdf(x) - cdf(low)) / (cdf(high) - cdf(low))


@pytest.mark.parametrize(
    ("fill", "arguments", "cdf"),
    [
        (init.uniform_, (-1, 3), uniform(-1, 3)),
        (init.normal_, (1, 2), normal(1, 2)),
        (init.trunc_normal_, (), normal(0, 1, -2, 2)),
        (init.trunc_normal_, (0, 0.02), normal(0, 0.02)),
        (init.trunc_normal_, (1, 0.5, 3.5, 9), normal(1, 0.5, 3.5, 9)),
        (init.xavier_uniform_, (2,), uniform(-2 * (6 / 700) ** 0.5, 2 * (6 / 700) ** 0.5)),
        (init.xavier_normal_, (), normal(0, (2 / 700) ** 0.5)),
        (init.kaiming_uniform_, (5**0.5,), uniform(-(500**-0.5), 500**-0.5)),
        (init.kaiming_normal_, (0, "fan_out", "relu"), normal(0, 0.1)),
    ],
)
def test_distribution(fill, arguments, cdf):
    nb.manual_seed(0)
    parameter = nn.Parameter(nb.zeros(SHAPE))
    assert fill(parameter, *arguments) is parameter
    assert (parameter.requires_grad, parameter.is_leaf(), parameter.dtype) == (True, True, np.float32)
    levels = cdf(np.sort(parameter.numpy().astype(float), axis=None))
    assert np.abs(levels - np.linspace(0, 1, levels.size)).max() < 2 / levels.size**0.5  # Kolmogorov and Smirnov's test


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 2, 2), (0, 3)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(nn.Parameter(nb.zeros(shape)), 2).flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), np.full(min(matrix.shape), 2), rtol=1e-6)


def test_a_slice_or_the_data_can_be_filled():
    parameter = nn.Parameter(nb.full(4, 7.0))
    init.ones_(parameter.data)
    init.constant_(parameter[1:3], 5)
    init.zeros_(parameter.data[:1])
    assert (parameter.tolist(), parameter.is_leaf()) == ([0, 5, 5, 1], True)


def test_a_seed_fixes_a_model():
    weights = []
    for seed in (1, 1, 2):
        nb.manual_seed(seed)
        weights.append(nn.Linear(3, 2).weight.tolist())
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize(("like", "plain"), [(nb.rand_like, nb.rand), (nb.randn_like, nb.randn)])
def test_draws_in_the_image_of_a_tensor(like, plain):
    nb.manual_seed(0)
    expected = plain(2, 3, dtype="float64").numpy()
    nb.manual_seed(0)
    np.testing.assert_array_equal(like(np.ones((2, 3))), expected, strict=True)
