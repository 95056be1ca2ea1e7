"""Calls that update the same state take turns, and all others run side by side."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import python

import nabla_lite as nb
from nabla_lite import nn


@pytest.fixture(autouse=True)
def _frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def in_threads(function, calls=400):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, range(calls)))


WRAPS = pytest.mark.parametrize("wrap", [nb.jit, lambda function: function], ids=["jit", "lazy"])


@WRAPS
@pytest.mark.parametrize("draw", [lambda: nb.rand(100_000), nb.vmap(lambda: nb.rand(50), axis_size=2)])
def test_every_draw_is_new(wrap, draw):
    nb.manual_seed(0)
    draw = wrap(draw)
    assert len(set(in_threads(lambda _: draw().numpy().ravel()[:4].tobytes()))) == 400
    assert nb.get_rng_state().tolist() == [0, 400]


@WRAPS
def test_no_gradient_is_lost(wrap):
    w = nb.ones(20_000, requires_grad=True)
    step = wrap(lambda: (w * 2).sum().backward())
    in_threads(lambda _: step())
    assert set(w.grad.tolist()) == {800}


@WRAPS
@pytest.mark.parametrize(
    "update",
    [
        lambda w: w.add_(1),
        lambda w: nb.scan(lambda c, _: (c, w.add_(0.5)[0]), 0, length=2),
        lambda w: nb.cond(True, lambda: w.add_(1)[0], lambda: w[0]),
    ],
)
def test_no_update_is_lost(wrap, update):
    w = nb.zeros(20_000).realize()
    step = wrap(update)
    in_threads(lambda _: step(w), 200)
    assert set(w.tolist()) == {200}


def test_writes_to_different_elements_all_stay():
    x = nb.zeros(200, dtype="int64")
    in_threads(lambda n: x.__setitem__(n, n), 200)
    assert x.tolist() == list(range(200))


def test_different_functions_take_turns_at_one_tensor():
    w = nb.zeros(20_000).realize()
    updates = [nb.jit(lambda: w.add_(1).sum()), nb.jit(lambda x: x.add_(1).sum()), lambda x: x.add_(1)]
    in_threads(lambda n: updates[n % 3](*[w] * bool(n % 3)), 300)
    assert set(w.tolist()) == {300}


def test_an_attribute_that_each_call_replaces():
    module = nn.Module()
    module.total = nb.zeros(20_000)

    @nb.jit
    def step():
        module.total = module.total + 1

    in_threads(lambda _: step())
    assert set(module.total.tolist()) == {400}


def test_training_steps_take_turns():
    def trained(calls):
        nb.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Dropout())
        optimizer, x = nb.optim.Adam(model.parameters()), nb.randn(32, 64).realize()

        @nb.jit
        def step():
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        step()
        calls(lambda _: step())
        return [value.tolist() for value in model.state_dict().values()]

    assert trained(lambda step: in_threads(step, 100)) == trained(lambda step: list(map(step, range(100))))


class Meeting(nb.Op):
    """Fails unless two calls are in it at once."""

    barrier = None

    def compute(self, x):
        if Meeting.barrier:
            Meeting.barrier.wait(20)
        return x

    def result_type(self, x):
        return x.shape, x.dtype


@pytest.mark.parametrize("earlier_calls", [1, 5])
@pytest.mark.parametrize("updates", [False, True], ids=["reading one tensor", "updating two"])
def test_other_calls_run_side_by_side(monkeypatch, earlier_calls, updates):
    shared, own = nb.ones(3).realize(), [nb.zeros(3).realize() for _ in range(2)]
    step = nb.jit(lambda x: (x.add_ if updates else x.add)(Meeting()(shared)).sum())
    for _ in range(earlier_calls):
        step(nb.zeros(3).realize())
    monkeypatch.setattr(Meeting, "barrier", threading.Barrier(2))
    assert in_threads(lambda n: step(own[n]).item(), 2) == [3, 3]


@pytest.mark.skipif(sys.platform == "win32", reason="has no fork")
@pytest.mark.parametrize(("seeding", "distinct"), [("", 4), ("nb.manual_seed(0)", 1)])
def test_forked_workers_draw_their_own_numbers_unless_seeded(seeding, distinct):
    source = f"""
    import multiprocessing
    {seeding}
    jitted = nb.jit(lambda: nb.rand(4))
    [jitted() for _ in range(5)]
    def draw(_):
        return tuple(nb.rand(4).tolist()), tuple(jitted().tolist())
    with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
        draws = pool.map(draw, range(3), chunksize=1)
    print(*(len(set(each)) for each in zip(*draws, draw(0))))
    """
    assert python(source, PYTHONWARNINGS="ignore") == f"{distinct} {distinct}"


@pytest.mark.parametrize("hook", [sys.settrace, sys.setprofile])
def test_a_debugger_does_not_make_a_shared_buffer_look_free(hook):
    def debugger(frame, event, argument):
        assert frame.f_locals is not None
        return debugger

    w = nb.zeros(1000).realize()
    step = nb.jit(lambda: w.add_(1))
    for n in range(5):
        hook(debugger if n == 2 else None)
        step()
    clone, reshaped = w.clone(), w.reshape(100, -1).realize()
    step()
    assert [np.unique(x).tolist() for x in (clone, reshaped, w)] == [[5], [5], [6]]
