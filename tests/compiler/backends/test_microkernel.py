"""Each way that a CPU's matmul can run its inner loop. Widths are in vectors, so that every CPU takes each of them."""

import numpy as np
import pytest
from helpers import assert_same, kernels, numpy_backend, typical

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu import kernel
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.backends.cpu.strips import is_regular
from nabla_lite.compiler.ir import FLOAT32
from nabla_lite.compiler.loops.index import Index, Var
from nabla_lite.compiler.loops.ir import Loop
from nabla_lite.nn import functional

pytestmark = pytest.mark.usefixtures("checked")
LANES = host().lanes(FLOAT32)


def recorded(monkeypatch, name):
    """What that function of the code generator returns during the test."""
    found, plan = [], getattr(kernel, name)

    def recording(*arguments):
        found.append(plan(*arguments))
        return found[-1]

    monkeypatch.setattr(kernel, name, recording)
    return found


@pytest.fixture
def plans(monkeypatch):
    return recorded(monkeypatch, "MatmulPlan")


def check_frozen(function, x):
    got = nb.jit(function, freeze=True)(nb.tensor(x))
    with numpy_backend():
        wanted = nb.jit(function)(nb.tensor(x))
    assert_same(got, wanted, slack=10, terms=typical(wanted))


@pytest.mark.parametrize(("inner", "takes_pairs"), [(18, True), (602, True), (19, False), (6, False)])
@pytest.mark.parametrize("rows", [132, 131])
def test_one_vector_of_columns_takes_steps_in_pairs(rows, inner, takes_pairs, plans, rng):
    x, w = rng.standard_normal((rows, inner), np.float32), rng.standard_normal((inner, LANES), np.float32)
    kernels(lambda x, w: (x @ w).relu(), x, w)
    assert {plan.takes_pairs for plan in plans} == {takes_pairs}


def test_an_infinity_in_a_pair_reaches_only_its_own_row(plans):
    x, w = np.ones((72, 20), np.float32), np.ones((20, LANES), np.float32)
    x[5, 3], w[2] = np.inf, 0  # the zeros are for its partner
    wanted = np.full((72, LANES), 19, np.float32)
    wanted[5] = np.inf
    np.testing.assert_array_equal(nb.jit(lambda x, w: x @ w)(nb.tensor(x), nb.tensor(w)), wanted)
    assert plans[0].takes_pairs


@pytest.mark.parametrize(("side", "step", "channels"), [(14, 1, 8), (15, 2, 8), (11, 1, 9)])
def test_a_grouped_convolution_pairs_only_channels_of_one_pixel(side, step, channels, plans, rng):
    w = nb.tensor(rng.standard_normal((3 * LANES, channels, 4, 4), np.float32))
    x = rng.standard_normal((2, side, side, 3 * channels), np.float32)
    check_frozen(lambda x: functional.conv2d(x.permute(0, 3, 1, 2), w, None, step, groups=3), x)
    assert {plan.takes_pairs for plan in plans} == {channels % 2 == 0}


@pytest.mark.parametrize(("rows", "inner", "columns"), [(49, 700, 150), (50, 600, 272), (301, 330, 96)])
def test_every_strip_goes_through_one_frozen_panel(rows, inner, columns, plans, rng):
    w, bias = (nb.tensor(rng.standard_normal(shape, np.float32)) for shape in ((inner, columns), columns))
    check_frozen(lambda x: x @ w + bias, rng.standard_normal((rows, inner), np.float32))
    assert {(plan.is_prepacked, plan.has_resident_panel) for plan in plans} == {(True, True)}


def test_a_panel_that_is_packed_at_each_call_stays_only_if_it_is_wide(plans, rng):
    kernels(lambda x, w: x @ w.T, *(rng.standard_normal(shape, np.float32) for shape in ((107, 523), (150, 523))))
    assert {(plan.packs_right, plan.has_resident_panel) for plan in plans} == {(True, LANES == 16)}


@pytest.mark.parametrize(("width", "tile", "is_so"), [(56, 264, True), (14, 264, False), (56, 266, False)])
def test_strips_are_regular_unless_they_can_straddle_two_lines(width, tile, is_so):
    row = Var(264)
    pixel = Index.of(Var(5)) * tile + Index.of(row)
    assert is_regular(Loop(row), 4, pixel + pixel // width * 2) == is_so
    assert not is_regular(Loop(row), 5, pixel)


def test_matmuls_prefetch_for_the_stages_around_them(monkeypatch, rng):
    def layer(x, w):
        return (x.tanh() @ w).relu()

    planned = recorded(monkeypatch, "plan_streams")
    assert kernels(layer, *(rng.standard_normal(shape, np.float32) for shape in ((5003, 96), (96, 64)))) == 1
    assert [stream.is_for_next_tile for stream in planned[0]] == [True, False]
