"""Updates reuse memory when nothing else can see it, and never otherwise."""

import gc
import signal
import sys

import numpy as np
import pytest
from helpers import assert_same, numpy_backend

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite._jit import replay
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.pipeline import build_program


def address(tensor):
    return tensor.realize()._node.value.address


def trainer(make_optimizer=nb.optim.Adam):
    nb.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3))
    optimizer = make_optimizer(model.parameters(), lr=0.1)

    @nb.jit
    def step(ids, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(ids), labels)
        loss.backward()
        optimizer.step()
        return loss

    def state():
        moments = [value for each in optimizer.state.values() for value in each.values()]
        return [*model.parameters(), *model.buffers(), *moments]

    for _ in range(2):
        step(*BATCH)
    return step, state


BATCH = np.array([1, 5, 5, 8]), np.array([0, 1, 2, 1])


@pytest.mark.parametrize("make_optimizer", [nb.optim.AdamW, nb.optim.SGD, nb.optim.RMSprop])
def test_a_training_step_updates_its_state_where_it_lies(make_optimizer):
    step, state = trainer(make_optimizer)
    before = [address(tensor) for tensor in state() if tensor.ndim == 2]
    step(*BATCH)
    assert [address(tensor) for tensor in state() if tensor.ndim == 2] == before
    assert "updated in place" in nb.xpr(step, *BATCH, stage="kernels")


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x.detach(),
        lambda x: x.clone(),
        lambda x: x.data,
        lambda x: x[:],
        lambda x: x * 1,
        lambda x: x.numpy(),
        lambda x: np.from_dlpack(x)[:],
        nb.jit(lambda x: x + 0),
    ],
)
@pytest.mark.parametrize("update", [lambda x: x.add_(1), lambda x: x.__setitem__(nb.tensor([1]), 7)])
def test_what_anything_else_can_see_is_not_overwritten(keep, update):
    x, expected = nb.tensor([1.0, 2.0]), nb.tensor([1.0, 2.0])
    step = nb.jit(update)
    step(x), update(expected)
    kept, before = keep(x), expected.tolist()
    step(x), update(expected)
    x[1] = expected[1] = 0
    step(x), update(expected)
    assert (np.asarray(kept).tolist(), x.tolist()) == (before, expected.tolist())


def test_a_borrowed_array_and_a_pending_gradient_keep_their_values():
    array = np.ones(2, "float32")
    bump = nb.jit(nb.no_grad(lambda x: x.add_(1)))
    bump(nb.from_numpy(array))
    weight = nb.ones(2, requires_grad=True).realize()
    loss = (weight**2).sum().realize()
    bump(weight)
    loss.backward()
    assert (array.tolist(), weight.grad.tolist()) == ([1, 1], [2, 2])


def swap(x, y):
    old = x.clone()
    x.copy_(y * 2)
    y.copy_(old * 3)


def scatter_twice(x, y):
    x[nb.tensor([0, 2])] = y[:2]
    seen = x.sum()
    x[:, nb.tensor([1])] = -1
    return seen


def read_later(x, y):
    old = x.clone()
    x[nb.tensor([0])] = 5
    y += 1
    return old @ x, (y - 1).sum(0)


