"""The op table on the GPU, and every way that a kernel shares out its work. By default the GPU is simulated."""

import contextlib
import functools
import math

import numpy as np
import pytest
from fuzzing.modes import miniature_gpu
from helpers import assert_close, assert_same, counting, numpy_backend, typical
from op_table import OPS

import nabla_lite as nb
from nabla_lite.nn import functional


def on_gpu(array):
    return nb.tensor(array, device="cuda")


@pytest.mark.parametrize(("position", "op"), list(enumerate(OPS)), ids=[op.name for op in OPS])
def test_the_op_table(position, op, rng, pytestconfig):
    """Every case on hardware. The simulator is slow, so there each row takes its turn through its shapes and dtypes."""
    shapes, dtypes = op.shapes, op.dtypes[1:]
    if not (pytestconfig.getoption("--real-gpu") or pytestconfig.getoption("--all-on-gpu")):
        small = [each for each in shapes if all(0 < math.prod(shape) < 5000 for shape in each)] or shapes
        shapes, dtypes = [small[position % len(small)]], [dtypes[position % len(dtypes)]] if dtypes else []
    for each, dtype in [*((each, op.dtypes[0]) for each in shapes), *((op.shapes[0], dtype) for dtype in dtypes)]:
        arrays = op.arguments(rng, each, dtype)
        with np.errstate(all="ignore"):
            expected = (op.numpy or op.function)(*arrays)
        result = nb.jit(op.function)(*map(on_gpu, arrays))
        assert result.device == nb.cuda()
        assert_same(result, expected, terms=op.terms(arrays))


def layer_norm_gradients(x, w):
    return nb.grad(lambda x, w: (functional.layer_norm(x, w.shape, w) * x).sum(), (0, 1))(x, w)


def assigned(x):
    rows = nb.arange(300, device=x.device) * 7 % 5
    return x.at[rows].set(x[0] + rows[:, None] + nb.arange(300, device=x.device)[:, None])


def ranked(x):
    whole = nb.where(x > 2, np.nan, nb.round(x))
    return nb.argsort(whole, axis=0), nb.argsort(whole, axis=1, descending=True)


def convolved(x, w):
    return functional.conv2d(x, w, None, 2, 1).square().sum()


def attended(q):
    return functional.scaled_dot_product_attention(q, q, q, is_causal=True).square().sum()


def recurrent(w, xs):
    return nb.scan(lambda h, x: (nb.tanh(h @ w + x), h), xs[0], xs)[1].sum()


PROGRAMS = {
    "a map with a ragged end": (lambda x: nb.tanh(x) * 2, (4099,)),
    "a map that is not aligned": (lambda x: x[1:] - x[:-1], (2050,)),
    "a broadcast": (lambda x, b: x + b, (9, 768), (768,)),
    "rows in a warp": (lambda x: functional.softmax(x, -1), (37, 100)),
    "rows in a block": (lambda x: functional.softmax(x, -1), (33, 5000)),
    "rows too long for shared memory": (lambda x: functional.softmax(x, -1), (32, 11000)),
    "a few long rows": (lambda x: (x.sum(1), x[:, 1:].max(1)), (2, 70001)),
    "columns": (lambda x: (x.sum(0), x.argmax(0)), (300, 200)),
    "columns in two stages": (layer_norm_gradients, (600, 64), (64,)),
    "all of a tensor": (lambda x: (x.sum(), x.min(), (x > 0).any(), x.astype("int8").sum()), (70001,)),
    "outer and inner axes": (lambda x: x.mean((0, 2)), (3, 2, 23000)),
    "transposes": (lambda x, y: (x.T + y, x.T.astype("float64")), (70, 132), (132, 70)),
    "a permutation": (lambda x: x.permute(2, 0, 1) * 1.5, (5, 33, 40)),
    "running sums": (lambda x: (x.cumsum(0), x.cumsum(1), x[:, :70].cumsum(1)), (8, 2500)),
    "sorts with ties and NaN": (ranked, (5, 37)),
    "a long sort, and a selection": (lambda x: (nb.sort(x), *nb.topk(x, 3)), (4500,)),
    "the last write wins": (assigned, (7, 9)),
    "a scatter that adds": (nb.grad(lambda x: nb.sin(x[nb.arange(99, device=x.device) % 4]).sum()), (6, 33)),
    "matmuls of views": (lambda a, b: (a.mT @ a, a[:, 1:, 2:] @ b[2:], a[::-1, ::2] @ b), (3, 9, 8), (8, 5)),
    "a convolution": (nb.grad(convolved, (0, 1)), (2, 3, 9, 8), (4, 3, 3, 3)),
    "attention": (nb.grad(attended), (2, 2, 9, 8)),
    "a scan over rows that are not aligned": (nb.grad(recurrent), (5, 5), (4, 3, 5)),
    "one place for every write": (lambda x: x.at[nb.zeros(100, dtype="int64", device=x.device)].set(x[1]), (4,)),
    "a branch": (lambda x: [nb.cond(x.sum() * sign > 0, nb.exp, nb.sin, x) for sign in (1, -1)], (5,)),
    "a loop": (lambda x: nb.while_loop(lambda x: abs(x).max() < 50, lambda x: x * 2, x), (5,)),
}


