"""A jitted function sees a change in the Python state that it reads, however it reads that."""

import sys
import types

import numpy as np
import pytest
from fuzzing.states import CASES, EVERY_READ, HOLDERS, Plain
from helpers import counting, python

import nabla_lite as nb
from nabla_lite import _tree, nn

SCALE = 1


@pytest.mark.parametrize(("holder", "read"), CASES)
def test_a_changed_setting_is_seen(holder, read):
    config, reader, x = HOLDERS[holder](2), EVERY_READ[read], nb.ones(2).realize()
    function = nb.jit(lambda x: x * reader(config))
    assert [function(x).tolist() for _ in range(5)] == [[2, 2]] * 5
    config.k = 3
    assert function(x).tolist() == [3, 3]


@pytest.mark.parametrize("holder", ["an instance", "slots", "a dataclass", "a namespace", "arguments"])
def test_a_setting_that_is_not_read_costs_no_trace(holder):
    config, x = HOLDERS[holder](2), nb.ones(2).realize()
    function = nb.jit(lambda x: x * getattr(config, "k", 1))
    with counting() as grown:
        for config.steps in range(6):
            function(x)
    assert grown["traces"] == 1
    assert "__getattribute__" not in vars(type(config)) or type(config) is types.SimpleNamespace


@pytest.mark.parametrize("holder", ["an instance", "a namespace", "a class"])
def test_a_setting_that_appears(holder):
    config = HOLDERS[holder](2)
    function = nb.jit(lambda x: x * getattr(config, "extra", 1))
    before = function(nb.ones(1)).item()
    config.extra = 5
    assert (before, function(nb.ones(1)).item()) == (1, 5)


def test_settings_behind_a_module_a_dict_and_a_function():
    class Scaled(nn.Module):
        def forward(self, x):
            return getattr(self, "config".lower()) * x * options["k"] * helper.k

    def helper():
        pass

    model, options, helper.k = Scaled(), {"k": 1}, 1
    model.config, function, seen = Plain(1), nb.jit(model), []
    for holder in (vars(model.config), options, vars(helper), {}):
        seen.append(function(nb.ones(1)).item())
        holder["k"] = 2
    assert seen == [1, 2, 4, 8]


class Global:
    def __mul__(self, x):
        return x * SCALE


def imported(x):
    from test_jit_reads import SCALE  # noqa: PLC0415

    return x * SCALE


@pytest.mark.parametrize("body", [lambda x, it=Global(): it * x, lambda x: x * globals()["SCALE"], imported])  # noqa: B008
@pytest.mark.long
def test_a_global_that_the_function_does_not_name(monkeypatch, body):
    function = nb.jit(body)
    before = function(nb.ones(1)).item()
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 4)
    assert (before, function(nb.ones(1)).item()) == (1, 4)


def test_a_global_in_an_installed_package(tmp_path):
    installed = tmp_path / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    (installed / "mine").mkdir(parents=True)
    (installed / "mine" / "__init__.py").write_text("")
    (installed / "mine" / "config.py").write_text("K = 2\ndef scale(x): return x * K")
    (installed / "mine" / "model.py").write_text("from . import config\ndef forward(x): return config.scale(x)")
    source = f"""
    import sys
    sys.path.append({str(installed)!r})
    from mine import config, model
    from nabla_lite._guards.packages import LIBRARIES
    assert config.__file__.startswith(LIBRARIES)
    bodies = model.forward, lambda x: model.forward(x), lambda x: x * config.K, lambda x: x * getattr(config, "K")
    functions = list(map(nb.jit, bodies))
    for config.K in (2, 3):
        print(*(function(nb.tensor(1)).item() for function in functions))
    """
    assert python(source, PYTHONUSERBASE=tmp_path).splitlines() == ["2 2 2 2", "3 3 3 3"]


@pytest.mark.parametrize("calls", [1, 6])
def test_a_result_does_not_share_an_array_that_was_passed(calls):
    module, w = nn.Module(), nb.zeros(3, requires_grad=True)

    def keep(x):
        module.last, w.grad = x, x
        return nn.Dropout().eval()(x), {"again": x}, x.view(3), x + 0

    function, array = nb.jit(keep), np.ones(3, "f")
    for _ in range(calls):
        results = function(array)
    array[:] = 0
    assert [x.tolist() for x in (*_tree.flatten(results)[0], module.last, w.grad)] == [[1, 1, 1]] * 6
