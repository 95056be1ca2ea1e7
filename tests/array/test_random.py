"""Random numbers: one stream, however it is computed."""

import math

import numpy as np
import pytest
from helpers import assert_same, numpy_backend, temporary_bytes

import nabla_lite as nb
from nabla_lite._tracing.recording import record
from nabla_lite.compiler.primitives.random import high_product, threefry


@pytest.fixture(autouse=True)
def _seeded():
    nb.manual_seed(0)


def test_threefry_gives_the_published_answers():
    keys = nb.tensor(np.uint64([0, 2**64 - 1, 0x03707344_13198A2E]))
    counters = nb.tensor(np.uint64([0, 2**64 - 1, 0x85A308D3_243F6A88]))
    expected = [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]
    assert record(threefry(keys._node, counters._node)).tolist() == expected


def test_high_product(rng):
    a, b = rng.integers(2**64, size=(2, 99), dtype=np.uint64)
    expected = [x * y >> 64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert record(high_product(nb.tensor(a)._node, nb.tensor(b)._node)).tolist() == expected


def draws():
    return nb.rand(70_000), nb.rand(70_000), nb.randn(3, 5), nb.randint(-3, 1000, (40,))


def test_the_stream_does_not_depend_on_jit_or_the_back_end():
    def two_calls(function):
        nb.manual_seed(7)
        return [x.numpy() for _ in range(2) for x in function()]

    plain = two_calls(draws)
    assert len({x.tobytes() for x in plain}) == 8
    assert all(map(np.array_equal, two_calls(nb.jit(draws)), plain))
    with numpy_backend():
        for got, expected in zip(two_calls(draws), plain, strict=True):
            assert_same(got, expected)
    nb.manual_seed(8)
    assert not np.array_equal(draws()[0], plain[0])


def distance_from(cumulative, samples):
    """Kolmogorov-Smirnov, scaled so that 1.95 is passed by chance one time in a thousand."""
    ordered = np.sort(samples.numpy().astype(np.float64))
    return np.abs(cumulative(ordered) - (np.arange(len(ordered)) + 0.5) / len(ordered)).max() * math.sqrt(len(ordered))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distributions(dtype):
    uniform, normal = nb.rand(200_000, dtype=dtype), nb.randn(200_000, dtype=dtype)
    assert (uniform.dtype, normal.dtype, uniform.min().item() >= 0, uniform.max().item() < 1) == (
        dtype,
        dtype,
        True,
        True,
    )
    assert distance_from(lambda x: x, uniform) < 1.95
    assert distance_from(np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2), normal) < 1.95
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01


def test_float16_stays_below_one():
    assert nb.rand(100_000, dtype="float16").max().item() == 1 - 2**-11


def test_randint():
    values, counts = np.unique(nb.randint(-2, 3, (50_000,), dtype="int8"), return_counts=True)
    assert (values.tolist(), values.dtype, np.abs(counts - 10_000).max() < 400) == ([-2, -1, 0, 1, 2], np.int8, True)
    assert set(nb.randint(2, (99,)).tolist()) == {0, 1}
    for bounds in [(3, 3), (0, 2**63 + 1)]:
        with pytest.raises(ValueError, match="randint"):
            nb.randint(*bounds, (2,))


def dropout(x):
    return nb.where(nb.rand(x.shape) < 0.5, x * 2, 0)


@pytest.mark.parametrize("wrap", [lambda function: function, nb.checkpoint, nb.jit], ids=["plain", "checkpoint", "jit"])
def test_the_gradient_of_dropout_uses_the_forward_mask(run, wrap):
    def both(x):
        y, pullback = nb.vjp(wrap(dropout), x)
        return y, pullback(x)[0]

    y, slope = run(both, np.ones(999, np.float32))
    assert 400 < np.count_nonzero(y) < 600
    assert y.tolist() == slope.tolist()


def test_numbers_are_drawn_inside_the_kernel_that_uses_them():
    x = nb.ones(300, 300).realize()
    assert temporary_bytes(lambda x: dropout(x).sum(1), x) <= 64


def test_lanes_and_steps_draw_different_numbers(run):
    def everywhere(x):
        def steps(x):
            return nb.scan(lambda _, y: (None, nb.cond(y > 0, lambda: nb.rand(2), lambda: nb.zeros(2))), None, x)[1]

        return nb.concat([nb.vmap(nb.vmap(steps))(x), nb.vmap(nb.vmap(steps))(x), nb.rand(5)], axis=None)

    drawn = run(everywhere, np.ones((2, 3, 4), np.float32)).tolist()
    assert len(set(drawn)) == len(drawn) == 101


def test_a_scan_draws_what_a_loop_draws():
    scanned = nb.scan(lambda _, __: (None, nb.rand(3)), None, length=4)[1], nb.rand(3)
    nb.manual_seed(0)
    assert [*scanned[0].tolist(), scanned[1].tolist()] == [nb.rand(3).tolist() for _ in range(5)]
