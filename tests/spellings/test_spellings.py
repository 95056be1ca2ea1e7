"""Other libraries' spellings on `Tensor`, and passing tensors to other libraries."""

import pickle

import einops.array_api as einops
import numpy as np
import pytest
from helpers import assert_same, kernels

import nabla_lite as nb

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        (lambda x: x.T, X.T),
        (lambda x: x.T(), X.mT),
        (lambda x: x.permute(axes=(1, 0, 2)), X.swapaxes(0, 1)),
        (lambda x: x.transpose(axes=(1, 0, 2)), X.swapaxes(0, 1)),
        (lambda x: x.swapdims(dim1=0, dim2=-1), X.T),
        (lambda x: x.reshape(shape=(6, 4)).view(4, -1).contiguous(), X.reshape(4, 6)),
        (lambda x: x.flatten(1), X.reshape(2, 12)),
        (lambda x: x.flatten(), X.ravel()),
        (lambda x: x.unsqueeze().unsqueeze(2, -1), X[None, :, None, ..., None]),
        (lambda x: x[:1, :1].squeeze(1), X[:1, 0]),
        (lambda x: x[:1, :1].squeeze(), X[0, 0]),
        (lambda x: x[:, :1].expand(2, -1, 5, -1), np.broadcast_to(X[:, :1], (2, 2, 5, 4))),
        (lambda x: x[0].broadcast_to(shape=(2, 3, 4)), X[[0, 0]]),
        (lambda x: x.repeat(n_repeats=2), np.stack([X, X], -1)),
        (lambda x: x.split(n_splits=2)[1], X[..., 2:]),
        (lambda x: x.split(3, axis=1)[2], X[:, 2:]),
        (lambda x: x.chunk(2, dim=1)[1], X[:, 2:]),
        (lambda x: x.unbind(1)[1].flip(0), X[::-1, 1]),
        (lambda x: nb.cat([x, x], dim=1), np.concat([X, X], 1)),
        (lambda x: x.einsum(subscript="abc->ca"), X.sum(1).T),
        (lambda x: x.matmul(other=x.mT), X @ X.mT),
        (lambda x: x.sum(axes=(0,), keep_dims=True).mean(dim=1, keepdims=True), X.sum(0)[None].mean(1, keepdims=True)),
        (lambda x: np.mean(x) + np.sum(x, axis=0) + np.max(x), X.mean() + X.sum(0) + 23),
        (lambda x: x.clamp(min=2, max=5).masked_fill(x > 20, -1), np.where(X > 20, -1, X.clip(2, 5))),
        (lambda x: (x - 9).relu().square().cumsum(dim=1).tril(), np.tril((np.maximum(X - 9, 0) ** 2).cumsum(1))),
        (lambda x: x.at(key=0, value=7).set(key=(1, 0), value=x[1, 1]), np.stack([X[0] * 0 + 7, X[1, [1, 1, 2]]])),
        (lambda x: x.at[[1, 1]].add(1).at[0].set(0).at[1:].get(), X[1:] + 2),
        (lambda x: x.at[:, 0].add(1)[:, 0], X[:, 0] + 1),
        (lambda x: x.clone().mul_(2).add_(x, alpha=2).sub_(4).div_(4), X - 1),
        (lambda x: x.clone().zero_() + x.clone().fill_(2) + x.clone().copy_(x[0]), X[[0, 0]] + 2),
        (lambda x: x.long() << 2 >> 1, X.astype("int64") * 2),
        (lambda x: x.int(), X.astype("int32")),
        (lambda x: x.double().float().half(), X.astype("float16")),
        (lambda x: x.bool(), X > 0),
        (lambda x: x.to(dtype=np.float64).to(device=nb.cpu()).to("cpu").cpu(), X.astype("float64")),
        (lambda x: x.to(nb.int8), X.astype("int8")),
        (lambda x: nb.tree.map(nb.add, {"a": [x, None]}, {"a": [1, None]})["a"][0], X + 1),
        (
            lambda x: einops.rearrange(x, "a b (c d) -> (d a) b c", d=2),
            X.reshape(2, 3, 2, 2).transpose(3, 0, 1, 2).reshape(4, 3, 2),
        ),
        (lambda x: einops.reduce(x, "a b c -> c a", "max"), X.max(1).T),
        (lambda x: einops.repeat(x, "a b c -> a (b 2) c"), X.repeat(2, 1)),
        (lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "a * c"), "a * c")[1], X[:, 0]),
    ],
)
def test_values(ours, expected, run):
    assert_same(run(ours, X), expected)


