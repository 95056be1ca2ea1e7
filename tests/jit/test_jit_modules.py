"""Modules under `jit`: their state needs no declaring, and every change in it is noticed."""

import copy
import dataclasses
import gc
import weakref

import numpy as np
import pytest
from scenarios import same_with_and_without_jit, training_step

import nabla_lite as nb
from nabla_lite import nn

SHIFT = 0.0


def test_a_step_updates_parameters_gradients_moments_statistics_and_the_random_counter():
    def scenario(wrap):
        model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(0.3))
        optimizer = nb.optim.AdamW(model.parameters(), lr=0.1)
        step = wrap(training_step(model, optimizer))
        for _ in range(3):
            yield step(nb.randn(8, 3))
        yield from model.state_dict().values()
        yield from (parameter.grad for parameter in model.parameters())
        yield from (value for state in optimizer.state.values() for value in state.values())
        yield nb.get_rng_state()

    assert same_with_and_without_jit(scenario) == 1


class Memory(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.start = self.state = start

    def forward(self, x):
        self.state = self.state * 2 + self.start + x
        return self.state


def test_a_tensor_assigned_to_an_attribute_is_an_update():
    def scenario(wrap):
        memory = Memory(nb.ones(2))
        call = wrap(memory)
        results = [call(nb.ones(2)) for _ in range(3)]
        assert results[-1] is memory.state
        yield from (*results, memory.start)
        memory.state = nb.zeros(2)
        yield call(nb.ones(2))

    assert same_with_and_without_jit(scenario) == 2  # at first the two attributes are one tensor


def test_attributes_may_start_absent_or_none_hold_nests_and_be_deleted():
    class Carrier(nn.Module):
        def forward(self, x):
            h, c = getattr(self, "state", None) or (x, x)
            self.state, self.seen = (h + c, c * 2), {"last": [x + 1]}
            if hasattr(self, "doomed"):
                del self.doomed
            return h

    def scenario(wrap):
        carrier = Carrier()
        carrier.doomed = 1
        call = wrap(carrier)
        for n in range(7):
            yield call(nb.full((2,), float(n)))
            yield from (*carrier.state, carrier.seen["last"][0], hasattr(carrier, "doomed"))
            if n == 3:
                carrier.state = None

    assert same_with_and_without_jit(scenario) == 3


def test_an_assigned_attribute_keeps_its_history():
    def scenario(wrap):
        memory, x = Memory(nb.ones(2)), nb.ones(2, requires_grad=True)
        call = wrap(memory)
        for _ in range(3):
            call(x)
        memory.state.sum().backward()
        yield x.grad

    same_with_and_without_jit(scenario)


def test_a_parameter_that_is_made_on_the_first_call():
    class Late(nn.Module):
        def forward(self, x):
            if not hasattr(self, "scale"):
                self.scale = nn.Parameter(x.abs().max())
            return x / self.scale

    def scenario(wrap):
        late = Late()
        call = wrap(lambda x: late(x).detach())
        yield from (call(nb.tensor([1.0, n])) for n in (2.0, 3.0, 4.0))
        assert [type(parameter) for parameter in late.parameters()] == [nn.Parameter]

    assert same_with_and_without_jit(scenario) == 2


def test_python_values_in_a_module_are_never_stale():
    class Counter(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    def scenario(wrap):
        call = wrap(Counter())
        yield from (call(nb.ones(1)) for _ in range(3))

    same_with_and_without_jit(scenario)


class Shifted(nn.Module):
    def forward(self, x):
        return x + SHIFT


@pytest.mark.parametrize("passed", [False, True], ids=["captured", "as an argument"])
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.eval(),
        lambda model: model[1].eval(),
        lambda model: setattr(model[1], "p", 0.1),
        lambda model: setattr(model[0], "weight", nn.Parameter(nb.eye(4))),
        lambda model: setattr(model[0], "bias", None),
        lambda model: model.__setitem__(0, nn.Tanh()),
        lambda model: model.append(nn.Tanh()),
        lambda model: setattr(model[2], "forward", nb.exp),
        lambda model: model[0].register_forward_hook(lambda module, args, output: output * 2),
        lambda model: model.load_state_dict({key: value * 2 for key, value in model.state_dict().items()}),
        lambda model: model.double(),
        lambda model: globals().update(SHIFT=1.0),
    ],
)
def test_changes_to_a_model_are_noticed(change, passed):
    def scenario(wrap):
        globals().update(SHIFT=0.0)
        model, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), Shifted()), nb.randn(4, 4)
        call = wrap(lambda given, x: (given if passed else model)(x))
        yield call(model if passed else None, x)
        change(model)
        yield call(model if passed else None, x)

    same_with_and_without_jit(scenario)


def test_modes_flip_back_without_a_trace_and_may_be_set_inside():
    def scenario(wrap):
        model, x = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout()), nb.randn(4, 2)
        call, evaluate = wrap(model), wrap(lambda x: nn.Softmax(-1)(model.eval()(x)))
        for n in range(3):
            model.train().note = n
            yield from (call(x), evaluate(x), model.training, call(x))

    assert same_with_and_without_jit(scenario) == 3


