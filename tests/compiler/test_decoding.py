"""A matmul decodes a narrow operand in registers, whatever the format."""

import numpy as np
import pytest
from helpers import assert_same, numpy_backend, temporary_bytes, typical

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.backends.cuda.backend import Cuda
from nabla_lite.compiler.pipeline import build_program, choose_storage, freeze, new_job, run_passes


def grouped(numbers, scales):
    return (numbers.reshape(*scales.shape, -1).float() * scales.float()[..., None]).flatten(1)


def words(q, scales):
    """Eight numbers to an int32, with a zero point."""
    packed = q[:, : q.shape[1] // 8]
    return grouped(((packed[..., None] >> 4 * nb.arange(8, dtype="int32", device=q.device)) & 15) - 8, scales)


def halved(q):
    return q[:, : q.shape[1] // 2]


FORMATS = {
    "float16": ("float16", lambda q, scales: q.float()),
    "bfloat16": ("bfloat16", lambda q, scales: q.float()),
    "a scale for each row": ("int8", lambda q, scales: q.float() * scales[:, :1]),
    "groups": ("int8", grouped),
    "sums that int32 cannot hold": ("int8", lambda q, s: grouped(q.astype("int16") * 300, s)),
    "neighbouring nibbles": ("uint8", lambda q, s: grouped(nb.stack([halved(q) & 15, halved(q) >> 4], axis=-1), s)),
    "halves of a row": ("uint8", lambda q, s: grouped(nb.concat([halved(q) & 15, halved(q) >> 4], axis=-1), s)),
    "words": ("int32", words),
    "a code book": (
        "uint8",
        lambda q, s: grouped(nb.tensor(np.linspace(-1, 1, 16, dtype="f4") ** 3, device=q.device)[q & 15], s),
    ),
}
formats = pytest.mark.parametrize(("dtype", "decode"), FORMATS.values(), ids=FORMATS)


def stored(rng, dtype, rows, groups, size):
    return rng.integers(-100, 100, (rows, groups * size)).astype(dtype), rng.random((rows, groups)).astype("float16")


def check(rng, dtype, decode, tokens, rows, groups, size):
    q, scales = stored(rng, dtype, rows, groups, size)
    x, g = (rng.standard_normal((tokens, n)).astype("float32") for n in q.shape[::-1])

    def products(x, g, q, scales):
        w = decode(q, scales)
        return x @ w.T, g @ w, w @ x.T, nb.clip(x * 2e4, -32768, 32767).astype("int16").float() @ w.T

    with numpy_backend():
        expected = nb.jit(products)(x, g, q, scales)
    for got, wanted in zip(nb.jit(products)(x, g, q, scales), expected, strict=True):
        assert_same(got, wanted, slack=10, terms=typical(wanted))


@formats
@pytest.mark.usefixtures("checked")
def test_values(dtype, decode, rng):
    check(rng, dtype, decode, tokens=1, rows=261, groups=9, size=32)
    check(rng, dtype, decode, tokens=20, rows=37, groups=3, size=24)


@formats
@pytest.mark.long
@pytest.mark.parametrize("tokens", [1, 2, 5, 13, 70])
@pytest.mark.parametrize(("rows", "groups", "size"), [(300, 11, 24), (70, 3, 128), (1030, 19, 16), (5, 1, 8)])
@pytest.mark.usefixtures("checked")
def test_values_in_many_shapes(dtype, decode, tokens, rows, groups, size, rng):
    check(rng, dtype, decode, tokens, rows, groups, size)


@formats
@pytest.mark.parametrize("tokens", [1, 40])
def test_the_matrix_is_never_stored(dtype, decode, tokens, rng):
    q, scales = map(nb.tensor, stored(rng, dtype, 512, 16, 32))

    def looped(x, q, scales):
        return nb.scan(lambda h, _: (h @ decode(q, scales).T, None), x, length=3)[0]

    def unrolled(x, q, scales):
        w = decode(q, scales)
        return nb.grad(lambda x: (x @ w.T @ w.T @ w.T @ w.T).sin().sum())(x)

    for function in (looped, unrolled):
        assert temporary_bytes(function, nb.ones(tokens, 512), q, scales) < 2 * q.size


@formats
def test_a_gpu_decodes_for_a_few_rows_too(dtype, decode, rng):
    arrays = rng.standard_normal((4, 320)).astype("float32"), *stored(rng, dtype, 256, 10, 32)
    tensors = [nb.tensor(array, device="cuda") for array in arrays]
    product = nb.jit(lambda x, q, scales: x @ decode(q, scales).T)
    assert build_program(product._subject(tensors, {}).graph, Cuda()).arena_bytes < 256 * 320 / 2
    with numpy_backend():
        wanted = product(*arrays)
    assert_same(product(*tensors).cpu(), wanted, slack=10, terms=typical(wanted))


def test_freezing_does_not_widen_them():
    layer = nb.nn.quantize(nb.nn.Linear(64, 64, bias=False))
    graph = nb.jit(layer)._subject((nb.ones(9, 64),), {}).graph
    prelude, _ = freeze(graph, [n for n, x in enumerate(graph.inputs) if x.ndim == 3], host())
    assert prelude.outputs == ()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_cache_is_neither_converted_to_write_a_row_nor_to_be_read(dtype):
    keys, values = (nb.zeros((4, 4096, 64), dtype=dtype).realize() for _ in "kv")

    def step(x, position):
        keys[:, position], values[:, position] = x, x
        return nb.nn.functional.scaled_dot_product_attention(x, keys, values)

    assert temporary_bytes(step, nb.ones(4, 2, 64), nb.tensor([5, 6])) < keys.size / 2


def test_a_row_that_is_written_by_a_slice_costs_only_itself():
    cache = nb.zeros((4, 4096, 64), dtype="float16").realize()

    @nb.jit
    def step(x):
        cache[:, 7:9] = x

    step(nb.ones(4, 2, 64))
    assert (cache.sum().item(), cache[:, 7:9].min().item()) == (512, 1)
    subject = step._subject((nb.ones(4, 2, 64),), {})
    ops = {node.op.name for node in run_passes(subject.graph, new_job(host(), subject.updates), choose_storage).nodes}
    assert ops & {"scatter", "update_slice"} == {"scatter"}
