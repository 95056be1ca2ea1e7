"""`nb.ops`, and users' own `Op` subclasses."""

import numpy as np
import pytest
from helpers import assert_same, check_gradient, counting, kernels

import nabla_lite as nb
from nabla_lite import ops


def correlate(x, kernel, stride, padding):
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
    return np.einsum("nhwcij,ijco->nhwo", windows, kernel)


def dilated(x):
    result = np.zeros((2, 7))
    result[:, ::3] = x
    return result


M, IMAGES = [(2, 3)], [(2, 5, 6, 3), (3, 3, 3, 4)]
# The op, the function with its argument names, NumPy's meaning, and the operands' shapes.
TABLE = [
    (ops.EWiseAdd(), lambda a, b: ops.add(a=a, b=b), np.add, [(2, 3), (3,)]),
    (ops.EWiseMul(), lambda a, b: ops.multiply(a=a, b=b), np.multiply, M * 2),
    (ops.EWiseDivide(), lambda a, b: ops.divide(a=a, b=b), np.divide, M * 2),
    (ops.EWisePower(), lambda a, b: ops.power(a=a, b=b), np.power, M * 2),
    (ops.MatMul(), lambda a, b: ops.matmul(a=a, b=b), np.matmul, [(2, 3), (3, 4)]),
    (ops.Negate(), lambda a: ops.negate(a=a), np.negative, M),
    (ops.Exp(), lambda a: ops.exp(a=a), np.exp, M),
    (ops.Log(), lambda a: ops.log(a=a), np.log, M),
    (ops.Tanh(), lambda a: ops.tanh(a=a), np.tanh, M),
    (ops.ReLU(), lambda a: ops.relu(a=a), lambda a: np.maximum(a, 0), M),
    (ops.ScalarAdd(scalar=2), lambda a: ops.add_scalar(a=a, scalar=2), lambda a: a + 2, M),
    (ops.ScalarMul(scalar=2), lambda a: ops.mul_scalar(a=a, scalar=2), lambda a: a * 2, M),
    (ops.ScalarDivide(scalar=3), lambda a: ops.divide_scalar(a=a, scalar=3), lambda a: a / 3, M),
    (ops.ScalarPower(scalar=3), lambda a: ops.power_scalar(a=a, scalar=3), lambda a: a**3, M),
    (ops.Reshape(shape=(3, 2)), lambda a: ops.reshape(a=a, shape=(3, 2)), lambda a: a.reshape(3, 2), M),
    (
        ops.BroadcastTo(shape=(4, 2, 3)),
        lambda a: ops.broadcast_to(a=a, shape=(4, 2, 3)),
        lambda a: np.stack([a] * 4),
        M,
    ),
    (ops.Summation(axes=(1,)), lambda a: ops.summation(a=a, axes=(1,)), lambda a: a.sum(1), M),
    (ops.Summation(), ops.summation, np.sum, M),
    (ops.LogSumExp(axes=(0,)), lambda a: ops.logsumexp(a=a, axes=(0,)), np.logaddexp.reduce, M),
    (ops.Flip(axes=(1,)), lambda a: ops.flip(a=a, axes=(1,)), np.fliplr, M),
    (ops.Flip(), ops.flip, np.flip, M),
    (ops.Transpose(), lambda a: ops.transpose(a, (1, 2)), np.matrix_transpose, [(2, 3, 4)]),
    (ops.Transpose((1, 0)), ops.transpose, np.transpose, M),
    (ops.Transpose((2, 1, 0)), ops.transpose, np.transpose, [(2, 3, 4)]),
    (ops.Transpose(axes=(0, 2)), lambda a: ops.transpose(a=a, axes=(0, 2)), np.transpose, [(2, 3, 4)]),
    (ops.Dilate(axes=(1,), dilation=2), lambda a: ops.dilate(a=a, axes=(1,), dilation=2), dilated, M),
    (ops.UnDilate(axes=(1,), dilation=1), lambda a: ops.undilate(a=a, axes=(1,), dilation=1), lambda a: a[:, ::2], M),
    (ops.Conv(), lambda a, b: ops.conv(a=a, b=b, padding=0), lambda a, b: correlate(a, b, 1, 0), IMAGES),
    (ops.Conv(padding=1), ops.conv, lambda a, b: correlate(a, b, 1, 1), IMAGES),
    (ops.Conv(stride=2), lambda a, b: ops.conv(a, b, stride=2, padding=0), lambda a, b: correlate(a, b, 2, 0), IMAGES),
    (ops.Conv(3, 4), lambda a, b: ops.conv(a, b, 3, 4), lambda a, b: correlate(a, b, 3, 4), IMAGES),
]


