"""Sorts, selections and sparse updates give what the plain algorithms do, at a fraction of the work."""

import numpy as np
import pytest
from helpers import assert_same, numpy_backend, temporary_bytes

import nabla_lite as nb
from nabla_lite import nn

pytestmark = pytest.mark.usefixtures("checked")


def numbers(rng, shape, dtype, odd=False):
    x = (rng.standard_normal(shape) * 300).round().astype("int64").astype(dtype)
    if x.dtype.kind == "f":
        spoilers = [np.inf, -np.inf, *[np.nan, -0.0, 0.0] * odd]
        x.flat[rng.integers(x.size, size=20)] = rng.choice(spoilers, 20)
    return x


def same_bits(tensor, expected):
    assert_same(tensor, expected)
    assert tensor.numpy().tobytes() == np.ascontiguousarray(expected).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "int64"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2000, 1), 1), ((600, 2), 1), ((40, 33), 1), ((65, 20), 0), ((3, 1025), 1), ((32_768,), 0), ((2, 40_001), 1)],
)
def test_sorting_in_vectors(rng, shape, axis, dtype):
    both = nb.jit(lambda x: (nb.sort(x, axis), nb.sort(x, axis, descending=True)))
    assert (
        "merge_sort" in nb.xpr(both, nb.zeros(shape, dtype=dtype), stage="optimized") or dtype == "int64" or 1 in shape
    )
    for x in (numbers(rng, shape, dtype), numbers(rng, shape, dtype, odd=True), np.ones(shape, dtype)):
        rising, falling = both(x)
        same_bits(rising, np.sort(x, axis, kind="stable"))
        same_bits(falling, np.flip(np.sort(np.flip(x, axis), axis, kind="stable"), axis))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64", "bool"])
@pytest.mark.parametrize(("shape", "axis", "k"), [((5, 4), 1, 1), ((3, 37), 1, 9), ((500, 3), 0, 2), ((3000,), 0, 100)])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_selects(rng, shape, axis, k, dtype, largest):
    select = nb.jit(lambda x: nb.topk(x, k, axis, largest))
    assert "partial_argsort" in nb.xpr(select, nb.zeros(shape, dtype=dtype), stage="optimized")
    x = numbers(rng, shape, dtype, odd=True)
    for x in (x, np.sort(x, axis), np.flip(np.sort(x, axis), axis), np.full_like(x, x.max())):  # noqa: B020
        with numpy_backend():
            values, indices = (part.numpy() for part in nb.topk(x, k, axis, largest))
        same_bits(select(x).values, values)
        same_bits(select(x).indices, indices)


def test_sizes_that_vary(rng):
    both = nb.jit(lambda x, k: (nb.sort(x), nb.topk(x, k).values), dynamic=True)
    for n, k in [(2000, 5), (3000, 7), (2, 2), (63, 60), (64, 3), (70_000, 4)]:
        x = numbers(rng, (2, n), "float32")
        for got, wanted in zip(both(x, k), (np.sort(x), np.sort(x)[:, ::-1][:, :k]), strict=True):
            same_bits(got, wanted)


ROWS, WIDTH = 40_000, 32


def training(**options):
    nb.manual_seed(0)
    table, head = nn.Embedding(ROWS, WIDTH, padding_idx=1), nn.Linear(WIDTH, 2)
    with nb.no_grad():
        table.weight[7] = -0.0
    optimizer = nb.optim.SGD([table.weight, *head.parameters()], **options)

    def step(first, second):
        optimizer.zero_grad()
        nb.tanh(head(table(first) * table(second)[:, None])).sum().backward()
        optimizer.step()

    return table, optimizer, step


@pytest.mark.parametrize(
    "options", [{"lr": 0.1}, {"lr": 0.1, "weight_decay": 0.5}, {"lr": 0.1, "maximize": True}, {"lr": 1e39}]
)
def test_a_sparse_step_has_the_bits_of_the_dense_one(rng, options, monkeypatch):
    batches = [(rng.integers(6, size=(9, 4)) ** 5, rng.integers(5, size=9)) for _ in range(5)]

    def trained():
        table, _, step = training(**options)
        jitted = nb.jit(step)
        for batch in batches:
            jitted(*batch)
        return table.weight.numpy(force=True), table.weight.grad.numpy(force=True)

    sparse = trained()
    monkeypatch.setattr("nabla_lite.compiler.primitives.indexing._MANY_PARTS", ROWS * WIDTH)
    monkeypatch.setattr("nabla_lite.runtime.disk_cache.read", lambda name: None)
    for got, wanted in zip(sparse, trained(), strict=True):
        np.testing.assert_array_equal(got, wanted)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


def test_a_sparse_step_touches_only_its_rows():
    table, _, step = training(lr=0.1)
    jitted, batch = nb.jit(step), (nb.arange(36).reshape(9, 4), nb.arange(9))
    jitted(*batch), jitted(*batch)
    with nb.profile() as report:
        jitted(*batch)
    assert sum(row.bytes for row in report.kernels) + temporary_bytes(step, *batch) < ROWS * WIDTH / 10
    before = table.weight.numpy(force=True)
    with pytest.raises(IndexError):
        jitted(batch[0] + ROWS, batch[1])
    np.testing.assert_array_equal(table.weight.numpy(force=True), before)