def test_each_instance_of_a_jitted_method_has_its_own_state():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", nb.zeros(2))

        @nb.jit
        def forward(self, x):
            self.total = self.total + x
            return self.total

    first, second = Total(), Total()
    first(nb.ones(2)), first(nb.ones(2)), second(nb.ones(2))
    twins = copy.deepcopy(first), first
    assert [twin(nb.ones(2)).tolist() for twin in twins] == [[3, 3], [3, 3]]
    assert second.state_dict()["total"].tolist() == [1, 1]
    alive = weakref.ref(second)
    del second
    gc.collect()
    assert alive() is None


def test_modules_inside_loops_and_checkpoints():
    def scenario(wrap):
        block = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))

        def loss(xs):
            _, ys = nb.scan(lambda carry, x: (carry, nb.checkpoint(block)(x)), 0, xs)
            block.zero_grad()
            (ys**3).sum().backward()
            return ys

        step = wrap(loss)
        for _ in range(2):
            yield from (step(nb.randn(3, 4, 2)), block[0].weight.grad, *block.buffers())

    assert same_with_and_without_jit(scenario) == 1


@pytest.mark.parametrize("held", [[], [nb.ones(1)]], ids=["empty", "with a tensor"])
@pytest.mark.long
def test_a_tensor_that_is_put_in_a_modules_list_raises(held):
    module = nn.Module()
    module.log = list(held)
    with pytest.raises(RuntimeError, match="assign it to an attribute"):
        nb.jit(lambda x: module.log.append(x + 1))(nb.ones(1))


def test_a_failed_trace_leaves_a_module_and_an_optimiser_as_they_were():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), Memory(nb.ones(2)))
    optimizer = nb.optim.Adam(model.parameters())
    before, state = copy.deepcopy(model.state_dict()), model[2].state

    @nb.jit
    def step(x):
        loss = training_step(model, optimizer)(x)
        optimizer.param_groups[0]["lr"] = 5.0
        model.eval()
        return loss.item()

    with pytest.raises(RuntimeError, match="needs a tensor's value"):
        step(nb.randn(3, 2))
    assert (model.training, optimizer.param_groups[0]["lr"], model[0].weight.grad) == (True, 1e-3, None)
    assert model[2].state is state
    assert all((value == before[key]).all() for key, value in model.state_dict().items())
    assert all((value == 0).all() for state in optimizer.state.values() for value in state.values())


@pytest.mark.parametrize("change", [lambda m: m.k.__setitem__(0, 5.0), lambda m: m.cfg["inner"].update(t=nb.ones(1))])
def test_a_change_inside_a_small_list_or_dict_is_noticed(change):
    def scenario(wrap):
        m = nn.Module()
        m.k, m.cfg, m.log = [2.0, 1.0], {"inner": {"t": 3.0}}, [0]
        call = wrap(lambda x: m.log.append(1) or x * m.k[0] * m.cfg["inner"]["t"])
        yield from (call(nb.ones(1)), call(nb.ones(1)))
        change(m)
        yield from (call(nb.ones(1)), call(nb.ones(1)))

    assert same_with_and_without_jit(scenario) == 2


