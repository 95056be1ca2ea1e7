"""Attention and its like: values against the NumPy evaluator, and the memory and work that they take."""

import math

import numpy as np
import pytest
from helpers import kernels, numpy_backend

import nabla_lite as nb
from nabla_lite.compiler import costs
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.loops.ir import Matmul, limits_of
from nabla_lite.compiler.pipeline import build_program
from nabla_lite.nn.functional import scaled_dot_product_attention as attention
from nabla_lite.runtime.threads import thread_count


def scores(q, k):
    return q @ k.mT / math.sqrt(q.shape[-1])


def lower_triangle(q, k):
    return nb.tril(nb.ones(q.shape[-2], k.shape[-2]))


def padding(q, k):
    """Each matrix has its own number of keys."""
    lengths = nb.arange(math.prod(q.shape[:-2])).reshape(*q.shape[:-2], 1, 1) * 37 % k.shape[-2] + 1
    return nb.arange(k.shape[-2]) < lengths


MASKED = {
    "causal": lambda q, k, v: attention(q, k, v, is_causal=True),
    "padded": lambda q, k, v: attention(q, k, v, padding(q, k)),
    "added": lambda q, k, v: attention(q, k, v, nb.where(lower_triangle(q, k) > 0, 0.5, -math.inf)),
    "empty rows": lambda q, k, v: attention(q, k, v, nb.tril(lower_triangle(q, k), -60) > 0),
    "late keys": lambda q, k, v: attention(q, k, v, nb.triu(nb.ones(q.shape[-2], k.shape[-2]), -40) > 0),
    "by hand": lambda q, k, v: nb.softmax(scores(q, k).masked_fill(lower_triangle(q, k) == 0, -math.inf), -1) @ v,
    "transposed": lambda q, k, v: (v.mT @ nb.softmax(nb.where(padding(q, k), scores(q, k), -math.inf), -1).mT).mT,
    "sigmoid": lambda q, k, v: (1 / (1 + nb.exp(-nb.where(padding(q, k), scores(q, k), 0 - math.inf)))) @ v,
}
UNMASKED = {
    "plain": attention,
    "finite fill": lambda q, k, v: nb.softmax(nb.where(padding(q, k), scores(q, k), -3.0), -1) @ v,
    "shifted weights": lambda q, k, v: (nb.exp(nb.where(padding(q, k), scores(q, k), -math.inf)) + 1) @ v,
    "keys first": lambda q, k, v: nb.tanh(scores(k, q)).mT @ v,
}
OTHERS = {
    "softmax of columns": lambda q, k, v: nb.softmax(scores(q, k), -2) @ v,
    "one peak": lambda q, k, v: nb.exp(scores(q, k) - scores(q, k).max(-1).mean()) @ v,
    "values from the scores": lambda q, k, v: (e := nb.exp(scores(q, k))).mT @ (q / e.sum(-1, keepdims=True)),
    "one value": lambda q, k, v: q[..., :1].mT @ nb.exp(scores(q, k)),
    "twice": lambda q, k, v: attention(attention(q, k, k, is_causal=True), k, v, is_causal=True),
}
FUNCTIONS = MASKED | UNMASKED | OTHERS


pytestmark = pytest.mark.usefixtures("checked")


@pytest.fixture
def _any_size(monkeypatch):
    monkeypatch.setattr(costs.CPU, "smallest_scores", 1)


def operands(rng, batch, queries, keys, width, values, dtype=np.float64):
    shapes = (queries, width), (keys, width), (keys, values)
    return [nb.tensor(rng.standard_normal((*batch, *shape)).astype(dtype)) for shape in shapes]


def with_gradients(function):
    def run(*inputs):
        value, gradients = nb.value_and_grad(lambda inputs: nb.sin(function(*inputs)).sum())(inputs)
        return value, *gradients

    return run


def assert_right(function, inputs, tolerance=1e-10):
    with numpy_backend():
        expected = [x.numpy() for x in function(*inputs)]
    for got, wanted in zip(nb.jit(function)(*inputs), expected, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, tolerance, tolerance * np.abs(wanted).max())


def program(function, inputs):
    return build_program(nb.jit(function)._subject(inputs, {}).graph, host())


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("sizes", [((3, 3), 131, 173, 7, 11), ((), 211, 97, 9, 5), ((5,), 36, 70, 17, 40)])
def test_values_and_gradients(rng, name, sizes):
    assert_right(with_gradients(FUNCTIONS[name]), operands(rng, *sizes))


@pytest.mark.parametrize("sizes", [((2,), 600, 600, 64, 64), ((70,), 40, 100, 16, 3), ((1,), 100, 5000, 8, 20)])
def test_float32(rng, sizes):
    assert_right(with_gradients(MASKED["causal"]), operands(rng, *sizes, np.float32), 1e-4)