@pytest.fixture(params=[list, miniature_gpu], ids=["plain", "miniature"])
def thresholds(request):
    """With the second, small matmuls go to cuBLAS, short sorts merge, and a short loop takes several launches."""
    with contextlib.ExitStack() as stack:
        for patch in request.param():
            stack.enter_context(patch)
        yield


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "uint64", "float16", "float32", "float64"])
def test_sorts_and_selections_are_stable_in_every_dtype(dtype, thresholds, rng):
    def orders(x):
        return [*(nb.argsort(x, descending=down)[:, :count] for down in (False, True) for count in (None, 2))]

    ends = (
        [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1 + 2.0**-40] if "float" in dtype else [-1, 2**63 - 1, -(2**63), 2**32]
    )
    x = rng.choice(np.array([*ends, 0, 1, 2, -3]), (2, 259)).astype(dtype)
    with numpy_backend():
        expected = nb.jit(orders)(nb.tensor(x))
    nb.tree.map(assert_same, nb.jit(orders)(on_gpu(x)), expected)


def test_a_sort_whose_length_varies(thresholds, rng):
    function = nb.jit(lambda x: (nb.sort(x), nb.topk(x, 2)[0]), dynamic=True)
    for length in (300, 3, 1100):
        x = rng.standard_normal(length).astype("float32")
        nb.tree.map(assert_same, function(on_gpu(x)), (np.sort(x), np.sort(x)[:-3:-1]))


@pytest.mark.parametrize("length", [1, 2, 64, 90, 17, 1001])
def test_fourier_transforms_stay_on_the_gpu(length, rng):
    def transforms(x):
        return nb.fft.rfft(x), nb.fft.ifft(x.T + 1j, axis=0), nb.fft.irfft(nb.fft.rfft(x), length)

    x = rng.standard_normal((3, length)).astype("float32")
    expected = np.fft.rfft(x), np.fft.ifft(x.T + np.complex64(1j), axis=0), x
    nb.tree.map(assert_close, nb.jit(transforms)(on_gpu(x)), expected)
    assert "host" not in nb.xpr(transforms, on_gpu(x), stage="kernels")


def test_a_loop_of_small_steps_is_one_kernel():
    def launches(steps):
        with counting() as grown:
            nb.jit(nb.grad(recurrent))(nb.ones(16, 16, device="cuda") / 32, nb.ones(steps, 4, 16, device="cuda"))
        return grown["launched"]

    assert launches(20) == launches(5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, thresholds, rng):
    function, *shapes = PROGRAMS[name]
    arrays = [rng.standard_normal(shape).astype("float32") for shape in shapes]
    with numpy_backend():
        expected = nb.jit(function)(*map(nb.tensor, arrays))
    nb.tree.map(
        lambda got, wanted: assert_same(got, wanted, 10, typical(wanted)),
        nb.jit(function)(*map(on_gpu, arrays)),
        expected,
    )