@pytest.mark.parametrize(
    "update",
    [
        lambda x, y: x.copy_(x.T),
        lambda x, y: x.copy_(x.flip(0) + x),
        lambda x, y: x.__setitem__(slice(1, None), x[:-1]),
        lambda x, y: x.copy_(x @ x),
        lambda x, y: x.add_(x @ y),
        lambda x, y: x.sub_(x[0]),
        lambda x, y: x.div_(x.sum(0)),
        lambda x, y: x.div_(x.sum(1, keepdims=True)),
        lambda x, y: x.copy_(x.cumsum(0)),
        lambda x, y: x.copy_(nb.concat([x[n * 14 : n * 14 + 14] for n in (4, 3, 2, 1, 0)])),
        lambda x, y: x.__setitem__(nb.tensor([0, 1]), x[nb.tensor([1, 0])]),
        lambda x, y: (x.clone(), x.mul_(2)),
        lambda x, y: (x.mul_(2), y.copy_(x)),
        lambda x, y: x.copy_(nb.scan(lambda total, row: (total + row, total), y[0], x.flip(0))[1]),
        swap,
        scatter_twice,
        read_later,
    ],
)
def test_an_update_that_reads_what_it_replaces(update, rng):
    arrays = rng.uniform(0.5, 1, (2, 70, 70))

    def results():
        x, y = map(nb.tensor, arrays)
        step = nb.jit(update)
        step(x, y)
        return nb.tree.map(lambda value: value if value is None else np.array(value), [step(x, y), x, y])

    with numpy_backend():
        expected = results()
    nb.tree.map(lambda got, wanted: got is None or assert_same(got, wanted, slack=100), results(), expected)


@pytest.mark.parametrize("stacked", [False, True])
def test_writing_one_row_of_a_cache_touches_no_other(stacked):
    caches = nb.zeros(2, 3, 1000, 4) if stacked else [nb.zeros(3, 1000, 4) for _ in range(2)]

    @nb.jit
    def step(x, position):
        for layer in range(2):
            if stacked:
                caches[layer, :, position] = x
            else:
                caches[layer][:, position] = x
            x = caches[layer].sum(1) + 1
        return x

    totals = [step(nb.ones(3, 4), nb.tensor(n))[0, 0].item() for n in range(3)]
    assert totals == [3, 6, 10]
    program = step._subject([nb.ones(3, 4), nb.tensor(0)], {})
    program = build_program(program.graph, host(), program.updates)
    assert [overwrite.is_partial for overwrite in program.overwrites.values()] == [True] * (1 if stacked else 2)
    assert program.arena_bytes < 3 * 1000 * 4
    assert not any(kernel.is_copy for kernel in program.kernels)


class Failing(nb.Op):
    fails = False

    def compute(self, x):
        if Failing.fails:
            raise ArithmeticError
        return x


def test_a_step_that_fails_updates_nothing(monkeypatch):
    step, state = trainer()
    before = [tensor.numpy(force=True) for tensor in state()]
    with pytest.raises(IndexError):
        step(BATCH[0], np.array([0, 1, 3, 1]))
    for tensor, array in zip(state(), before, strict=True):
        np.testing.assert_array_equal(tensor.numpy(force=True), array)

    x = nb.tensor([0.0, 0.0])
    late = [lambda: nb.ones(3)[x.add_(2).astype("int64")], lambda: Failing()(x.add_(2))]
    for function in map(nb.jit, late):  # these can fail only after the new value is known
        x.zero_().realize()
        function()
        with monkeypatch.context() as patch, pytest.raises((IndexError, ArithmeticError)):
            patch.setattr(Failing, "fails", True) or function()
        assert x.tolist() == [2, 2]


def test_an_interruption_waits_until_all_of_the_state_is_updated(monkeypatch):
    (step, state), (twin_step, twin_state) = trainer(), trainer()
    twin_step(*BATCH)
    original = replay.commit

    def interrupted(*arguments):
        monkeypatch.setattr(replay, "commit", original)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(replay, "commit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step(*BATCH)
    assert [tensor.tolist() for tensor in state()] == [tensor.tolist() for tensor in twin_state()]


def test_memory_is_flat_over_ten_thousand_steps():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    optimizer = nb.optim.Adam(model.parameters())
    schedule = nb.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12_000)

    @nb.jit
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    def blocks_after(steps):
        for _ in range(steps):
            step(np.ones((2, 4), "float32"))
            schedule.step()
        gc.collect()
        return sys.getallocatedblocks()

    start = blocks_after(500)
    assert blocks_after(10_000) - start < 200
