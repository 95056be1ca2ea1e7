"""A loop's step costs what it touches, and a small loop is one kernel."""

import numpy as np
import pytest
from helpers import assert_same, counting, kernels, numpy_backend, temporary_bytes, typical

import nabla_lite as nb
from nabla_lite.compiler import costs
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.backends.cuda.backend import Cuda
from nabla_lite.compiler.loops.ir import Kernel, Matmul
from nabla_lite.compiler.loops.program import Loop, every_step
from nabla_lite.compiler.loops.summary import summarize
from nabla_lite.compiler.pipeline import build_program

pytestmark = pytest.mark.usefixtures("checked")
ROWS, WIDTH, STEPS = 300, 24, 11


def steps_of_loops(function, arrays, backend=None):
    subject = nb.jit(function)._subject(list(map(nb.tensor, arrays)), {})
    program = build_program(subject.graph, backend or host(), subject.updates)
    loops = [step for step in program.steps if isinstance(step, Loop)]
    return [[step for step in every_step(loop.body) if isinstance(step, Kernel)] for loop in loops]


def agrees(function, arrays, device):
    got = nb.jit(function)(*(nb.tensor(array, device=device) for array in arrays))
    with numpy_backend():
        wanted = nb.jit(function)(*arrays)
    for x, y in zip(got, wanted, strict=True):
        assert_same(x.cpu(), y, slack=20, terms=typical(y))


def write(table, slots, x):
    return nb.scan(lambda s, i: ((s[0].at[i].set(s[1]), nb.sin(s[1])), None), (table, x), slots)[0]


