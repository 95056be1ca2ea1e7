"""The containers behave as lists and dicts do, and their items are members of the module."""

import pytest

import nabla_lite as nb
from nabla_lite import nn


def member(container):
    return nn.Parameter(nb.ones(2)) if "Parameter" in type(container).__name__ else nn.PReLU()


def ids(items):
    return list(map(id, items))


@pytest.mark.parametrize("kind", [nn.Sequential, nn.ModuleList, nn.ParameterList])
def test_lists(kind):
    ours, plain = kind(), []
    for edit in (
        "items.append(a)",
        "items.extend([a, b, a])",
        "items += [b]",
        "items.insert(-2, a)",
        "items[-1] = a",
        "del items[1:3]",
        "items.pop(0)",
    ):
        new = {"a": member(ours), "b": member(ours)}
        for items in (ours, plain):
            exec(edit, {"items": items, **new})
        assert (ids(ours), len(ours), id(ours[-1])) == (ids(plain), len(plain), id(plain[-1]))
        assert [key.split(".")[0] for key in ours.state_dict()] == list(map(str, range(len(plain))))
    assert (type(ours[::2]), ids(ours[::2]), ids(reversed(ours))) == (kind, ids(plain[::2]), ids(plain[::-1]))


def test_a_refused_item_changes_nothing():
    layers = nn.ModuleList([nn.ReLU(), nn.Tanh()])
    with pytest.raises(TypeError, match="Module"):
        layers.insert(0, "relu")
    assert list(map(type, layers)) == [nn.ReLU, nn.Tanh]


def test_sequential_calls_a_shared_module_each_time_and_keeps_names():
    halve = nn.LeakyReLU(0.5)
    model = nn.Sequential({"first": halve, "2": halve}).append(halve)
    assert (model(nb.tensor(-8.0)).item(), model[1:](nb.tensor(-8.0)).item()) == (-1, -2)
    assert model.first is halve


@pytest.mark.parametrize("kind", [nn.ModuleDict, nn.ParameterDict])
def test_dicts(kind):
    a, b, c = (member(kind()) for _ in range(3))
    ours = kind([("b", b), ("a", a)])
    ours["c"] = c
    assert (list(ours), ids(ours.values()), len(list(ours.parameters()))) == (["b", "a", "c"], ids([b, a, c]), 3)
    assert ours.pop("a") is a
    del ours["b"]
    assert (list(ours.keys()), "c" in ours, "training" in ours, ours.c is ours["c"]) == (["c"], True, False, True)
    with pytest.raises(KeyError):
        ours["training"]
    ours.clear()
    assert (len(ours), ours.state_dict()) == (0, {})


def test_tensors_become_parameters():
    held = nn.ParameterDict({"b": nb.ones(2, 3), "a": nb.ones(1)})
    assert [(name, type(x), x.requires_grad) for name, x in held.items()] == [(n, nn.Parameter, True) for n in "ab"]
    assert "(b): Parameter containing: [float32 of shape (2, 3)]" in repr(held)
