"""Faults that the random programs have found, each cut down to a small case."""

import re

import numpy as np
import pytest
from checked_mode import checked_memory
from fuzzing import sizes
from fuzzing.programs import Input, Program, check
from helpers import numpy_backend

import nabla_lite as nb
from nabla_lite._explain import subjects
from nabla_lite.compiler.backends.cpu.backend import Cpu
from nabla_lite.nn import functional


def test_a_padded_read_in_a_tail_of_several_registers_stays_inside_its_buffer():
    with checked_memory(apart=True):
        convolve = nb.jit(lambda x, w: functional.conv2d(x, w, padding=1, groups=8))
        assert convolve(np.ones((1, 8, 1, 147), np.float32), nb.ones(8, 1, 2, 3)).numpy().sum() == 8 * 2 * (3 * 147 - 2)


@pytest.mark.parametrize(
    ("wide", "narrow"), [("int32", "int8"), ("int32", "int16"), ("float32", "float16"), ("int64", "int32")]
)
def test_a_narrowing_store_of_one_last_element_writes_only_that(wide, narrow, monkeypatch):
    def narrowed(x):
        return (x * 3).astype(narrow)

    with checked_memory(apart=True):
        assert nb.jit(narrowed)(np.ones(65, wide)).tolist() == [3] * 65
    # The fault needs AVX-512, so on any machine look at the code for that.
    monkeypatch.setattr(subjects, "host", lambda: Cpu("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"))
    stores = re.findall(r"^\s*(\w+)\s.*\)( \{%k\d\})?$", nb.xpr(narrowed, np.ones(65, wide), stage="asm"), re.M)
    assert stores[-1][1], stores


@pytest.mark.parametrize("wrap", [lambda function: function, nb.jit])
def test_an_update_that_changes_nothing_still_parts_a_tensor_from_its_array(wrap):
    assign = wrap(lambda x: x.copy_(x) is None)
    for _ in range(5):
        array = np.ones(3)
        assign(x := nb.from_numpy(array))
        array[:] = 0
        assert x.tolist() == [1, 1, 1]


def test_the_evaluator_multiplies_by_broadcast_weights_before_it_sums():
    x = np.full((1, 2, 1, 100), np.finfo(float).max)
    with numpy_backend():
        assert not nb.jit(lambda x, w: functional.conv2d(x, w.expand(1, 2, 1, 1)))(x, np.zeros(1)).numpy().any()


@pytest.mark.parametrize(
    "nothing",
    [
        lambda x: x.clone(),
        lambda x: x.reshape(2),
        lambda x: x.astype(x.dtype),
        lambda x: x[...],
        lambda x: nb.zeros(2).copy_(x),
        lambda x: nb.vmap(lambda y: y)(x),
        lambda x: nb.checkpoint(lambda y: y)(x),
        lambda x: nb.value_and_grad(lambda y: (y.sum(), x), has_aux=True)(x)[0][1],
        nb.nn.Dropout().eval(),
    ],
)
def test_a_gradient_passes_through_a_jitted_op_that_does_nothing(nothing):
    leaf, jitted = nb.Tensor([1.0, 2.0]), nb.jit(nothing)
    for calls in range(1, 6):
        jitted(leaf * 3).sum().backward()
        assert leaf.grad.tolist() == [3 * calls] * 2


def test_a_guarded_read_of_a_small_tile_on_the_gpu_uses_only_its_own_lanes():
    def joined(x):
        total = x.sum(1)
        return (nb.concat([total, total * 2]) * nb.ones(300, 4, device="cuda")).sum(1)

    assert nb.jit(joined)(nb.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda")).tolist() == [30] * 300


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("is_carry", [True, False])
def test_a_scatter_into_a_temporary_in_a_loop_that_is_one_kernel(is_carry, device):
    """The temporary lives in the memory of the next carry, or of the step's row, and must move as that does."""

    def step(state, i):
        table, last = state
        first = (table * 2).at[i].set(last)
        second = first.at[(i + 1) % 3].set(-1.0)
        return (second if is_carry else table + 1, first[i - 1]), i if is_carry else second

    def run(table, indices):
        (table, last), rows = nb.scan(step, (table, table[0]), indices)
        return table, last, rows

    inputs = nb.tensor([1.0, 2, 3]), nb.tensor([1, 2, 0, 1, 1])
    with numpy_backend():
        expected = [x.tolist() for x in nb.jit(run)(*inputs)]
    assert [x.tolist() for x in nb.jit(run)(*(x.to(device) for x in inputs))] == expected


def test_a_tile_whose_rows_are_symbolic_in_a_loop_on_a_gpu():
    program = Program([Input((50,), "float32", "normal", 0)], [("combine", 0), ("matmul", 0)], (), ("scan",), 0, "gpu")
    assert sizes.check(sizes.Case(program, [[-1], [7], [4], [55], [100]], is_jitted=True)) > 0


def test_a_temporary_that_moves_with_a_loops_row_is_no_better_aligned_than_that_row_on_a_gpu():
    """`check` compares with the evaluator, and the simulated GPU faults on a misaligned store."""
    steps = [("join", 80), ("rewrite", 110766)]
    check(Program([Input((1,), "float32", "normal", 0)], steps, (), ("vjp", "vjp"), 0, "gpu"))