def read_then_write(table, slots, x):
    def step(state, i):
        table, x = state
        x = nb.tanh(x * table[i - 1])
        return (table.at[i].add(x).at[i // 2].set(-x), x), None

    return nb.scan(step, (table, x), slots)[0]


def read_on_both_sides_of_a_write(table, slots, x):
    def step(state, i):
        before, after = state[0], state[0].at[i].set(state[1])
        return (after, nb.sin(after[i // 2] + before[i])), None

    return nb.scan(step, (table, x), slots)[0]


def fixed_rows(table, slots, x):
    def step(carried, i):
        carried = carried.at[3].set(nb.sin(carried[5] + table[7] * x))
        return carried.at[5, 2:9].set(carried[3, :7] * i), None

    return nb.scan(step, table, slots)[:1]


def look_up(table, slots, x):
    return nb.scan(lambda h, i: (nb.tanh(h + table[i] * table[i // 3]), None), x, slots)[:1]


def carried_unchanged(table, slots, x):
    return nb.scan(lambda s, i: ((s[0], nb.tanh(s[1] * s[0][i])), None), (table, x), slots)[0]


def nested(table, slots, x):
    return nb.scan(lambda s, i: (write(s[0], slots[:3] + i % 2, s[1]), None), (table, x), slots)[0]


def sometimes(table, slots, x):
    def step(carried, i):
        return nb.cond(i % 2 == 0, lambda: carried.at[i].set(x * i), lambda: carried), None

    return nb.scan(step, table, slots)[:1]


def with_gradients(function):
    def gradients(table, slots, x):
        return nb.grad(lambda table, x: sum(nb.sin(y).sum() for y in function(table, slots, x)), (0, 1))(table, x)

    return gradients


def until(table, slots, x):
    def step(state):
        n, table = state
        return n + 1, table.at[slots[n]].set(table[n] + x)

    return nb.while_loop(lambda state: (state[0] < STEPS - 1) & (slots[state[0]] >= 0), step, (0, table))


SCANS = [write, read_then_write, read_on_both_sides_of_a_write, fixed_rows, look_up, carried_unchanged]
LOOPS = {f.__name__: f for f in [*SCANS, nested, sometimes, until]} | {
    f"grad of {f.__name__}": with_gradients(f) for f in SCANS
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", LOOPS)
def test_a_step_costs_what_it_touches(rng, name, device):
    table, slots = rng.standard_normal((ROWS, WIDTH), np.float32), rng.integers(9, size=STEPS)
    arrays = table, slots, table[0] / 2
    agrees(LOOPS[name], arrays, device)
    for loop in steps_of_loops(LOOPS[name], arrays, Cuda() if device == "cuda" else None):
        assert sum(summarize(kernel).bytes for kernel in loop) < table.nbytes / 4
    assert temporary_bytes(LOOPS[name], *map(nb.tensor, arrays)) < 4 * table.nbytes


def test_an_update_in_place_leaves_the_first_carry_as_it_was():
    table = nb.ones(ROWS, WIDTH).realize()
    written, _ = nb.jit(write)(table, nb.arange(STEPS), nb.zeros(WIDTH))
    assert (table.sum().item(), written.sum().item()) == (ROWS * WIDTH, (ROWS - STEPS) * WIDTH)


def pendulum(state, forces):
    def step(s, force):
        return s + 0.1 * nb.stack([s[1], force - nb.sin(s[0]) - (s * s).sum()]), s[0]

    return nb.scan(step, state, forces)


def test_a_tiny_body_is_one_stage_of_one_kernel(rng):
    arrays = rng.standard_normal(2, np.float32) / 9, rng.standard_normal(20, np.float32)
    assert kernels(pendulum, *arrays) == 2  # the other copies the first carry
    ((kernel,),) = steps_of_loops(pendulum, arrays)
    assert [stage.loops for stage in kernel.stages] == [(), ()]
    slope = nb.grad(lambda *arguments: pendulum(*arguments)[1].sum(), (0, 1))
    assert [len(loop) for loop in steps_of_loops(slope, arrays)] == [1, 1]
    agrees(slope, arrays, "cpu")


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_loop_goes_on_where_it_paused(monkeypatch, reverse):
    monkeypatch.setattr(costs.CPU, "work_between_polls", 300)
    totals = nb.jit(lambda xs: nb.scan(lambda c, x: (c + x, c + x), 0, xs, reverse=reverse)[1], dynamic=True)
    for n in range(1, 40):
        order = slice(None, None, -1 if reverse else 1)
        assert totals(nb.arange(n)).tolist() == np.arange(n)[order].cumsum()[order].tolist()
    with counting() as grown:
        assert nb.jit(lambda n: nb.while_loop(lambda i: i < n, lambda i: i + 1, 0))(nb.tensor(1000)).item() == 1000
    assert 20 < grown["launched"] < 1000


def recurrent(xs, u, w):
    def loss(u, w):
        return nb.scan(lambda h, x: (nb.tanh(x @ u + h @ nb.softmax(w).T), h), nb.zeros_like(xs[0] @ u), xs)[1].sum()

    return nb.value_and_grad(loss, (0, 1))(u, w)[1]


def test_only_the_recurrent_product_stays_in_a_loop(rng):
    arrays = [rng.standard_normal(shape, np.float32) / 4 for shape in [(STEPS, 3, 40), (40, 50), (50, 50)]]
    for device in ("cpu", "cuda"):
        agrees(recurrent, arrays, device)
    forward, _ = steps_of_loops(recurrent, arrays)
    assert [sum(isinstance(stage, Matmul) for stage in kernel.stages) for kernel in forward] == [1]
    assert "exp" not in {node.op.name for node in forward[0].nodes}
    slope = nb.grad(lambda w, h: nb.scan(lambda h, _: (nb.tanh(h @ w), None), h, length=STEPS)[0].sum())
    for (kernel,) in steps_of_loops(slope, [arrays[2], arrays[2][:3]]):
        assert sum(isinstance(stage, Matmul) for stage in kernel.stages) == 1


def test_a_loop_that_saves_memory_still_does():
    def chunked(chunks, w):
        return nb.scan(lambda total, x: (total + nb.softmax(x @ w)[:, 0].sum(), None), 0.0, chunks)[0]

    assert temporary_bytes(chunked, nb.ones(100, 8, 16), nb.ones(16, 30_000)) < 4e6


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "loop",
    [
        lambda x: nb.scan(lambda i, _: (x[i], None), x[0], length=50)[0],
        lambda x: nb.while_loop(lambda i: i >= 0, lambda i: x[i], x[0]),
        lambda x: nb.while_loop(lambda i: x[i] >= 0, lambda i: 2 * i + 1, x[0] * 0),
    ],
)
def test_the_first_bad_index_is_reported_and_ends_the_loop(loop, device):
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 4"):
        nb.jit(loop)(nb.tensor([1, 2, 7, 9], device=device)).item()
