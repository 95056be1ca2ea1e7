"""Without `jit`, a loop over changing sizes stops compiling."""

import numpy as np
import pytest
from helpers import counting, numpy_backend

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional

SIZES = [5, 9, 14, 6, 23, 11, 3, 8, 64, 33, 17, 130, 7, 4]
SETTLED = 7  # calls


def step(model, optimizer, x):
    optimizer.zero_grad()
    loss = functional.cross_entropy(model(x), nb.arange(x.shape[0], device=x.device) % 3)
    loss.backward()
    optimizer.step()
    return loss


@pytest.mark.usefixtures("checked")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_training_loop(rng, device):
    def losses():
        nb.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 3)).to(device)
        optimizer = nb.optim.SGD(model.parameters(), 0.1)
        for position, x in enumerate(batches):
            with counting() as grown:
                yield step(model, optimizer, nb.tensor(x, device=device)).item()
            assert position < SETTLED or grown["compiled"] == grown["loaded"] == 0

    batches = [rng.standard_normal((n, 4), np.float32) for n in SIZES]
    got = list(losses())
    with numpy_backend():
        np.testing.assert_allclose(got, list(losses()), 1e-5)


@pytest.mark.usefixtures("checked")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: nb.concat([x[1:], x[:-1] * 2], axis=1).std(0),
        lambda x: functional.scaled_dot_product_attention(*[x[None]] * 3, is_causal=True),
        lambda x: nb.flip(x.reshape(-1).cumsum(0))[::2],
        lambda x: functional.conv1d(x.T[None], nb.ones(2, 6, 3), stride=2, padding=1),
        lambda x: nb.grad(lambda x: nb.scan(lambda h, row: (nb.tanh(h + row), h), x[0], x)[1].sum())(x),
    ],
)
def test_other_loops(rng, function):
    for position, n in enumerate(SIZES):
        x = nb.tensor(rng.standard_normal((n, 6), np.float32))
        with counting() as grown:
            got = function(x).numpy()
        with numpy_backend():
            np.testing.assert_allclose(got, function(x).numpy(), 1e-4, 1e-5)
        assert position < SETTLED or grown["compiled"] == grown["loaded"] == 0


def test_numbers_that_changed_in_step_may_part():
    pairs = [*((n, n) for n in range(3, 9)), (4, 9), (9, 4), (12, 12), (2, 7)]
    assert [(nb.ones(n)[:, None] * nb.full((m,), 2.0)).sum().item() for n, m in pairs] == [2 * n * m for n, m in pairs]


def test_pictures_of_any_size_through_strides(rng):
    """The lengths are then quotients and multiples of one another, and for a while some are equal by chance."""
    model, compiling = nn.Sequential(nn.Conv2d(2, 4, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.GroupNorm(2, 4)), []
    for height, width, batch in rng.integers((9, 9, 2), (60, 60, 9), (20, 3)):
        x = nb.tensor(rng.standard_normal((batch, 2, height, width), np.float32))
        slope = nb.grad(lambda x: nb.sin(model(x)).sum())
        with counting() as grown:
            got = slope(x).numpy()
        with numpy_backend():
            np.testing.assert_allclose(got, slope(x).numpy(), 1e-3, 1e-5)
        compiling.append(grown["compiled"] + grown["loaded"] > 0)
    assert sum(compiling) <= SETTLED
