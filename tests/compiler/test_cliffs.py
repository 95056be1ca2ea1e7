"""Shapes that need a path of their own: each must take it, and agree with the evaluator."""

import numpy as np
import pytest
from helpers import assert_same, counting, numpy_backend, temporary_bytes, typical

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.loops.ir import aligned
from nabla_lite.compiler.pipeline import build_program
from nabla_lite.nn import functional

pytestmark = pytest.mark.usefixtures("checked")


def agrees(function, shapes, rng, dtype="float32", device="cpu"):
    """Its value and its gradients. Gives the optimised graph's text."""
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]

    def both(*tensors):
        value, pullback = nb.vjp(function, *tensors)
        return value, *pullback(nb.cos(nb.arange(value.size, dtype=dtype, device=value.device)).reshape(value.shape))

    tensors = [nb.tensor(array, device=device) for array in arrays]
    nb.manual_seed(0)
    got = nb.jit(both)(*tensors)
    nb.manual_seed(0)
    with numpy_backend():
        wanted = nb.jit(both)(*arrays)
    for x, y in zip(got, wanted, strict=True):
        assert_same(x.cpu(), y, slack=20, terms=typical(y))
    return nb.xpr(both, *tensors, stage="optimized")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 9, 7, 26), (9, 1, 3, 3)], {"padding": 1, "groups": 9}),
        ([(1, 17, 9, 8), (17, 1, 5, 3)], {"padding": 2, "stride": 2, "groups": 17}),
        ([(3, 8, 9, 9), (16, 1, 3, 2)], {"dilation": (2, 3), "groups": 8}),
        ([(2, 16, 6, 5), (16, 2, 3, 3)], {"padding": "same", "groups": 8}),
        ([(2, 10, 41), (10, 1, 7)], {"padding": 3, "groups": 10}),
    ],
)
def test_a_depthwise_convolution_is_direct_in_both_directions(rng, shapes, options, device):
    convolve = functional.conv2d if len(shapes[0]) == 4 else functional.conv1d
    assert "matmul" not in agrees(lambda x, w: convolve(x, w, **options), shapes, rng, device=device)


@pytest.mark.parametrize("options", [(9, 1, 4), ((7, 6), (1, 2), (3, 1)), (8, 2, 3)])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_large_windows_pool_as_in_pytorch(rng, options, ceil_mode):
    torch = pytest.importorskip("torch")
    x = rng.integers(4, size=(2, 3, 17, 20)).astype("float32")  # with many ties
    for name, more in (
        ("max_pool2d", {}),
        ("max_pool2d", {"dilation": 2}),
        ("avg_pool2d", {"count_include_pad": False}),
    ):
        ours, theirs = nb.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
        results = [
            getattr(f, name)(t, *options, ceil_mode=ceil_mode, **more)
            for f, t in ((functional, ours), (torch.nn.functional, theirs))
        ]
        for result in results:
            (result * result).sum().backward()
        assert_same(results[0].detach(), results[1].detach().numpy())
        assert_same(ours.grad, theirs.grad.numpy(), slack=4)


def test_the_gradient_of_a_large_window_does_not_grow_with_it():
    def operations(size):
        slope = nb.grad(lambda x: functional.max_pool2d(x, size, 1, size // 2).square().sum())
        return nb.xpr(slope, nb.ones(1, 2, 40, 40), stage="optimized").count("\n")

    assert operations(7) == operations(31)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(2, 256, 5), (4, 300, 67), (7, 1001, 401), (32, 259, 130)])
def test_a_few_rows_read_a_layers_weights_where_they_lie(rng, rows, inner, columns, dtype):
    agrees(functional.linear, [(rows, inner), (columns, inner)], rng, dtype)
    operands = nb.ones(rows, inner, dtype=dtype), nb.ones(columns, inner, dtype=dtype)
    (kernel,) = build_program(nb.jit(functional.linear)._subject(operands, {}).graph, host()).kernels
    tiles = sum(aligned(buffer.nbytes) for buffer in kernel.buffers if buffer.is_scratch)
    assert host().generate(kernel).scratch_bytes == tiles  # and so none to pack into


@pytest.mark.parametrize("rows", [4099, 4096])
@pytest.mark.parametrize("product", [lambda a, b: a.T @ b, lambda a, b: a.reshape(-1, len(a)) @ b])
def test_a_deep_product_is_shared_among_threads_at_any_length(rng, product, rows):
    agrees(product, [(rows, 20), (rows, 24)], rng)
    assert "parallel t0 <" in nb.xpr(product, nb.ones(rows, 20), nb.ones(rows, 24), stage="loops")


@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        ((2, 1, 520, 200), (2, 1, 520, 200), {}),
        ((130, 8), (2100, 8), {}),
        ((2, 400, 8), (2, 400, 8), {"dropout_p": 0.3}),
    ],
)
def test_attention_stays_out_of_memory(rng, queries, keys, options):
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, **options)

    agrees(attend, [queries, keys, keys], rng)
    queries, keys = ((*shape[:-2], 16 * shape[-2], shape[-1]) for shape in (queries, keys))
    slope = nb.grad(lambda *qkv: attend(*qkv).square().sum(), (0, 1, 2))
    scores = np.prod(queries[:-1]) * keys[-2]  # a stored mask would take a byte for each
    assert temporary_bytes(slope, nb.ones(queries), nb.ones(keys), nb.ones(keys)) < scores


def test_a_classifier_is_no_attention():
    slope = nb.grad(lambda x, w: functional.cross_entropy(x @ w, nb.arange(512)), (0, 1))
    assert nb.xpr(slope, nb.ones(512, 64), nb.ones(64, 4096), stage="optimized").count("matmul") == 3


def test_a_network_of_small_layers_is_a_few_kernels(rng):
    def network(x, *weights):
        for weight in weights:
            x = nb.tanh(x @ weight / 4)
        return x

    shapes = [(301, 12), (12, 20), *[(20, 20)] * 3, (20, 6)]
    agrees(network, shapes, rng)
    slope = nb.jit(nb.grad(lambda weights, x: network(x, *weights).sum()))
    x, *weights = (nb.ones(shape).realize() for shape in shapes)
    with counting() as grown:
        slope(weights, x)
    assert grown["launched"] <= 1 + len(weights)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("shape", [(8, 8), (7, 37), (33, 6), (3, 70, 45)])
def test_transposes_and_edges(rng, shape, dtype):
    def function(x):
        framed = functional.pad(x, (2, 1, 1, 3))
        return x.mT + 1, framed.mT * 2, nb.roll(framed, (1, -2), (-1, -2)) - framed, nb.concat([x, x[..., :2]], axis=-1)

    x = (rng.standard_normal(shape) * 99).astype(dtype)
    with numpy_backend():
        wanted = nb.jit(function)(x)
    for got, expected in zip(nb.jit(function)(x), wanted, strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(7, 9, 69), (50, 700, 84), (300, 33, 198), (3, 40, 17)])
def test_a_matmul_whose_last_panel_is_narrow(rng, rows, inner, columns, dtype):
    agrees(lambda x, w: nb.tanh(x @ w / inner), [(rows, inner), (inner, columns)], rng, dtype)
