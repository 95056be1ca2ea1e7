"""Laziness never changes a value, a result is never overwritten, and loops neither grow nor recompile."""

import gc
import weakref

import numpy as np
import pytest
from helpers import counting, softmax

import nabla_lite as nb
from nabla_lite.compiler.ir.graph import Node


def test_nothing_runs_until_a_value_is_needed():
    x = nb.tensor([1.0, 2.0])
    with counting() as grown:
        y = nb.exp(x * 2) + 1
        assert (y.shape, y.dtype, y.cached_data) == ((2,), np.float32, None)
    assert grown["launched"] == 0
    with counting() as grown:
        assert y.realize() is y
        assert y.cached_data is not None
        y.tolist()
    assert grown["launched"] == 1


def test_realize_computes_several_tensors_in_one_program():
    shared = nb.exp(nb.tensor([1.0, 2.0]))
    a, b = shared + 1, shared * 2
    with counting() as grown:
        nb.realize(a, b)
    assert grown["launched"] == 1
    assert all(tensor.cached_data is not None for tensor in (a, b, shared))


def test_a_result_ignores_later_updates():
    x = nb.tensor([1, 2])
    doubled, head = x * 2, x[:1]
    x += 10
    x[0] = 0
    x.data = nb.zeros(5)
    assert (doubled.tolist(), head.tolist()) == ([2, 4], [1])


def test_a_result_ignores_later_writes_through_an_array():
    x = nb.tensor([1, 2])
    before, twin, flat = x * 2, x.detach(), x.reshape(2, 1).realize()
    array = x.numpy()
    array[0] = 5
    during, head = x * 2, x[:1]
    array[0] = 7
    assert (before.tolist(), twin.tolist(), flat.tolist()) == ([2, 4], [1, 2], [[1], [2]])
    assert (during.tolist(), head.tolist(), (x * 2).tolist()) == ([10, 4], [5], [14, 4])
    assert np.shares_memory(array, x.numpy())
    assert np.shares_memory(array, x.cached_data)
    assert not np.shares_memory(array, x.numpy(force=True))


def test_exporting_copies_nothing_when_nothing_else_can_see_the_buffer():
    x = (nb.ones(100) + 1).realize()
    address = x._node.value.address
    assert x.numpy().ctypes.data == address


def test_tensor_copies_and_from_numpy_shares():
    array = np.array([1.0, 2.0])
    copied, shared = nb.tensor(array), nb.from_numpy(array)
    results = [shared + 0, shared[:], shared.reshape(2), nb.jit(lambda x: x.reshape(2, 1))(array), nb.tensor(shared)]
    array[0] = 9
    assert (copied.tolist(), shared.tolist()) == ([1, 2], [9, 2])
    assert [result.sum().item() for result in results] == [3] * 5


def test_a_gradient_uses_the_values_of_the_forward_pass():
    for wrap in (nb.jit, lambda function: function):
        w, data = nb.Tensor([0.0]), np.array([3.0], np.float32)
        weights = w.numpy()
        y = wrap(lambda w, data: nb.exp(w * data))(w, nb.from_numpy(data))
        weights[0] = data[0] = y.numpy()[0] = 100
        y.backward()
        assert w.grad.item() == 3


def test_an_exported_array_outlives_its_tensor_and_the_pool():
    view = (nb.ones(1000) * 3).numpy()[10:]
    for _ in range(5):
        (nb.ones(1000) * 4).realize()
    assert np.all(view == 3)


def test_results_of_earlier_calls_are_kept():
    double = nb.jit(lambda x: x * 2)
    results = [double(nb.full((1000,), n)) for n in range(10)]
    assert [result[0].item() for result in results] == list(range(0, 20, 2))


def test_updates_of_slices_and_data_are_written_through(run):
    def updated(x):
        row = x[0]
        row += 1
        row[1] *= 10
        x[1][::2] = -1
        x.data[1, 1] = 7
        alias = x.data
        alias += 100
        return x

    assert run(updated, [[0, 1, 2], [3, 4, 5]]).tolist() == [[101, 120, 103], [99, 107, 99]]


def test_a_stale_slice_refuses_an_update_and_loses_nothing():
    x = nb.tensor([1, 2])
    head = x[:1]
    x += 1
    with pytest.raises(RuntimeError, match="has changed since"):
        head += 1
    assert (x.tolist(), head.tolist()) == ([2, 3], [1])