@pytest.mark.usefixtures("_any_size")
def test_second_derivatives(rng):
    first = with_gradients(MASKED["causal"])
    assert_right(with_gradients(lambda *inputs: first(*inputs)[2]), operands(rng, (2,), 70, 70, 4, 4))


@pytest.mark.usefixtures("_any_size")
def test_dropout_has_one_mask_forward_and_backward(rng):
    def dropped(q, k, v):
        nb.manual_seed(0)
        return attention(q, k, v, dropout_p=0.3, is_causal=True)

    assert_right(with_gradients(dropped), operands(rng, (2,), 70, 70, 4, 4))


@pytest.mark.parametrize("name", ["causal", "padded", "by hand", "plain"])
@pytest.mark.parametrize("batch", [(), (2, 4)])
def test_memory_grows_with_the_length_and_not_its_square(rng, name, batch):
    short, long = (
        program(with_gradients(FUNCTIONS[name]), operands(rng, batch, n, n, 16, 16, np.float32)).arena_bytes
        for n in (512, 2048)
    )
    assert long <= 4.1 * short


@pytest.mark.parametrize("name", MASKED | UNMASKED)
def test_only_masked_columns_are_skipped(rng, name):
    built = program(lambda *inputs: FUNCTIONS[name](*inputs), operands(rng, (8,), 256, 256, 16, 16))
    matmuls = [stage for kernel in built.kernels for stage in kernel.stages if isinstance(stage, Matmul)]
    assert [bool(limits_of(stage.loops)) for stage in matmuls] == [name in MASKED] * 2


@pytest.mark.parametrize(("dtype", "kept", "dropped"), [("float32", -87, -100), ("float64", -708, -720)])
def test_only_subnormal_weights_are_dropped(dtype, kept, dropped):
    q, k, v = nb.zeros(1, 4, dtype=dtype), nb.zeros(3, 4, dtype=dtype), nb.eye(3, dtype=dtype)
    weights = attention(q, k, v, nb.tensor([[0, kept, dropped]], dtype=dtype))
    np.testing.assert_allclose(weights.numpy(), [[1, math.exp(kept), 0]], rtol=1e-6)


def test_the_gradient_is_one_kernel_more(rng):
    arrays = [x.numpy() for x in operands(rng, (8,), 256, 256, 16, 16)]
    assert kernels(MASKED["causal"], *arrays) == 1
    assert kernels(lambda *inputs: with_gradients(MASKED["causal"])(*inputs)[1:], *arrays) == 2


def test_a_backward_outside_jit_saves_no_scores(rng):
    inputs = [x.requires_grad_() for x in operands(rng, (8,), 256, 256, 16, 16)]
    jitted = nb.jit(MASKED["causal"])
    nb.sin(jitted(*inputs)).sum().backward()
    assert max(node.size for node in jitted._subject(inputs, {}).graph.outputs) == inputs[0].size
    for x, wanted in zip(inputs, with_gradients(MASKED["causal"])(*inputs)[1:], strict=True):
        np.testing.assert_allclose(x.grad.numpy(), wanted.numpy(), 1e-9, 1e-12)


def test_the_same_bits_on_any_number_of_threads(rng):
    inputs, run = operands(rng, (), 700, 700, 16, 16, np.float32), nb.jit(with_gradients(MASKED["causal"]))
    before, found = thread_count(), []
    try:
        for threads in (1, 3):
            nb.set_num_threads(threads)
            found.append([x.numpy().tobytes() for x in run(*inputs)])
    finally:
        nb.set_num_threads(before)
    assert found[0] == found[1]


def test_replacing_the_nans_of_an_empty_row_reaches_its_hidden_columns(rng):
    def even_if_empty(q, k, v):
        shown = nb.arange(300) < nb.tensor([0, 50, 100, 300])[:, None, None]
        weights = nb.softmax(nb.where(shown, scores(q, k), -math.inf), -1)
        return [nb.where(nb.isnan(weights), 1 / 300, weights) @ v]

    assert_right(even_if_empty, operands(rng, (4,), 300, 300, 16, 16))


def test_scores_that_carry_over_between_layers_are_not_computed_again_and_again(rng):
    def layers(q, k, v):
        carried = 0
        for _ in range(12):
            carried = carried + scores(q, k)
            q = q + nb.softmax(carried, -1) @ v
        return q

    built = program(with_gradients(layers), operands(rng, (4,), 256, 256, 16, 16))
    assert sum(node.op.name == "matmul" for node in built.graph.nodes) == 12 * 6
