"""Learning-rate schedulers. test_training_aids_torch.py compares their values with PyTorch's."""

import math

import pytest
from schedules import SCHEDULES, follow

import nabla_lite as nb
from nabla_lite.optim import lr_scheduler as s


def new_optimizer():
    return nb.optim.SGD([{"params": [nb.zeros(1)], "lr": lr} for lr in (0.1, 0.5)])


def rates(scheduler, steps):
    return [first for first, _ in follow(scheduler.optimizer, [scheduler], range(steps))[::2]]


def test_warm_up_then_cosine():
    optimizer = new_optimizer()
    parts = [s.LinearLR(optimizer, 0.25, total_iters=3), s.CosineAnnealingLR(optimizer, 6)]
    expected = [0.025, 0.05, 0.075] + [0.05 * (1 + math.cos(math.pi * step / 6)) for step in range(7)]
    assert rates(s.SequentialLR(optimizer, parts, [3]), 10) == pytest.approx(expected)
    assert rates(s.SequentialLR(optimizer, parts, [3], last_epoch=4), 5) == pytest.approx(expected[5:])


def test_a_sequence_inside_a_sequence_after_a_frozen_start():
    optimizer = new_optimizer()
    inner = s.SequentialLR(optimizer, [s.ExponentialLR(optimizer, 0.5), s.ConstantLR(optimizer, 0, 1)], [2])
    outer = s.SequentialLR(optimizer, [s.ConstantLR(optimizer, 0, 2), inner], [2])
    assert rates(outer, 7) == [0, 0, 0.1, 0.05, 0, 0.1, 0.1]


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("stop", [2, 11])
def test_resuming_is_exact(name, stop, tmp_path):
    optimizer, resumed = new_optimizer(), new_optimizer()
    schedulers = SCHEDULES[name](s, optimizer)
    follow(optimizer, schedulers, range(stop))
    states = [scheduler.state_dict() for scheduler in schedulers]
    expected = follow(optimizer, schedulers, range(stop, 25))

    nb.save(states, tmp_path / "state")
    schedulers = SCHEDULES[name](s, resumed)
    for scheduler, state in zip(schedulers, nb.load(tmp_path / "state"), strict=True):
        scheduler.load_state_dict(state)
    assert follow(resumed, schedulers, range(stop, 25)) == expected
    assert all(type(rate) is float for rate in expected[-1])


def test_a_wrong_state_changes_nothing():
    def state_after_steps(name):
        optimizer = new_optimizer()
        follow(optimizer, schedulers := SCHEDULES[name](s, optimizer), range(3))
        return schedulers[0].state_dict()

    (scheduler,) = SCHEDULES["warm-up"](s, new_optimizer())
    before, right = scheduler.state_dict(), state_after_steps("warm-up")
    wrong = {
        "keys": {"last_epoch": 3},
        "has 2 schedulers": state_after_steps("all in turn"),
        "state of a StepLR": right | {"parts": [right["parts"][0], state_after_steps("step")]},
        "1 given, for 2": right | {"rates": [0.1]},
        "lacks.*last_epoch": right | {"attributes": {}},
    }
    for message, state in wrong.items():
        with pytest.raises(ValueError, match=message):
            scheduler.load_state_dict(state)
        assert scheduler.state_dict() == before


@pytest.mark.parametrize("name", ["step", "warm-up", "plateau"])
def test_a_step_inside_a_trace_raises(name):
    optimizer = new_optimizer()
    schedulers = SCHEDULES[name](s, optimizer)
    with pytest.raises(RuntimeError, match=r"step\(\) at .*Call it outside"):
        nb.jit(lambda: follow(optimizer, schedulers, [0]))()
    assert schedulers[0].last_epoch == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda o: s.StepLR(o, 0), "step_size"),
        (lambda o: s.StepLR(o, 1, last_epoch=3), "initial_lr"),
        (lambda o: s.MultiStepLR(o, [2.5]), "no step falls"),
        (lambda o: s.LambdaLR(o, [abs]), "lr_lambda: 1 given, for 2"),
        (lambda o: s.LinearLR(o, 0), "start_factor"),
        (lambda o: s.ConstantLR(o, 2), "factor"),
        (lambda o: s.CosineAnnealingLR(o, 0), "T_max"),
        (lambda o: s.ReduceLROnPlateau(o, "least"), "mode"),
        (lambda o: s.SequentialLR(o, [s.StepLR(o, 1)], [1]), "milestone"),
        (lambda o: s.SequentialLR(o, [s.StepLR(new_optimizer(), 1)], []), "not for this optimiser"),
        (lambda o: s.SequentialLR(o, [s.ReduceLROnPlateau(o)], []), "metric"),
    ],
)
def test_bad_arguments(make, message):
    optimizer = new_optimizer()
    with pytest.raises(ValueError, match=message):
        make(optimizer)
    assert [group["lr"] for group in optimizer.param_groups] == [0.1, 0.5]
