"""`nn.Module`: members, tied weights, state dicts, conversion and printing. And what optimisers refuse."""

import copy
import pickle

import numpy as np
import pytest

import nabla_lite as nb
from nabla_lite import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 2), nn.Linear(2, 5)
        self.head.weight = self.embed.weight
        self.gain = nn.Parameter(nb.ones(1))
        self.register_buffer("count", nb.tensor(0))
        self.register_buffer("mask", nb.ones(2), persistent=False)
        self.register_parameter("absent", None)
        self.plain = nb.ones(1)

    def forward(self, ids):
        return self.head(self.embed(ids)) * self.gain


def values(model):
    return {key: value.tolist() for key, value in model.state_dict().items()}


def test_members():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["gain", "embed.weight", "head.bias"]
    assert [name for name, _ in model.named_buffers()] == ["count", "mask"]
    assert list(model.state_dict()) == ["gain", "count", "embed.weight", "head.weight", "head.bias"]
    assert [name for name, _ in model.named_modules("top")] == ["top", "top.embed", "top.head"]
    assert model.get_parameter("head.weight") is model.get_submodule("embed").weight
    assert model.get_buffer("mask") is model.mask
    del model.gain, model.head
    assert list(model.state_dict(prefix="model.")) == ["model.count", "model.embed.weight"]


def test_a_state_dict_is_a_snapshot_that_updates_go_through():
    model = Tied()
    snapshot = model.state_dict()
    nn.init.zeros_(model.gain)
    assert snapshot["gain"].tolist() == [1]
    model.state_dict()["gain"].add_(3)
    assert (model.gain.tolist(), model.gain.requires_grad) == ([3], True)


def test_loading_keeps_the_tensors_their_dtypes_and_ties():
    model, source = Tied(), Tied()
    weight, arrays = model.embed.weight, {key: np.array(x, "float64") for key, x in source.state_dict().items()}
    assert model.load_state_dict(arrays) == ([], [])
    arrays["gain"][:] = 9
    assert values(model) == values(source)
    assert weight is model.embed.weight is model.head.weight
    model(nb.tensor([1])).sum().backward()
    assert (weight.grad.dtype, model.count.dtype) == (np.float32, np.int64)
    assert model.load_state_dict({"other": 1}, strict=False).unexpected_keys == ["other"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("head.bias"), "missing keys: 'head.bias'"),
        (lambda state: state.update(extra=nb.ones(1)), "unexpected keys: 'extra'"),
        (lambda state: state.update({"head.bias": nb.ones(1)}), r"'head.bias': it has shape \(1,\), not \(5,\)"),
        (lambda state: state.update({"head.bias": "text"}), "'head.bias' is a str"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(damage, message):
    model, state = Tied(), Tied().state_dict()
    before = values(model)
    damage(state)
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state)
    assert values(model) == before


def test_conversion_keeps_the_tensors_and_their_gradients():
    model = Tied()
    gain = model.gain
    model(nb.tensor([1])).sum().backward()
    assert model.to("cpu").to(nb.float64) is model
    assert model.gain is gain
    assert [x.dtype for x in (gain, gain.grad, model.mask, model.count)] == ["float64"] * 3 + ["int64"]
    model.zero_grad(set_to_none=False)
    assert gain.grad.tolist() == [0]
    with pytest.raises(TypeError, match="floating-point"):
        model.to("int32")


def test_hooks():
    layer = nn.Identity()
    hooks = [
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1),
        layer.register_forward_hook(lambda module, args, output: output * 10),
    ]
    assert layer(nb.ones(1)).item() == 20
    hooks[0].remove()
    assert layer(nb.ones(1)).item() == 10


def test_repr():
    assert repr(nn.Sequential(Tied())).splitlines() == [
        "Sequential(",
        "  (0): Tied(",
        "    (embed): Embedding(5, 2)",
        "    (head): Linear(in_features=2, out_features=5, bias=True)",
        "  )",
        ")",
    ]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda model: setattr(model, "gain", nb.ones(1)), TypeError, r"Tied.gain is a parameter.*`.data`"),
        (lambda model: setattr(model, "count", 1), TypeError, "is a buffer, so it takes a Tensor"),
        (lambda model: model.register_buffer("a.b", None), KeyError, "no dot"),
        (lambda model: model.register_buffer("plain", None), KeyError, "already has"),
        (lambda model: model.get_parameter("head.nothing"), AttributeError, "not a parameter"),
        (lambda model: nn.Module()(1), NotImplementedError, "no forward"),
        (lambda model: nb.optim.SGD(model), TypeError, r"model.parameters\(\)"),
        (lambda model: nb.optim.SGD([]), ValueError, "empty parameter list"),
        (lambda model: nb.optim.SGD([model.gain * 2]), ValueError, "computed from others"),
        (lambda model: nb.optim.SGD([{"params": model.gain}] * 2), ValueError, "listed twice"),
        (lambda model: nb.optim.SGD(set(model.parameters())), TypeError, "no fixed order"),
        (lambda model: nb.optim.SGD(model.parameters(), lr=-1), ValueError, "lr must not be negative"),
        (lambda model: nb.optim.SGD(model.parameters(), lr="1e-3"), TypeError, "lr must be a number"),
        (lambda model: nb.optim.Adam(model.parameters(), betas=(0.9, 1)), ValueError, r"betas\[1\] must be from 0"),
        (lambda model: nb.optim.AdamW(model.parameters(), momentum=1), TypeError, "momentum=1 is not supported"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Tied())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.pop("state"), "lacks 'state'"),
        (lambda state: state["param_groups"][0].pop("betas"), "group 0 lacks 'betas'"),
        (lambda state: state["param_groups"][0]["params"].pop(), "has 2 parameters, not 3"),
        (lambda state: state["param_groups"].append({}), "2 parameter groups, not 1"),
        (lambda state: state["state"][2].pop("exp_avg"), "parameter 2: its state lacks 'exp_avg'"),
        (lambda state: state["state"][2].update(exp_avg=nb.ones(1)), r"'exp_avg' must be a tensor of shape \(5,\)"),
        (lambda state: state["state"][2].update(other=nb.ones(5)), "'other' is no part"),
        (lambda state: state["state"].update({7: {}}), "parameter 7, which is in no group"),
    ],
)
def test_optimiser_state_that_does_not_fit_changes_nothing(damage, message):
    model = Tied()
    trained, fresh = nb.optim.Adam(model.parameters(), lr=0.5), nb.optim.Adam(model.parameters())
    model(nb.tensor([1])).sum().backward()
    trained.step()
    state, before = trained.state_dict(), fresh.state_dict()
    damage(state)
    with pytest.raises(ValueError, match=message):
        fresh.load_state_dict(state)
    assert fresh.state_dict() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copied_hook_comes_off_the_copied_module(duplicate):
    module = nn.Identity()
    twin, hook = duplicate((module, module.register_forward_hook(doubled_output)))
    assert twin(1) == 2
    hook.remove()
    assert (twin(1), module(1)) == (1, 2)


def doubled_output(module, args, output):
    return output * 2


def test_only_the_outermost_module_may_override_state_dict():
    class Lean(nn.Linear):
        def state_dict(self, **options):
            return {"weight": super().state_dict(**options)["weight"]}

    assert list(Lean(1, 1).state_dict()) == ["weight"]
    with pytest.raises(NotImplementedError, match="'0', a Lean, overrides state_dict"):
        nn.Sequential(Lean(1, 1)).state_dict()
