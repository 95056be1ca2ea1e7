"""A training step that is cut short, by Ctrl-C at any moment or by an error that comes late."""

import gc
import inspect
import itertools
import signal
import sys

import numpy as np
import pytest
from helpers import python

import nabla_lite as nb
from nabla_lite import nn

BATCH = np.array([1, 5, 5, 8]), np.array([0, 1, 2, 1])
FINALISERS = ("__del__", "remove", "_remove")  # Python itself ignores what these raise


class Trainer:
    def __init__(self, wrap, earlier_steps):
        nb.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 3))
        optimizer = nb.optim.Adam(model.parameters(), lr=0.1)

        def step(ids, labels):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(nb.vmap(nb.tanh)(model(ids)), labels)
            loss.backward()
            optimizer.step()
            return loss

        self.model, self.optimizer, self.function = model, optimizer, wrap(step)
        for _ in range(earlier_steps):
            self.step()

    def step(self):
        self.function(*BATCH).realize()

    def state(self):
        moments = (value for each in self.optimizer.state_dict()["state"].values() for value in each.values())
        tensors = [*self.model.parameters(), *moments]
        nb.realize(*tensors)
        return np.concatenate([tensor.numpy(force=True).ravel() for tensor in tensors])


def calls_in(function, interrupted_at=None):
    """Python handles a signal when it enters a function, so those are the moments to try."""
    calls = itertools.count()

    def profile(frame, event, _):
        may_be_finaliser = frame.f_code.co_flags & inspect.CO_GENERATOR or frame.f_code.co_name in FINALISERS
        if event == "call" and not may_be_finaliser and next(calls) == interrupted_at:
            signal.raise_signal(signal.SIGINT)

    gc.disable()  # other tests' garbage has callbacks, which would be counted
    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(calls)


@pytest.mark.parametrize(
    ("wrap", "earlier_steps"),
    [(nb.jit, 0), (nb.jit, 3), (nb.jit, 8), (lambda step: step, 2)],
    ids=["tracing and compiling", "replaying", "the shortcut", "without jit"],
)
def test_the_state_is_all_from_before_or_all_from_after_and_the_next_step_works(wrap, earlier_steps):
    states = [Trainer(wrap, earlier_steps + more).state() for more in range(3)]
    calls = calls_in(Trainer(wrap, earlier_steps).step)
    for moment in range(0, calls * 99 // 100, 1 + calls // 25):
        trainer = Trainer(wrap, earlier_steps)
        with pytest.raises(KeyboardInterrupt):
            calls_in(trainer.step, moment)
        for choices in (states[:2], states[1:]):
            found = trainer.state()
            assert any(found.shape == state.shape and np.allclose(found, state, 1e-4) for state in choices), moment
            trainer.step()


class Refusing(nb.Op):
    def compute(self, x):
        raise ArithmeticError

    def result_type(self, x):
        return x.shape, x.dtype


@pytest.mark.parametrize("wrap", [nb.jit, lambda step: step])
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda ids, labels: (ids + 5, labels), IndexError),
        (lambda ids, labels: (ids, labels + 5), IndexError),
        (lambda ids, labels: (ids, nb.scan(lambda n, i: (n, labels[i]), 0, ids)[1]), IndexError),
        (lambda ids, labels: (ids, Refusing()(labels)), ArithmeticError),
    ],
)
def test_an_error_that_shows_only_when_the_program_runs_loses_nothing(wrap, spoil, error):
    trainer = Trainer(wrap, 2)
    before = trainer.state()
    with pytest.raises(error):
        trainer.function(*spoil(*map(nb.tensor, BATCH)))
    np.testing.assert_array_equal(trainer.state(), before)
    trainer.step()
    np.testing.assert_allclose(trainer.state(), Trainer(wrap, 3).state(), 1e-4)


@pytest.mark.parametrize("module", ["llvmlite.binding.module", "numba.core.typing"])
def test_during_the_first_import_of_the_compiler(tmp_path, module):
    source = f"""
    import signal, sys
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pending = [{module!r}]
    sys.addaudithook(lambda event, args: event == "import" and args[0] in pending and signal.raise_signal(2))
    total = lambda: nb.elementwise(lambda x: x)(nb.arange(5).realize()).sum().item()
    try:
        total()
    except KeyboardInterrupt:
        pending.clear()
        print(total())
    """
    assert python(source, NABLA_LITE_CACHE_DIR=tmp_path) == "10"
