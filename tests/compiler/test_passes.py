"""The graph passes, index arithmetic, and the verifiers, on IR built by hand."""

import dataclasses
import itertools
import re

import numpy as np
import pytest

import nabla_lite as nb
from nabla_lite.compiler import primitives as p
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.ir.dtypes import FLOAT32, FLOAT64
from nabla_lite.compiler.ir.evaluate import evaluate
from nabla_lite.compiler.ir.graph import Graph, IRError, Node
from nabla_lite.compiler.ir.text import format_graph
from nabla_lite.compiler.ir.types import Type
from nabla_lite.compiler.ir.verify import verify_graph
from nabla_lite.compiler.loops.index import Index, Var, flatten, unflatten
from nabla_lite.compiler.loops.ir import Buffer, Kernel, Load, Loop, Nest, Store
from nabla_lite.compiler.loops.verify import verify_kernel, verify_program
from nabla_lite.compiler.pipeline import build_program, optimize
from nabla_lite.compiler.regions.calls import call
from nabla_lite.compiler.transforms.autodiff import gradients, push_forward


def parameter(*shape, dtype=FLOAT32):
    return p.parameter(type=Type(shape, dtype))


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: x * (nb.ones(3) * 2 + 1).reshape(1, 3), ["multiply"]),
        (lambda x: nb.exp(x + 1) - nb.exp(x + 1), ["add", "exp", "subtract"]),
        (lambda x: (nb.exp(x), x + 1)[1], ["add"]),
        (lambda x: -(-(x * 1 / 1 - 0)).T.T.reshape(-1).reshape(2, 3)[:, :], []),
        (lambda x: (x + 0) * 0, ["add", "multiply"]),
        (lambda x: x / 4 / 3, ["multiply", "divide"]),
        (lambda x: x**2.0, ["multiply"]),
        (lambda x: nb.where(nb.ones(()) > 0, x, nb.exp(x)), []),
        (lambda x: nb.exp(nb.broadcast_to(x, (9, 2, 3))), ["exp", "broadcast"]),
        (lambda x: x[:, :0].sum(1) + 1, []),
    ],
)
def test_what_is_left_after_simplifying(function, ops):
    assert re.findall(r"= (\w+)\(", nb.xpr(function, nb.ones(2, 3), stage="optimized")) == ops


def test_autodiff_in_both_modes_from_graph_to_graph():
    x, seed = parameter(2, dtype=FLOAT64), parameter(2, dtype=FLOAT64)
    graph, at, direction = Graph((x,), (p.multiply(p.sin(x), x),)), np.array([1.0, 2.0]), np.array([3.0, 5.0])
    expected = (np.cos(at) * at + np.sin(at)) * direction
    tangents = push_forward(graph, {x: seed})
    for derivative in (gradients(graph, [x], [seed])[1], Graph((x, seed), tuple(tangents))):
        verify_graph(derivative)
        np.testing.assert_allclose(evaluate(derivative, [at, direction])[0], expected)


def test_a_call_has_several_results_prints_and_is_inlined():
    formal, x = parameter(2), parameter(2)
    called = call(x, body=Graph((formal,), (p.exp(formal), p.negative(formal))))
    graph = Graph((x,), (p.add(p.result(called, index=1), 1),))
    assert format_graph(graph).splitlines() == [
        "graph(in0: f32[2]):",
        "  %0: tuple = call(in0)",
        "    graph(in0: f32[2]):",
        "      %0: f32[2] = exp(in0)",
        "      %1: f32[2] = negative(in0)",
        "      return %0, %1",
        "  %1: f32[2] = result(%0, index=1)",
        "  %2: f32[2] = add(%1, 1.0)",
        "  return %2",
    ]
    inlined = optimize(graph, host())
    assert [node.op for node in inlined.nodes if node.inputs] == [p.subtract]
    assert [evaluate(each, [np.float32([1, 3])])[0].tolist() for each in (graph, inlined)] == [[0, -2]] * 2


def test_the_graph_verifier_catches_faults():
    x = parameter(2)
    for output, complaint in [
        (p.add(x, parameter(2)), "not among the graph's inputs"),
        (Node(p.exp, (x,), {}, Type((3,), FLOAT32)), r"should have type f32\[2\]"),
        (Node(p.add, (x, p.full((3,), 1, FLOAT32)), {}, x.type), "differ in type"),
    ]:
        with pytest.raises(IRError, match=complaint):
            verify_graph(Graph((x,), (output,)))


def test_the_kernel_verifier_catches_faults():
    source, target, i = Buffer(FLOAT32, 8), Buffer(FLOAT32, 8), Var(8)
    here = Index.of(i)
    verify_kernel(Kernel((), (Nest((Loop(i),), (Store(target, here, Load(source, here)),)),)))
    for store, complaint in [
        (Store(target, here + 1, Load(source, here)), "out of bounds"),
        (Store(target, Index.of(0), Load(source, here)), "one place"),
        (Store(target, here, Load(source, Index.of(Var(8)))), "outside its loop"),
        (Store(target, here, Load(Buffer(FLOAT64, 8), here)), "dtype"),
    ]:
        with pytest.raises(IRError, match=complaint):
            verify_kernel(Kernel((), (Nest((Loop(i),), (store,)),)))


def test_the_program_verifier_catches_faults():
    x = parameter(300, 300)
    program = build_program(Graph((x,), (p.matmul(p.matmul(p.matmul(x, x), x), x),)), host())
    for changes, complaint in [
        ({"arena": dict.fromkeys(program.arena, 0)}, "memory was reused"),
        ({"steps": program.steps[::-1]}, "before it is written"),
        ({"steps": program.steps[:-1]}, "never written"),
    ]:
        with pytest.raises(IRError, match=complaint):
            verify_program(dataclasses.replace(program, **changes))


def test_taking_an_index_apart_and_together_again_cancels():
    offset = flatten([Index.of(Var(6)), Index.of(Var(35))], (6, 35))
    assert flatten(unflatten(offset, (5, 3, 14)), (5, 3, 14)) == offset


def value_of(index, values):
    def term_value(term):
        return values[term] if term in values else value_of(term.index, values) // term.divisor

    return index.constant + sum(factor * term_value(term) for term, factor in index.terms.items())


def test_index_arithmetic_agrees_with_integers_and_keeps_its_bounds(rng):
    i, j = Var(5), Var(12)
    for _ in range(300):
        a, b, c, d, e = (int(n) for n in (*rng.integers(-13, 14, 3), *rng.integers(1, 14, 2)))

        def formula(i, j, a=a, b=b, c=c, d=d, e=e):
            return ((i * a + j * b + c) % d * b + (j * c + a) // e - i) // d

        index = formula(Index.of(i), Index.of(j))
        for values in itertools.product(range(5), range(12)):
            assert (
                index.low <= formula(*values) == value_of(index, dict(zip((i, j), values, strict=True))) <= index.high
            )


def test_the_gradient_of_a_square_needs_no_pow():
    assert "pow" not in nb.xpr(nb.grad(lambda x: (x**2 + x**3).sum()), nb.ones(8), stage="optimized")