def test_a_long_float32_sum_keeps_its_digits():
    """Each thread meets a large number first, to which a 1 adds nothing."""
    x = np.ones(2**16 - 1, "float32")
    x[:512] = 2**24
    rows = on_gpu(np.stack([x, np.where(x > 1, np.inf, x)]))
    np.testing.assert_allclose(rows.sum(1), [x.sum(dtype="float64"), np.inf], rtol=2e-7)


def test_a_kernel_with_more_than_4_kb_of_parameters(rng):
    def chosen(flags, values):
        return functools.reduce(lambda y, pair: nb.where(*pair, y), zip(flags, values, strict=True), 0.0)

    flags, values = np.eye(300, dtype=bool)[:, :2], rng.standard_normal((300, 2)).astype("float32")
    assert_same(nb.jit(chosen)(list(map(on_gpu, flags)), list(map(on_gpu, values))), values.diagonal())


def test_float_remainders_are_exact():
    x = np.float32([1e30, -1e10, 3e38, 5.5, 1e-40, np.inf, 7, 0])
    y = np.float32([3, 0.7, 1e-44, np.inf, 3e-45, 2, 0, -2])
    with np.errstate(all="ignore"):
        for device in ("cpu", "cuda"):
            np.testing.assert_array_equal(nb.tensor(x, device=device) % y, x % y, strict=True)


def test_the_random_stream_is_the_cpus():
    def draws(device):
        nb.manual_seed(3)
        nb.set_rng_state(nb.tensor(nb.get_rng_state().numpy(force=True), device="cpu"))
        nb.scan(lambda x, _: (x + nb.rand(2), None), nb.ones(2), length=2)
        made = [nb.rand(33, device=device), nb.randn(5, 3, device=device), nb.randperm(9, device=device)]
        return [x.tolist() for x in (*made, functional.dropout(nb.ones(40, device=device)), nb.rand(2))]

    assert draws("cuda") == draws("cpu")


@nb.elementwise
def winding(x, n):
    total = 0.0
    for k in range(int(n)):
        total += math.sin(k * x) ** 2 if x > 0 else math.exp(x) % 0.3
    return math.tanh(total) + math.log1p(abs(x)) + math.atan2(x, n) + abs(x) ** 1.5 + math.floor(x)


def test_a_users_scalar_function(rng):
    x, n = rng.standard_normal(41).astype("float32"), np.arange(41, dtype="float32") % 4
    with counting() as grown:
        result = (winding(on_gpu(x) * 2, n) + 1).numpy()
    assert grown["launched"] == 1
    assert_same(result, (winding(nb.tensor(x) * 2, n) + 1).numpy(), terms=1)


def test_a_function_that_the_gpu_lacks_is_refused_and_kills_nothing():
    with pytest.raises(TypeError, match=r"erfc.*not available on the GPU"):
        nb.elementwise(lambda x: math.erfc(x))(nb.ones(3, device="cuda")).realize()


def test_a_users_op():
    class Cube(nb.Op):
        def compute(self, x):
            return x**3

        def gradient(self, out_grad, node):
            return out_grad * 3 * node.inputs[0] ** 2

    value, slope = nb.jit(nb.value_and_grad(lambda x: Cube()(x + 1).sum()))(on_gpu(np.float32([1, 2])))
    assert (value.item(), slope.tolist(), slope.device) == (35, [12, 27], nb.cuda())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_scattered_maximum_keeps_nans_of_either_sign(device, dtype):
    values = np.array([-np.nan, np.nan, -np.inf, -2, -1, 0, 3, np.inf], dtype)
    old, new = np.repeat(values, 8), np.tile(values, 8)
    x, updates = (nb.tensor(array, device=device) for array in (old, new))
    assert_same(x.at[np.arange(64)].max(updates), np.maximum(old, new))
    assert_same(x.at[np.arange(64)].min(updates), np.minimum(old, new))