def test_at_is_differentiable_in_both():
    x, value = nb.Tensor([1, 2, 3]), nb.Tensor(5)
    x.at(slice(1, None), value).backward()
    assert (x.tolist(), x.grad.tolist(), value.grad.item()) == ([1, 2, 3], [1, 0, 0], 2)


def test_what_a_tensor_says_about_itself():
    x = nb.Tensor(X, name="x", _id=7, device="cpu")
    assert (x.name, x._id, x.device, x.on_gpu, x.dim(), x.numel(), x.batch_dims) == ("x", 7, nb.cpu(), False, 3, 24, ())
    assert (x.xp, nb.select_backend(x, X), x.__array_namespace__()) == (np, np, nb)
    assert (x * 2)._id != 7
    assert nb.vmap(nb.vmap(lambda row: nb.tensor(row.batch_dims)))(x)[0, 0].tolist() == [2, 3]
    assert (x.close_to(X + 1e-9), x.close_to(x + 1), x.close_to(x + 1, atol=2)) == (True, False, True)
    assert nb.tensor(np.nan).close_to(np.nan, equal_nan=True, rtol=0)
    assert type(pickle.loads(pickle.dumps(x.T))) is nb.Tensor


def test_every_way_out_shares_memory_and_so_does_dlpack_inwards():
    x = nb.tensor(X)
    for array in (x.to_numpy(), x.array, x.realize_cached_data(), np.from_dlpack(x), nb.from_dlpack(x).numpy()):
        assert np.shares_memory(array, x.numpy())


def test_copying_values_in():
    x = nb.Tensor([1, 2])
    x.copy_from(other=nb.Tensor([3, 4]) * 2)
    assert (x.tolist(), x.is_leaf()) == ([6, 8], True)
    x.array = np.float32([0, 1])
    assert x.tolist() == [0, 1]


def test_a_tensor_with_only_a_shape():
    x = nb.Tensor(shape=(2,), dtype=nb.float64, name="x")
    assert (x.shape, x.requires_grad, nb.Tensor(shape=(2,), materialize=True).tolist()) == ((2,), False, [0, 0])
    x.impl_(value=np.ones(2))
    assert x.tolist() == [1, 1]
    x.impl_(None)
    with pytest.raises(RuntimeError, match="impl_"):
        (x + 1).realize()


@pytest.mark.parametrize("arguments_first", [True, False])
def test_set_maxpr_fuses_and_differentiates(arguments_first):
    def product(args, output):
        output.tensor_value = args[0] * args[1]

    def function(a, b):
        result = nb.Tensor(shape=a.shape)
        steps = [lambda: result.add_arguments(a), lambda: result.add_arguments(b), lambda: result.set_maxpr(fn=product)]
        for step in steps if arguments_first else [steps[2], *steps[:2]]:
            step()
        assert all(x is y for x, y in zip(result.get_arguments(), (a, b), strict=True))
        return nb.exp(result)

    assert kernels(function, X / 24, X / 24) == 1
    assert nb.grad(function)(0.0, 3.0).item() == 3


def test_the_graph_as_recorded():
    x, y = nb.Tensor([1, 2]), nb.Tensor.from_constant(data=[3.0, 4.0], requires_grad=True)
    product = x * y
    out = nb.Tensor.from_operation(op=nb.ops.Summation(), inputs=[nb.exp(product - product) + product])
    assert (x.op, x.inputs, x.args, x.back_fns, x._parents, x.is_leaf(), product.is_leaf()) == (
        None,
        (),
        None,
        None,
        None,
        True,
        False,
    )
    assert (product.op.name, product._parents, product.get_arguments()[1] is y) == ("multiply", {x, y}, True)
    assert [function(nb.ones(2)).tolist() for function in product.back_fns] == [[3, 4], [1, 2]]
    assert product.op.compute(np.ones(2), np.full(2, 3.0)).tolist() == [3, 3]

    x.grad = nb.full((2,), 99.0)
    nb.compute_gradients(out_tensor=out, out_grad=nb.tensor(2.0))
    order = nb.find_topo_sort(node_list=[out])
    assert [tensor.op and getattr(tensor.op, "name", "Summation") for tensor in order] == [
        None,
        None,
        "multiply",
        "subtract",
        "exp",
        "add",
        "Summation",
    ]
    assert [tensor.grad.sum().item() for tensor in order] == [14, 6, 4, 4, 4, 4, 2]
    nb.compute_gradients(x.grad, nb.ones(2))
    assert y.grad.tolist() == [2, 2]


