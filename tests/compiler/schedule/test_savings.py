"""Passes that save memory or work in training steps. `kernels` also checks values against the NumPy evaluator."""

import numpy as np
import pytest
from helpers import assert_same, kernels

import nabla_lite as nb
from nabla_lite.compiler import primitives as p
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.pipeline import build_program

pytestmark = pytest.mark.usefixtures("checked")


def program(function, *arrays):
    return build_program(nb.jit(function)._subject(list(map(nb.tensor, arrays)), {}).graph, host())


def gradients_of_layers(x, *weights):
    def loss(weights):
        h = x
        for weight in weights:
            h = nb.nn.functional.gelu(h @ weight, approximate="tanh")
        return h.square().mean()

    return nb.grad(loss)(weights)


def test_a_layer_keeps_one_activation_for_the_backward_pass(rng):
    x = rng.standard_normal((2048, 150), np.float32)
    weights = list(rng.standard_normal((24, 150, 150), np.float32) / 8)
    few, many = (program(gradients_of_layers, x, *weights[:n]).arena_bytes for n in (12, 24))
    assert many - few <= 12.1 * x.nbytes
    assert kernels(gradients_of_layers, x, *weights[:8]) > 8


def test_temporaries_lodge_in_outputs_that_are_written_later(rng):
    x, *weights = rng.standard_normal((13, 300, 300), np.float32) / 12
    built = program(gradients_of_layers, x, *weights)
    assert len(set(built.homes.values()) & set(built.outputs)) >= 4
    assert kernels(gradients_of_layers, x, *weights) > 12


def test_an_unrolled_recurrence_has_one_product_for_its_weights_gradient(rng):
    def loss(w, h):
        for _ in range(9):
            h = nb.tanh(h @ w)
        return h.sum()

    arrays = rng.standard_normal((50, 50)) / 7, rng.standard_normal((3, 50))
    products = [node for node in program(nb.grad(loss), *arrays).graph.nodes if node.op is p.matmul]
    assert [node.inputs[0].shape for node in products if node.shape == (50, 50)] == [(50, 27)]
    assert kernels(nb.grad(loss), *arrays) > 9


@pytest.mark.parametrize("rows", [1, 2, 7, 16, 17])
@pytest.mark.parametrize(("inner", "columns"), [(301, 2999), (2048, 256), (9, 16)])
def test_thin_products(rng, run, rows, inner, columns):
    a, b = rng.standard_normal((rows, inner), np.float32), rng.standard_normal((inner, columns), np.float32)
    assert_same(run(nb.matmul, a, b), (a.astype(np.float64) @ b).astype(np.float32), terms=inner**0.5 * 2)
    assert_same(
        run(lambda a, b: a @ b[::-1], a, b), (a.astype(np.float64) @ b[::-1]).astype(np.float32), terms=inner**0.5 * 2
    )


@pytest.mark.parametrize("descending", [False, True])
def test_sorted_values_keep_the_order_of_zeros_and_nans(rng, run, descending):
    x = rng.choice(np.float32([0.0, -0.0, np.nan, -np.nan, np.inf, -1, 1e-40]), (3, 500))
    values, order = run(lambda x: (nb.sort(x, descending=descending), nb.argsort(x, descending=descending)), x)
    assert values.numpy().tobytes() == np.take_along_axis(x, order.numpy(), 1).tobytes()
