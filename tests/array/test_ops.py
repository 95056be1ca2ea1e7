"""Runs the table in `op_table.py`."""

import traceback

import numpy as np
import pytest
from helpers import assert_same, check_gradient, numpy_backend
from op_table import OPS

import nabla_lite as nb
from nabla_lite.compiler import primitives
from nabla_lite.compiler.ir.graph import Primitive


def rows(ops):
    return pytest.mark.parametrize("op", ops, ids=[op.name for op in ops])


def check_value(op, arrays, wrap=lambda function: function):
    with np.errstate(all="ignore"):
        expected = (op.numpy or op.function)(*arrays)
    assert_same(wrap(op.function)(*map(nb.tensor, arrays)), expected, terms=op.terms(arrays))


@rows(OPS)
@pytest.mark.usefixtures("checked")
def test_values_in_awkward_shapes(op, rng):
    for shapes in op.shapes:
        check_value(op, op.arguments(rng, shapes, op.dtypes[0]))


@rows(OPS)
@pytest.mark.usefixtures("checked")
def test_values_in_every_dtype_under_jit(op, rng):
    for dtype in op.dtypes:
        check_value(op, op.arguments(rng, op.shapes[0], dtype), nb.jit)


@rows(OPS)
def test_values_from_the_evaluator(op, rng):
    with numpy_backend():
        for dtype in op.dtypes:
            check_value(op, op.arguments(rng, op.shapes[0], dtype))
        for shapes in op.shapes:
            check_value(op, op.arguments(rng, shapes, op.dtypes[0]))


@rows([op for op in OPS if op.differentiable])
def test_gradients_against_finite_differences(op, rng):
    for shapes in op.shapes:
        if all(np.prod(shape) < 1000 for shape in shapes):
            check_gradient(op.function, op.arguments(rng, shapes, "float64", op.smooth_values), rng)


@rows([op for op in OPS if op.differentiable])
def test_second_derivatives_against_finite_differences(op, rng):
    slope = nb.grad(lambda *tensors: nb.sin(op.function(*tensors) * 0.01).sum() * 100)
    check_gradient(slope, op.arguments(rng, op.shapes[0], "float64"), rng)


@rows([op for op in OPS if op.differentiable])
def test_forward_mode_against_finite_differences(op, rng):
    arrays = op.arguments(rng, op.shapes[0], "float64")
    directions = [rng.standard_normal(array.shape) for array in arrays]
    with numpy_backend():
        moved = ([a + step * d for a, d in zip(arrays, directions, strict=True)] for step in (1e-6, -1e-6))
        above, below = (op.function(*map(nb.tensor, arguments)).numpy() for arguments in moved)
    np.testing.assert_allclose(nb.jvp(op.function, arrays, directions)[1], (above - below) / 2e-6, 1e-5, 1e-5)


@rows(OPS)
def test_vmap_against_a_loop(op, rng):
    """With every argument mapped, and with each alone; along the last axis, so that it has to be moved."""
    lanes = [op.arguments(rng, op.shapes[0], op.dtypes[0]) for _ in range(3)]
    count = len(lanes[0])
    for mapped in {tuple(range(count)), *((n,) for n in range(count))}:
        examples = [[lane[n] if n in mapped else lanes[0][n] for n in range(count)] for lane in lanes]
        expected = np.stack([op.function(*map(nb.tensor, example)).numpy() for example in examples])
        batches = [np.stack([lane[n] for lane in lanes], -1) if n in mapped else lanes[0][n] for n in range(count)]
        in_axes = tuple(-1 if n in mapped else None for n in range(count))
        assert_same(
            nb.vmap(op.function, in_axes)(*map(nb.tensor, batches)),
            expected,
            terms=np.stack([np.broadcast_to(op.terms(x), expected.shape[1:]) for x in examples]),
        )


@rows([op for op in OPS if op.errors])
def test_mistakes_raise_at_once_with_the_op_and_shapes(op, run):
    for kind, pieces, *arrays in op.errors:
        with pytest.raises(kind) as caught:
            run(op.function, *arrays)
        assert all(piece in str(caught.value) for piece in pieces), str(caught.value)
        assert not any("runtime" in frame.filename for frame in traceback.extract_tb(caught.tb))


def test_the_gradient_check_catches_a_wrong_rule(rng):
    wrong = Primitive("wrong", **{name: getattr(primitives.identity, name) for name in ("kind", "infer", "numpy")})
    object.__setattr__(wrong, "jvp", lambda node, dx: primitives.multiply(dx, 1.001))

    def function(x):
        y = x.clone()
        y._node = wrong(x._node)
        return y

    with pytest.raises(AssertionError, match="Not equal"):
        check_gradient(function, [rng.standard_normal(5)], rng)


def check_bfloat16(op, rng):
    """It gives what float32 does, rounded, and keeps its dtype wherever float16 does."""
    halves = op.arguments(rng, op.shapes[0], "float16")
    arrays = [x.astype(nb.bfloat16) if x.dtype == np.float16 else x for x in halves]
    wide = [x.astype(np.float32) if x.dtype == nb.bfloat16 else x for x in arrays]
    with numpy_backend():
        dtype, expected = op.function(*map(nb.tensor, halves)).dtype, op.function(*map(nb.tensor, wide)).numpy()
    got = nb.jit(op.function)(*arrays)
    assert got.dtype == (nb.bfloat16 if dtype == np.float16 != expected.dtype else dtype)
    assert_same(got, expected.astype(got.dtype), terms=op.terms(wide))
    if op.differentiable and got.dtype == nb.bfloat16:
        with numpy_backend():
            slope = nb.grad(lambda *tensors: op.function(*tensors).float().sum())(*arrays)
            assert slope.numpy().dtype == nb.bfloat16


@rows([op for op in OPS if "float16" in op.dtypes])
def test_bfloat16_in_the_evaluator(op, rng):
    with numpy_backend():
        check_bfloat16(op, rng)


@pytest.mark.long
@rows([op for op in OPS if "float16" in op.dtypes])
@pytest.mark.usefixtures("checked")
def test_bfloat16_compiled(op, rng):
    check_bfloat16(op, rng)