def test_back_fns_and_zero_grad():
    x = nb.Tensor([1, 2])
    y = nb.Tensor([5, 6], args=(x,), back_fns=(lambda gradient: gradient * 3,))
    z = y * y
    z.backward(retain_graph=True)
    assert (y.tolist(), y.args[0] is x, y.back_fns[0](x).tolist(), x.grad.tolist()) == ([5, 6], True, [3, 6], [30, 36])
    assert x.zero_grad() is x
    z.zero_grad().backward()
    assert (x.grad, z.args, z.grad.tolist()) == (None, None, [1, 1])


def test_batched_tensors(run):
    def shapes(x):
        y = nb.tanh(x.to_batched() @ nb.ones(4, 2)) + 1
        flags = y.is_batched, x.is_batched, y.from_batched().is_batched, y.sum().is_batched
        return y.reshape(-1), y.einsum("ab->b"), flags

    flat, summed, flags = run(shapes, X)
    assert (flat.shape, summed.shape, flat.is_batched, summed.is_batched) == ((2, 6), (2, 2), True, True)
    assert flags == (True, False, False, False)
    x = nb.Tensor(X, is_batched=True)
    nb.jit(lambda x: x.reshape((12,)))(x).backward()
    assert x.grad.shape == x.shape
    x.is_batched = False
    assert (x.reshape(-1).shape, x.is_leaf(), x.astype(dtype=nb.int8).dtype) == ((24,), True, np.int8)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda x: x.split(2, dim=0), TypeError, "chunk"),
        (lambda x: x.split(3), ValueError, r"\(2, 3, 4\).*3 equal"),
        (lambda x: x.to(device="mps"), ValueError, "mps"),
        (lambda x: x.copy_from(nb.ones(5)), ValueError, r"\(5,\)"),
        (lambda x: nb.Tensor(), TypeError, "shape="),
        (lambda x: nb.Tensor(shape=(2,), batch_dims=(3,)), ValueError, "vmap"),
        (lambda x: nb.Tensor(shape=(2,)).set_maxpr(lambda args, output: x), ValueError, r"\(2, 3, 4\).*\(2,\)"),
        (lambda x: nb.Tensor(1, args=(x,)), ValueError, "back_fns"),
        (lambda x: nb.ops.conv(x, x), ValueError, "NHWC"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake(nb.Tensor(X))


def test_unbiased_is_a_correction_of_one():
    x = nb.tensor([1.0, 3.0, 5.0])
    assert (x.var(unbiased=True).item(), x.std(unbiased=True).item(), x[:2].var(unbiased=False).item()) == (4, 2, 1)
    with pytest.raises(TypeError, match="not both"):
        x.var(correction=1, unbiased=False)


def test_as_tensor_is_tensor_and_flatten_parameters():
    x = nb.as_tensor([1, 2], nb.float64)
    assert (x.dtype, nb.as_tensor(x) is x, nb.is_tensor(x), nb.is_tensor(x.numpy())) == (nb.float64, True, True, False)
    assert nb.nn.GRU(1, 1).flatten_parameters() is None


def test_set_grad_enabled_as_a_context_a_decorator_and_a_call():
    with nb.set_grad_enabled(False):
        assert not (nb.ones(1, requires_grad=True) * 2).requires_grad
    decorated = nb.set_grad_enabled(False)(nb.is_grad_enabled)
    assert (nb.is_grad_enabled(), decorated(), decorated(), nb.is_grad_enabled()) == (True, False, False, True)
    with nb.enable_grad():
        nb.set_grad_enabled(False)
        assert not nb.is_grad_enabled()
