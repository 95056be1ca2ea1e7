"""Optimisers keep float32 state for float16 weights, and take on the state that others, or earlier releases, wrote."""

import pickle

import numpy as np
import pytest
from helpers import ROOT

import nabla_lite as nb
from nabla_lite import nn, optim

RULES = [
    lambda ps: optim.Adam(ps, lr=0.01),
    lambda ps: optim.AdamW(ps, lr=0.01, amsgrad=True, weight_decay=0.5),
    lambda ps: optim.RMSprop(ps, lr=0.001, momentum=0.5, centered=True),
    lambda ps: optim.SGD(ps, lr=50, momentum=0.9, weight_decay=1e-8),
]


def stepped(weight, optimizer, gradient, wrap=lambda step: step):
    weight.grad = nb.full_like(weight, gradient)
    wrap(optimizer.step)()
    return weight.tolist()


@pytest.mark.parametrize("wrap", [nb.jit, lambda step: step])
@pytest.mark.parametrize("rule", RULES)
def test_a_float16_weight_moves_as_a_float32_one_does(wrap, rule):
    half, full = (nn.Parameter(nb.ones(1, dtype=dtype)) for dtype in ("float16", "float32"))
    ours, reference, gradient = rule([half]), rule([full]), float(np.float16(1e-4))
    for _ in range(3):
        assert stepped(half, ours, gradient, wrap) == np.float16(stepped(full, reference, gradient)).tolist()
        full.data = half.detach().float()
        saved, ours = ours.state_dict(), rule([half])
        ours.load_state_dict(saved)
    assert half.dtype == nb.float16
    assert {x.dtype for x in ours.state[half].values() if x.ndim} == {np.dtype("float32")}


def test_adamw_stays_decoupled_with_the_state_of_adam():
    weight = nn.Parameter(nb.ones(1))
    optimizer = optim.AdamW([weight])
    optimizer.load_state_dict(optim.Adam([weight], lr=0.1, weight_decay=0.5).state_dict())
    assert stepped(weight, optimizer, 0) == pytest.approx([0.95])


@pytest.mark.parametrize(
    ("name", "options", "newer"),
    [
        ("Adam", {"weight_decay": 0.5}, ["amsgrad", "decoupled_weight_decay"]),
        ("AdamW", {"weight_decay": 0.5}, ["decoupled_weight_decay"]),
        ("SGD", {"momentum": 0.9}, ["nesterov"]),
        ("RMSprop", {}, ["momentum", "centered"]),
    ],
)
def test_the_state_of_an_older_pytorch_loads(name, options, newer):
    torch = pytest.importorskip("torch")
    theirs = torch.ones(2, requires_grad=True)
    reference = getattr(torch.optim, name)([theirs], lr=0.1, **options)
    theirs.grad = torch.full((2,), 0.25)
    reference.step()
    saved = reference.state_dict()
    for key in (*newer, "maximize", "foreach", "capturable", "differentiable", "fused"):
        saved["param_groups"][0].pop(key, None)
    saved["state"] = {0: {key: int(x) if key == "step" else x for key, x in saved["state"][0].items()}}
    weight = nn.Parameter(nb.tensor(theirs.tolist()))
    optimizer = getattr(optim, name)([weight])
    optimizer.load_state_dict(saved)
    reference.step()
    assert stepped(weight, optimizer, 0.25) == pytest.approx(theirs.tolist())


def test_pickles_from_the_first_release_load_and_train():
    """The file also names every public class and function, and has an instance of most kinds of object."""
    stored = pickle.loads((ROOT / "tests" / "files" / "released.pickle").read_bytes())
    state = pickle.loads(stored["state"])
    model, optimizer, half = state["model"], state["optimizer"], state["half"]
    (model(state["x"]) * nb.tensor([1.0, 2.0])).sum().backward()
    optimizer.step()
    for position in (0, 4, 6, 7):
        np.testing.assert_allclose(list(model.parameters())[position].detach(), stored["after_a_step"][position], 1e-3)
    assert (state["x"].name, state["scheduler"].get_last_lr()) == ("x", [0.05])
    assert stepped(half, state["half_optimizer"], 0.5) == pytest.approx([0.98] * 2, abs=1e-3)
    assert state["half_optimizer"].state[half]["exp_avg_sq"].dtype == nb.float32