@pytest.mark.parametrize(("op", "function", "numpy", "shapes"), TABLE, ids=[type(row[0]).__name__ for row in TABLE])
def test_each_op_as_a_class_and_a_function(op, function, numpy, shapes, rng):
    arrays = [rng.uniform(-2 if isinstance(op, ops.ReLU) else 0.5, 2, shape) for shape in shapes]
    tensors = list(map(nb.Tensor, arrays))
    result, expected = op(*tensors), numpy(*arrays)
    assert isinstance(op, nb.TensorOp)
    assert result.op is op
    assert all(a is b for a, b in zip(result.inputs, tensors, strict=True))
    for got in (result, nb.jit(function)(*tensors), op.compute(*arrays)):
        assert_same(got, expected)
    check_gradient(function, arrays, rng)
    check_gradient(nb.grad(lambda *xs: nb.sin(function(*xs) / 100).sum()), arrays, rng)
    lanes = [np.stack([array, array / 2]) for array in arrays]
    assert_same(nb.vmap(function)(*lanes), np.stack([expected, numpy(*(array / 2 for array in arrays))]))

    seed = nb.tensor(rng.standard_normal(result.shape))
    forward = (nb.jvp(function, arrays, arrays)[1] * seed).sum().item()
    found = op.gradient(seed, result)
    result.backward(seed)
    for gradient, tensor in zip(found if len(tensors) > 1 else [found], tensors, strict=True):
        assert_same(gradient, tensor.grad)
    assert forward == pytest.approx(sum((tensor.grad * tensor).sum().item() for tensor in tensors))


def test_tuples():
    x, y = nb.Tensor([[1, 2], [3, 4]]), nb.Tensor([5, 6])
    columns, packed = ops.split(a=x, axis=1), ops.make_tuple(y, y * 2)
    assert all(isinstance(items, nb.TensorTuple) for items in (columns, packed, nb.jit(lambda: packed + packed)()))
    assert isinstance(columns.op, nb.TensorTupleOp)
    picked = ops.tuple_get_item(value=columns + packed, index=1)
    stacked = ops.stack(arrays=[picked, columns[0]], axis=1)
    assert stacked.tolist() == [[12, 1], [16, 3]]

    one, two = nb.ones(2), nb.full((2,), 2.0)
    assert columns.op.gradient(nb.TensorTuple([one, two]), columns).tolist() == [[1, 2], [1, 2]]
    assert [g.tolist() for g in packed.op.gradient(out_grad=nb.TensorTuple([one, two]), node=packed)] == [
        [1, 1],
        [2, 2],
    ]
    assert [g.tolist() for g in picked.op.gradient(out_grad=two, node=picked)] == [[0, 0], [2, 2]]
    assert [g.tolist() for g in stacked.op.gradient(x, stacked)] == [[1, 3], [2, 4]]
    stacked.backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([[1, 1], [1, 1]], [2, 2])

    parts = ops.Split(axis=0).compute(np.eye(2))
    assert (type(parts), ops.Stack(axis=0).compute(parts).tolist()) == (tuple, [[1, 0], [0, 1]])
    assert ops.TupleGetItem(index=1).compute(ops.MakeTensorTuple().compute(*parts)).tolist() == [0, 1]
    assert not columns.detach().tuple()[0].requires_grad


def test_ops_fuse(rng):
    arrays = rng.standard_normal((9, 8)), rng.standard_normal((8, 7))
    assert kernels(lambda x, w: ops.relu(ops.add_scalar(ops.matmul(x, w), 1)), *arrays) == 1


class Sine(nb.Op):
    def __init__(self, quarter_turns=0):
        self.quarter_turns = quarter_turns

    def compute(self, x):
        return np.sin(x + self.quarter_turns * np.pi / 2)

    def gradient(self, out_grad, out_node):
        return out_grad * Sine(self.quarter_turns + 1)(*out_node.inputs)


