"""A call with many outside tensors checks them in loops, and its trace is kept packed."""

import gc

import numpy as np
import pytest
from helpers import counting
from scenarios import same_with_and_without_jit

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite._jit.weights import Weights
from nabla_lite.compiler.ir import Node
from nabla_lite.compiler.ir.packed import PackedGraph
from nabla_lite.compiler.ir.text import format_graph


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.shift, self.total = nn.Parameter(nb.rand(3) + 0.5), nb.rand(3), nb.zeros(3)

    def forward(self, x):
        self.total += x
        return x * self.weight + self.shift * getattr(self.shift, "factor", 1)


CHANGES = {
    "a new value": lambda a, b: a.weight.data.mul_(2),
    "another tensor": lambda a, b: setattr(a, "shift", nb.rand(3)),
    "another shape": lambda a, b: setattr(a, "shift", nb.rand(1)),
    "a number": lambda a, b: setattr(a, "shift", 2),
    "another dtype": lambda a, b: setattr(a, "shift", a.shift.astype("int8")),
    "an attribute": lambda a, b: setattr(a.shift, "factor", 3),
    "a write through an array": lambda a, b: np.asarray(a.shift).fill(5),
    "a tie": lambda a, b: setattr(b, "shift", a.shift),
    "a tie to what is updated": lambda a, b: setattr(b, "shift", a.total),
    "a parameter that is updated": lambda a, b: setattr(a, "total", b.weight),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_among_many_tensors_is_seen(change, monkeypatch):
    def scenario(wrap):
        model = nn.Sequential(*(Layer() for _ in range(33)))
        call = wrap(nb.no_grad()(model))
        yield from (call(nb.ones(3) / 100) for _ in range(4))
        change(model[7], model[8])
        yield from (call(nb.ones(3) / 100) for _ in range(2))
        yield model[7].total

    checks, nodes = [], Weights.nodes
    monkeypatch.setattr(Weights, "nodes", lambda *arguments: checks.append(nodes(*arguments)) or checks[-1])
    same_with_and_without_jit(scenario)
    assert len(checks[0]) == 66


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_of_many_tensors_reaches_its_own_place(device):
    model = nn.Sequential(*(Layer() for _ in range(17))).to(device)
    for layer in model:
        layer.shift, layer.total = layer.shift.to(device), layer.total.to(device)
    call, x = nb.jit(nb.no_grad()(lambda x, scale: model(x) * scale + model[3].shift)), nb.ones(3, device=device)
    with counting() as grown:
        results = [call(x, 2.0).cpu().numpy() for _ in range(5)]
    np.testing.assert_array_equal(results, [results[0]] * 5)
    assert grown["traces"] == 1


def living_nodes():
    gc.collect()
    return sum(isinstance(thing, Node) for thing in gc.get_objects())


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_trace_keeps_few_nodes(dynamic):
    @nb.jit(dynamic=dynamic)
    def chain(x):
        for _ in range(50):
            x = x.sin() + 1
        return x

    before = living_nodes()
    results = [chain(nb.ones(n)) for n in (4, 5)]
    assert living_nodes() - before < 50
    assert [len(result) for result in results] == [4, 5]


def test_pending_weights_are_quantised_in_few_nodes():
    model = nn.Sequential(*(nn.Linear(64, 8) for _ in range(20)))
    before = living_nodes()
    nn.quantize(model, 4)
    assert 0 < living_nodes() - before < 20 * 25


def test_a_packed_graph_comes_back_the_same():
    def function(x, index):
        for zero in (0.0, -0.0, 0):
            x = nb.scan(lambda h, row, zero=zero: (h * row + zero, None), x[0], x)[0] + nb.copysign(x, zero)
        return x[index], x

    graph = nb.jit(function)._subject((nb.ones(3, 2), nb.tensor([1])), {}).graph
    twin = PackedGraph(graph).unpacked()
    assert (twin.structure, format_graph(twin)) == (graph.structure, format_graph(graph))
    assert len(twin.effects) == 1
    assert set(twin.nodes).isdisjoint(graph.nodes)