def test_data_does_not_keep_its_tensor_alive():
    x = nb.ones(2)
    data, reference = x.data, weakref.ref(x)
    del x
    data += 1
    assert (reference(), data.tolist()) == (None, [2, 2])


def test_a_computed_index_is_checked_at_its_own_line_and_a_pending_one_when_read():
    x, indices = nb.ones(2), nb.tensor([2])
    with pytest.raises(IndexError):
        x[indices]
    pending = x[indices + 0]
    with pytest.raises(IndexError, match="index 2"):
        pending.realize()


def programs_built(monkeypatch):
    from nabla_lite._tracing import lazy  # noqa: PLC0415

    built, make = [], lazy.make_executable
    monkeypatch.setattr(lazy, "make_executable", lambda *args: built.append(1) or make(*args))
    return built


def test_a_loop_that_changes_data_a_number_or_an_offset_reuses_its_program(rng, monkeypatch):
    table = rng.standard_normal((40, 7)).astype(np.float32)
    x, built = nb.tensor(table), programs_built(monkeypatch)
    for n, scale in enumerate([0.0, 1.0, 2.0, 0.5, -1.5, 1e-3]):
        noise = rng.standard_normal(7).astype(np.float32)
        got = ((x[5 * n : 5 * n + 4] * scale + noise + x[-n] / (n + 1)) * abs(x[n, 1:2]) ** scale).sum().item()
        expected = (table[5 * n : 5 * n + 4] * scale + noise + table[-n] / (n + 1)) * abs(table[n, 1:2]) ** scale
        assert got == pytest.approx(expected.sum(), rel=1e-4)
    assert len(built) == 1


def live_nodes():
    gc.collect()
    return sum(issubclass(type(thing), Node) for thing in gc.get_objects())


@pytest.mark.parametrize("reads", ["never", "before backward", "after the update"])
def test_a_training_loop_without_jit_settles(reads, rng, monkeypatch):
    w, x = nb.zeros((5, 3), requires_grad=True), nb.tensor(rng.standard_normal((64, 5), np.float32))
    built, sizes = programs_built(monkeypatch), []
    for step in range(60):
        loss = -nb.log(softmax(x[step : step + 4] @ w)[:, 0]).mean()
        if reads == "before backward":
            loss.item()
        loss.backward()
        w.data -= 0.1 / (step + 1) * w.grad
        w.clear_grad()
        if reads == "after the update":
            loss.item()
        if step in (2, 59):
            sizes.append((len(built), live_nodes()))
    assert sizes[1][0] == sizes[0][0]
    assert 0 < sizes[1][1] <= sizes[0][1]


def test_a_loop_that_never_reads_stays_bounded():
    total, state, before = nb.zeros(3), nb.zeros(3), live_nodes()
    for n in range(5000):
        total = total + nb.tensor([n, 1.0, 2.0]) * 2
        state += 1
    assert live_nodes() - before < 3000
    assert (total[1].item(), state[0].item()) == (10_000, 5000)


def test_a_write_through_an_array_makes_earlier_views_stale():
    array = np.zeros(3, np.float32)
    x = nb.from_numpy(array)
    data, head = x.data, x[:2]
    array[0] = 9
    for view in (data, head):
        with pytest.raises(RuntimeError, match="has changed since"):
            view += 1
    x[1:] += 1
    assert x.tolist() == [9, 1, 1]


def test_chains_of_views_and_of_updates_do_not_grow():
    flipped, hidden, before = nb.ones(4), nb.Tensor([1.0]) * 2, live_nodes()
    for _ in range(300):
        flipped = flipped[::-1].realize()
        hidden.data *= 1
        hidden.realize()
    assert live_nodes() - before < 100


def test_losses_that_are_kept_unread_pin_no_old_weights():
    w, losses = nb.Tensor([1.0, 2.0]), []
    first = weakref.ref(w._node.value)
    for _ in range(3):
        losses.append((w * w).sum())
        losses[-1].backward()
        w.data -= 0.25 * w.grad
        w.clear_grad()
    assert (first(), [loss.item() for loss in losses]) == (None, [5, 1.25, 0.3125])


def test_a_constant_that_is_written_to_is_no_longer_a_constant():
    add, exported = nb.jit(lambda total, x: total.add_(x)), nb.zeros(4)
    exported.numpy()[:] = 3
    assert (exported + nb.zeros(2, 4)).tolist() == [[3] * 4] * 2
    for _ in range(6):
        total = nb.zeros(4)
        add(total, nb.ones(4))
        assert (total + nb.zeros(2, 4)).tolist() == [[1] * 4] * 2
