"""The random state, and `multinomial`."""

import math

import numpy as np
import pytest
from helpers import counting, numpy_backend

import nabla_lite as nb


@pytest.fixture(autouse=True)
def _seeded():
    nb.manual_seed(2**64 - 3)


def test_the_state_resumes_a_jitted_function_without_a_trace(tmp_path):
    draw = nb.jit(lambda: nb.rand(3))
    draw()
    state = nb.get_rng_state()
    expected = [draw().tolist(), nb.rand(3).tolist()]
    assert state.tolist() == [2**64 - 3, 1]
    nb.save(state, tmp_path / "state")
    nb.manual_seed(1)
    with counting() as grown:
        nb.set_rng_state(nb.load(tmp_path / "state"))
        assert [draw().tolist(), nb.rand(3).tolist()] == expected
    assert grown["traces"] == 0


def test_the_state_is_a_value():
    state = np.uint64([5, 6])
    nb.set_rng_state(nb.from_numpy(state))
    state[:] = 0
    nb.get_rng_state().numpy()[:] = 0
    assert nb.get_rng_state().tolist() == [5, 6]


def test_the_state_can_be_put_back_inside_a_function(run):
    def twice():
        state, first = nb.get_rng_state(), nb.rand(3)
        nb.set_rng_state(state)
        return first, nb.rand(3)

    first, second = run(twice)
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("state", [np.zeros(5056, np.uint8), [1, 2], np.zeros(3, np.uint64)])
def test_another_kind_of_state_is_refused(state):
    with pytest.raises(ValueError, match="two uint64"):
        nb.set_rng_state(state)


WEIGHTS = np.float32([0, 1, 0, 2, 5, 0])
ROWS = np.tile(WEIGHTS, (20_000, 1))


def assert_frequencies(picks, chances):
    """Within four standard deviations, which leaves no room at a chance of 0."""
    counts, expected = np.bincount(np.ravel(picks), minlength=len(chances)), np.size(picks) * chances
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all(), (counts, expected)


def test_one_sample_needs_no_sort_and_is_the_same_everywhere():
    picks = nb.multinomial(ROWS, 1)
    assert (picks.shape, picks.dtype) == ((len(ROWS), 1), np.int64)
    assert_frequencies(picks, WEIGHTS / 8)
    assert "sort" not in nb.xpr(lambda rows: nb.multinomial(rows, 1), ROWS, stage="optimized")
    nb.manual_seed(2**64 - 3)
    assert np.array_equal(nb.jit(nb.multinomial)(ROWS, 1), picks)
    nb.manual_seed(2**64 - 3)
    with numpy_backend():
        assert np.array_equal(nb.multinomial(ROWS, 1), picks)


def test_with_replacement_at_any_scale():
    rows = np.float64([WEIGHTS, WEIGHTS[::-1]]) * [[3e307], [5e-324]]
    huge, tiny = nb.multinomial(rows, 20_000, replacement=True).numpy()
    assert_frequencies(huge, WEIGHTS / 8)
    assert_frequencies(tiny, WEIGHTS[::-1] / 8)


def test_without_replacement_each_pick_is_from_what_is_left():
    picks = nb.multinomial(ROWS, 4).numpy()
    assert (np.sort(picks[:, :3]) == [1, 3, 4]).all()
    assert (WEIGHTS[picks[:, 3]] == 0).all()
    pairs = WEIGHTS[:, None] / 8 * WEIGHTS / (8 - WEIGHTS[:, None]) * (1 - np.eye(6))
    assert_frequencies(picks[:, 0] * 6 + picks[:, 1], pairs.ravel())


def test_lanes_draw_separately():
    picks = nb.vmap(lambda weights: nb.multinomial(weights, 1))(ROWS)
    assert picks.shape == (len(ROWS), 1)
    assert_frequencies(picks, WEIGHTS / 8)


@pytest.mark.parametrize("row", [[0, 0], [-1, 2], [1, math.nan], [math.inf, 1]], ids=str)
def test_invalid_weights_raise_and_draw_nothing(row):
    weights = np.float32([[1, 1], row])
    with pytest.raises(ValueError, match="finite and not negative"):
        nb.multinomial(weights, 1)
    with pytest.raises(IndexError):
        nb.jit(nb.multinomial)(weights, 1)
    assert nb.get_rng_state().tolist()[1] == 0


@pytest.mark.parametrize(("weights", "count"), [(1.0, 1), ([], 1), ([1.0], 0), ([1.0], 2)])
def test_impossible_requests(weights, count):
    with pytest.raises(ValueError, match="multinomial"):
        nb.multinomial(weights, count)