def test_data_that_the_function_does_not_read_hides_nothing_and_causes_no_trace(monkeypatch):
    monkeypatch.setattr("nabla_lite._guards.finder._MOST_UNNAMED", 0)

    def scenario(wrap):
        globals().update(SHIFT=0.0)
        model = nn.Sequential(nn.Sequential(Shifted()))
        model.history = [[n] for n in range(10)]
        call = wrap(model)
        for n in range(4):
            globals().update(SHIFT=float(n // 2))
            model.history.append(call(nb.ones(1)))
            yield model.history[-1]

    assert same_with_and_without_jit(scenario) == 2


def test_a_function_that_is_read_without_its_name_is_followed():
    def scenario(wrap):
        m, scale = nn.Module(), 1.0
        m.hidden = lambda x: x * scale
        call = wrap(lambda x, name: getattr(m, name)(x))
        yield call(nb.ones(1), "hidden")
        scale = 2.0
        yield call(nb.ones(1), "hidden")

    same_with_and_without_jit(scenario)


def test_a_counter_that_shares_its_name_with_a_method_causes_no_trace():
    class Trainer:
        def __init__(self):
            self.weight, self.step = nb.ones(1, requires_grad=True), 0
            self.optimizer = nb.optim.SGD([self.weight], lr=0.5)

        def train(self):
            self.weight.grad = nb.ones(1)
            self.optimizer.step()

    def scenario(wrap):
        trainer = Trainer()
        train = wrap(trainer.train)
        for trainer.step in range(3):
            train()
        yield trainer.weight

    assert same_with_and_without_jit(scenario) == 1


@pytest.mark.parametrize("calls", [2, 6])  # after six it takes a shortcut
def test_a_tensor_in_a_module_is_the_one_that_the_function_knows_otherwise(calls):
    def scenario(wrap):
        m, known, key = nn.Module(), nb.ones(1), nb.ones(1)
        m.scales = {key: 5.0}
        call = wrap(lambda x: x * (2 if m.a is known else 3) * m.scales.get(m.a, 1.0))
        for m.a in (*(nb.ones(1) for _ in range(calls)), known, key, nb.ones(1)):
            yield call(nb.ones(1))

    same_with_and_without_jit(scenario)


class Options(dict):
    __getattr__ = dict.__getitem__  # which raises KeyError, as such classes often do


@pytest.mark.parametrize("other", [None, 3.0, Options(), np.ones(1, "float32")], ids=range(4))
def test_a_tensor_in_a_module_may_become_anything_after_many_calls(other):
    def scenario(wrap):
        m = nn.Module()
        call = wrap(lambda x: x * m.a if isinstance(m.a, nb.Tensor) else -x)
        for m.a in (*(nb.full((1,), float(n)) for n in range(6)), other, nb.ones(1)):
            yield call(nb.ones(1))

    same_with_and_without_jit(scenario)


def test_vars_and_copies_see_what_attributes_do():
    def scenario(wrap):
        m = nn.Dropout(1.0)

        @wrap
        def call(x):
            if "h" not in m.__dict__:
                vars(m).update(h=x * 0)
            m.h = m.h + x
            return vars(m)["h"] + copy.copy(m)(x)

        yield from (call(nb.ones(1)) for _ in range(3))
        m.eval()
        yield call(nb.ones(1))

    same_with_and_without_jit(scenario)


def test_a_dataclass_module_is_a_module():
    @dataclasses.dataclass
    class Total(nn.Module):
        scale: float

        def __post_init__(self):
            self.register_buffer("total", nb.zeros(1))

        def forward(self, x):
            self.total = self.total + x * self.scale
            return self.total

    def scenario(wrap):
        model, call = nn.Sequential(Total(2.0)), wrap(lambda module, x: module(x))
        yield from (call(module, nb.ones(1)) for module in (model, model[0], model, model[0]))

    assert same_with_and_without_jit(scenario) == 2


@pytest.mark.parametrize("route", ["rebound", "argument", "method"])
def test_traces_do_not_keep_old_models_alive(route):
    class Scaled(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter(nb.ones(1))
            self.register_forward_hook(lambda module, args, output: output + 1)

        def forward(self, x):
            return (x * self.weight).detach()

        @nb.jit
        def run(self, x):
            return self(x)

    captured, passed, weights = nb.jit(lambda x: model(x)), nb.jit(lambda module, x: module(x)), []
    calls = {"rebound": captured, "argument": lambda x: passed(model, x), "method": lambda x: model.run(x)}
    for _ in range(3):
        model = Scaled()
        weights.append(weakref.ref(model.weight))
        assert calls[route](nb.ones(1)).item() == 2
    gc.collect()
    assert [weight() is None for weight in weights] == [True, True, False]


@pytest.mark.parametrize(
    "change",
    [
        lambda model, call: call.update(x=nb.ones(3, 2)),
        lambda model, call: call.update(x=nb.ones(2, 2, dtype="float16")),
        lambda model, call: call.update(x=np.full((2, 2), 3, "float32")),
        lambda model, call: call.update(x=nb.ones(2, 2, requires_grad=True)),
        lambda model, call: call.update(x=model.weight),
        lambda model, call: call.update(x=call["more"][0] * 2),
        lambda model, call: call.update(more=(call["x"], 2)),
        lambda model, call: call.update(more=(call["more"][0], 3)),
        lambda model, call: call.update(more=(call["more"][0], 2.0)),
        lambda model, call: call.update(more=[call["more"][0], 2, 5]),
        lambda model, call: call.update(rate=-1.0),
        lambda model, call: call.update(rate=1e60),
        lambda model, call: call.update(rate=True),
        lambda model, call: setattr(model.bias, "grad", None),
        lambda model, call: setattr(model, "bias", nn.Parameter(nb.ones(2))),
        lambda model, call: setattr(model, "total", model.weight.detach()),
        lambda model, call: call.update(kept=model.weight.detach()),
        lambda model, call: call.update(kept=model.weight.numpy()),
        lambda model, call: model.eval(),
    ],
)
def test_a_step_that_has_run_many_times_still_notices_everything(change):
    """By then it takes a shortcut."""

    def scenario(wrap):
        model, call = nn.Linear(2, 2), {"x": nb.randn(2, 2), "more": (nb.randn(2, 2), 2), "rate": 0.1, "kept": 0}
        model.total = nb.zeros(2, 2)

        @wrap
        def step(x, more, *, rate):
            loss = model(x).sum() + (more[0] ** more[1]).sum() * len(more) * model.training
            loss.backward()
            model.weight.data -= nb.tanh(model.weight.grad * rate) if rate > 0 else 0
            model.total = model.total + model.weight.detach()
            return {"loss": loss.detach(), "rest": (rate * 2, None, [model.total])}

        for n in range(10):
            if n == 5:
                change(model, call)
            found = step(call["x"], call["more"], rate=call["rate"])
            yield from (found["loss"], float(found["rest"][0]), found["rest"][2][0], model.bias.grad.clone())
            if n < 5 or not isinstance(call["kept"], np.ndarray):
                yield call["kept"]

    same_with_and_without_jit(scenario)
