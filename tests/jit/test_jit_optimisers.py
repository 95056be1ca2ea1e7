"""Optimisers under `jit`: their options and their state."""

import copy
import pickle

import numpy as np
import pytest
from scenarios import same_with_and_without_jit, training_step

import nabla_lite as nb
from nabla_lite import nn

FLOATS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0},
    "Adam": {"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-3, "weight_decay": 0},
    "AdamW": {"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-3, "weight_decay": 0.1},
    "Adagrad": {"lr": 0.1, "lr_decay": 0.1, "eps": 1e-3, "weight_decay": 0},
    "RMSprop": {"lr": 0.1, "alpha": 0.9, "eps": 1e-3, "weight_decay": 0, "momentum": 0.5},
}


@pytest.mark.parametrize("name", FLOATS)
def test_any_float_in_a_group_changes_without_a_new_trace(name):
    def scenario(wrap):
        model = nn.Linear(2, 2)
        optimizer = getattr(nb.optim, name)([{"params": model.weight}, {"params": model.bias}], **FLOATS[name])
        step, x = wrap(training_step(model, optimizer)), nb.randn(3, 2)
        for key in FLOATS[name]:
            for value in (0.0, np.float64(0.25), np.float32(0.5)):
                step(x)
                optimizer.param_groups[0][key] = (value, 0.8) if key == "betas" else value
                yield model.weight
        yield step(x)

    assert same_with_and_without_jit(scenario) == 1


def test_changes_to_an_optimiser_are_noticed():
    def scenario(wrap):
        model = nn.Linear(2, 2)
        optimizer = nb.optim.SGD([model.weight], lr=0.1)
        step, x = wrap(training_step(model, optimizer)), nb.randn(3, 2)
        changes = [
            lambda: optimizer.param_groups[0].update(momentum=0.9),
            lambda: optimizer.param_groups[0].update(nesterov=True),
            lambda: optimizer.add_param_group({"params": [model.bias], "lr": 0.01}),
            lambda: optimizer.state.clear(),
            lambda: optimizer.load_state_dict(saved),
            lambda: optimizer.param_groups[0].update(lr=nb.tensor(0.3)),
            lambda: model.weight.requires_grad_(False),
        ]
        for position, change in enumerate(changes):
            yield from (step(x), step(x))
            if position == 3:
                saved = optimizer.state_dict()
            change()
        yield from (step(x), model.weight, model.bias)

    same_with_and_without_jit(scenario)


def test_a_learning_rate_that_the_step_itself_sets():
    def scenario(wrap):
        weight = nb.ones(2, requires_grad=True)
        optimizer = nb.optim.SGD([weight], lr=0.1)

        @wrap
        def step(decay):
            optimizer.param_groups[0]["lr"] *= decay
            optimizer.step(lambda: (optimizer.zero_grad(), (weight**2).sum().backward()))

        for decay in (0.5, 0.9, 0.7):
            step(decay)
            yield from (weight, optimizer.param_groups[0]["lr"])

    assert same_with_and_without_jit(scenario) == 1


def test_an_optimiser_that_a_user_writes():
    class Averaging(nb.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        @nb.no_grad()
        def step(self):
            for group in self.param_groups:
                for parameter in group["params"]:
                    state = self.state[parameter]
                    if len(state) == 0:
                        state["mean"] = nb.zeros_like(parameter)
                    state["mean"] = (state["mean"] + parameter.grad) / 2
                    parameter.add_(state["mean"], alpha=-group["lr"])

    def scenario(wrap):
        model = nn.Linear(2, 2)
        step, x = wrap(training_step(model, Averaging(model.parameters()))), nb.randn(3, 2)
        yield from (step(x) for _ in range(5))

    assert same_with_and_without_jit(scenario) == 2


def test_an_optimiser_cannot_be_made_inside():
    with pytest.raises(RuntimeError, match="outside the function"):
        nb.jit(lambda w: nb.optim.Adam([w]).step())(nb.ones(1, requires_grad=True))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_of_a_model_and_its_optimiser_trains_alike(duplicate):
    model, x = nn.Linear(2, 2), nb.randn(3, 2)
    pair = model, nb.optim.Adam(model.parameters(), lr=0.1)
    training_step(*pair)(x)
    steps = [nb.jit(training_step(*each)) for each in (pair, duplicate(pair))]
    first, second = ([step(x).item() for _ in range(3)] for step in steps)
    assert first == second
    assert first[2] < first[0]


def test_an_optimisers_state_is_found_through_a_plain_attribute():
    def scenario(wrap):
        m = nn.Module()
        m.w = nb.ones(1)
        optimizer = nb.optim.SGD([m.w], momentum=0.5)

        @wrap
        def step():
            m.w.grad = nb.ones(1)
            optimizer.step()
            return optimizer.state[m.w]["momentum_buffer"] * 1

        yield from (step(), step())

    assert same_with_and_without_jit(scenario) == 1


@pytest.mark.parametrize("momenta", [(0.0, 0.9, 0.9), (0.9, 0.0, 0.9)])
@pytest.mark.parametrize("first", [0.0, 0.9])
def test_the_first_push_is_not_dampened_when_the_step_sets_the_momentum(first, momenta):
    weight = nb.zeros(1, requires_grad=True)
    optimizer = nb.optim.SGD([weight], lr=1.0, momentum=first, dampening=0.5)

    @nb.jit
    def step(momentum):
        optimizer.param_groups[0]["momentum"], weight.grad = momentum, nb.ones(1)
        optimizer.step()

    for momentum in momenta:
        step(momentum)
    assert weight.item() == pytest.approx(-(1 + 1 + 1.4))
    assert list(optimizer.state_dict()["state"][0]) == ["momentum_buffer"]


@pytest.mark.parametrize("settings", [[(0.9, 0.5), (0.9, 0.5)], [(0.0, 0.0), (0.9, 0.5), (0.9, 0.5)]])
def test_nor_when_the_step_sets_the_dampening(settings):
    def scenario(wrap):
        weight = nb.zeros(1, requires_grad=True)
        optimizer = nb.optim.SGD([weight], lr=1.0, momentum=0.9)

        @wrap
        def step(momentum, dampening):
            optimizer.param_groups[0].update(momentum=momentum, dampening=dampening)
            weight.grad = nb.ones(1)
            optimizer.step()
            return weight.detach()

        yield from (step(*each) for each in settings)

    assert same_with_and_without_jit(scenario) == 1


@pytest.mark.parametrize("name", FLOATS)
def test_a_first_step_that_fails_leaves_nothing_to_save(name):
    weight = nb.ones(1, requires_grad=True)
    optimizer = getattr(nb.optim, name)([weight], **FLOATS[name])
    with pytest.raises(RuntimeError, match="needs a tensor's value"):
        nb.jit(lambda: (weight.backward(), optimizer.step(), weight.item()))()
    assert optimizer.state_dict()["state"] == {}


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop"])
def test_an_infinite_weight_stays_so_without_decay(name):
    weight = nb.tensor([-np.inf], requires_grad=True)
    weight.grad = nb.zeros(1)
    nb.jit(getattr(nb.optim, name)([weight]).step)()
    assert weight.tolist() == [-np.inf]


def test_state_has_the_dtype_that_the_first_step_gives_its_parameter():
    model = nn.Linear(1, 1, bias=False)
    optimizer = nb.optim.SGD(model.parameters(), momentum=0.9)
    nb.jit(lambda: (model.double().weight.backward(), optimizer.step()))()
    assert optimizer.state[model.weight]["momentum_buffer"].dtype == nb.float64