class SumAndProduct(nb.TensorTupleOp):
    def compute(self, a, b):
        return a + b, (a * b).sum()

    def gradient(self, out_grad, out_node):
        a, b = out_node.inputs
        return out_grad[0] + out_grad[1] * b, out_grad[0] + out_grad[1] * a


def with_ops(x):
    total, product = SumAndProduct()(Sine()(x * 2), x)
    return total * product


def without_ops(x):
    return (nb.sin(x * 2) + x) * (nb.sin(x * 2) * x).sum()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        nb.jacrev,
        nb.jacfwd,
        nb.hessian,
        lambda f: nb.jacrev(nb.jacrev(f)),
        lambda f: lambda x: nb.vmap(nb.jacrev(f))(nb.stack([x, -x])),
        lambda f: nb.jacrev(lambda x: nb.scan(lambda c, _: (f(c) / 9, None), x, length=3)[0]),
    ],
)
def test_a_users_op_in_every_transform(transform, run, rng):
    x = rng.standard_normal(3)
    assert_same(run(transform(with_ops), x), run(transform(without_ops), x), slack=100)


def test_a_users_op_is_lazy_and_sees_the_instance_as_it_was():
    op = Sine()
    with counting() as grown:
        y = op(nb.tensor(1.0) * 1)
    op.quarter_turns = 1
    assert (grown["launched"], y.cached_data, y.op) == (0, None, op)
    assert y.item() == pytest.approx(np.sin(1))


class Fussy(nb.Op):
    def result_type(self, x):
        return x.shape, x.dtype

    def compute(self, x):
        if x.min() < 0:
            raise KeyError("negative")
        return x[x > 0]


def test_a_failure_in_compute_reaches_the_caller_and_changes_no_state():
    total = nb.zeros(2)
    step = nb.jit(lambda x: total.__iadd__(Fussy()(x)))
    with pytest.raises(KeyError, match="negative"):
        step(np.float32([1, -1]))
    with pytest.raises(ValueError, match=r"Fussy.*\(1,\).*\(2,\)"):
        step(np.float32([1, 0]))
    assert step(np.float32([1, 2])).tolist() == [1, 2]
    with pytest.raises(NotImplementedError, match="Fussy has no gradient"):
        nb.grad(lambda x: Fussy()(x).sum())(nb.ones(1))
    with pytest.raises(NotImplementedError, match="compute"):
        nb.Op()(total)


def test_a_subclass_of_a_built_in_op_can_change_its_gradient():
    class StraightThrough(ops.ReLU):
        def gradient(self, out_grad, out_node):
            return out_grad

    x = nb.Tensor([-1, 2])
    y = StraightThrough()(x)
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, 2], [1, 1])


class Scale(nb.Op):
    def __init__(self, factor):
        self.factor, self.saved = factor, {}

    def compute(self, x):
        self.saved["x"] = x
        return (nb.tensor(x) * self.factor).numpy()

    def gradient(self, out_grad, out_node):
        assert self.saved == {}
        return out_grad * self.factor * (out_node.inputs[0].numpy() > 0)


@pytest.mark.parametrize("make", [np.float32, nb.tensor])
def test_what_an_op_holds_is_taken_at_the_call_and_its_gradient_can_read_values(make):
    x, factor = nb.Tensor([1, -1]), make([2.0])
    y = Scale(factor)(x)
    factor += 3
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([2, -2], [2, 0])


def test_floats_in_and_around_ops():
    scaled = nb.jit(lambda x, factor: Scale(factor)(x))
    assert [scaled(nb.ones(()), factor).item() for factor in (2.0, 3.0)] == [2, 3]
    assert ops.multiply(nb.ones((), dtype="float64"), 0.1).item() == 0.1
    assert nb.vmap(Sine())(nb.zeros(0, 3)).numpy().shape == (0, 3)


def test_equal_ops_share_a_program(monkeypatch):
    x = nb.tensor([1.0, 2.0])
    first = Sine(2)(x).tolist()
    assert Sine(3)(x).tolist() != first
    monkeypatch.setattr("nabla_lite._tracing.lazy.make_executable", None)
    assert Sine(2)(x).tolist() == first
