"""`debug_print` and NABLA_LITE_CHECK_JIT."""

import dataclasses

import numpy as np
import pytest
from scenarios import same_with_and_without_jit, training_step

import nabla_lite as nb
from nabla_lite import nn


def test_debug_print_prints_at_every_call_and_in_order(capsys):
    @nb.jit
    def function(x, rate):
        nb.debug_print("total {:.1f} at {rate}", nb.exp(x * 0).sum(), rate=rate)
        nb.debug_print("{[0]} {}", [x], "text")
        return x + 1

    function(nb.arange(2.0), 0.1)
    function(nb.arange(2.0) + 1, 0.2)
    nb.debug_print("{}", nb.tensor([1, 2]))
    assert capsys.readouterr().out == "total 2.0 at 0.1\n[0. 1.] text\ntotal 2.0 at 0.2\n[1. 2.] text\n[1 2]\n"
    with pytest.raises(IndexError):
        nb.jit(lambda x: nb.debug_print("{} {}", x))(nb.ones(1))


def test_debug_print_inside_transforms(capsys):
    def shown(x):
        nb.debug_print("{}", x)
        return x * x

    programs = [
        lambda xs: nb.scan(lambda carry, x: (carry, shown(x)), 0, xs)[1],
        lambda xs: nb.scan(lambda carry, x: (carry, shown(x)), 0, xs) and xs,
        nb.vmap(shown),
        nb.grad(lambda xs: shown(xs[0]) + shown(xs[1])),
        lambda xs: [nb.cond(x > 0, shown, lambda x: x, x) for x in (xs[0], -xs[0], xs[1])],
    ]
    for program in programs:
        nb.jit(program)(nb.tensor([1.0, 2.0]))
        assert capsys.readouterr().out == "1.0\n2.0\n"


@dataclasses.dataclass
class Frozen:
    array: np.ndarray
    numbers: list


@pytest.mark.parametrize(
    "body",
    [
        lambda x, state: x * np.random.default_rng().random(),
        lambda x, state: x * state.array,
        lambda x, state: x * state.numbers[0],
    ],
)
def test_frozen_state_is_caught_by_the_check(body, monkeypatch):
    state = Frozen(np.ones(2, "float32"), [1.0])
    function, x = nb.jit(lambda x: body(x, state)), nb.ones(2)
    first = function(x).tolist()
    state.array[:], state.numbers[0] = 2, 2.0
    assert function(x).tolist() == first
    monkeypatch.setenv("NABLA_LITE_CHECK_JIT", "1")
    with pytest.raises(RuntimeError, match=r"NABLA_LITE_CHECK_JIT.*frozen"):
        function(x)


def test_the_check_passes_an_honest_step(monkeypatch, capsys):
    monkeypatch.setenv("NABLA_LITE_CHECK_JIT", "1")

    def scenario(wrap):
        model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
        optimizer = nb.optim.Adam(model.parameters())
        step = wrap(lambda x: nb.debug_print("{}", x) or training_step(model, optimizer)(x))
        for n in range(3):
            optimizer.param_groups[0]["lr"] = 0.1 * n
            yield step(nb.randn(3, 2))

    assert same_with_and_without_jit(scenario) == 3


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (lambda m, n, x, rate: x * m.weights[n], "other tensors"),
        (lambda m, n, x, rate: x * (rate * n), "floats"),
        (lambda m, n, x, rate: (x, n), "Python values"),
        (lambda m, n, x, rate: setattr(m, "rate", rate * n), "Python values"),
    ],
)
def test_the_check_compares_more_than_the_graph(body, complaint, monkeypatch):
    monkeypatch.setenv("NABLA_LITE_CHECK_JIT", "1")
    m, numbers = nn.Module(), iter(range(2))
    m.weights = [nn.Parameter(nb.ones(1)), nn.Parameter(nb.ones(1))]
    function = nb.jit(lambda x, rate: body(m, next(numbers), x, rate))
    function(nb.ones(1), 0.5)
    with pytest.raises(RuntimeError, match=complaint):
        function(nb.ones(1), 0.5)
