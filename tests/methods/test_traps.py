"""Code that means something else in PyTorch or NumPy must give the right value, a warning or an error."""

import warnings

import numpy as np
import pytest
from helpers import assert_same, python

import nabla_lite as nb
from nabla_lite import nn, ops

F64 = nb.float64


@pytest.fixture
def _in_float64():
    nb.set_default_dtype(F64)
    yield
    nb.set_default_dtype(nb.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + [0.1],  # noqa: RUF005
        lambda x: nb.maximum((0.1,), x),
        lambda x: (x + 1) @ [[0.1]],
        lambda x: nb.where([False], x, [0.1]),
        lambda x: nb.concat([x[:0], [0.1]]),
        lambda x: x + [[x[0] * 0 + 0.1], [0.1]][1],
        lambda x: nb.cond(x[0] == 0, lambda: 0.1, lambda: x[0])[None],
        lambda x: nb.cond(x[0] != 0, lambda: (x[0], 1), lambda: (0.1, x[0]))[0][None],
        lambda x: nb.scan(lambda c, _: (0.1, None), x[0], length=2)[0][None],
        lambda x: nb.while_loop(lambda c: c < 0.05, lambda c: 0.1, x[0])[None],
    ],
)
def test_python_floats_keep_their_digits_beside_float64(run, function):
    result = run(function, np.zeros(1))
    assert (result.dtype, result.tolist()) == (F64, [0.1])


def euler(y, t=0.0):
    return nb.scan(lambda s, _: ((s[0] + 1e-3 * nb.sin(s[1]), s[1] + 1e-3), None), (y, t), length=5)[0][0]


WIDENED = [
    lambda y, p: y * nb.exp(p),
    lambda y, p: nb.stack([y[0], nb.sin(3 * p)]),
    lambda y, p: y * nb.where(y > 0, 0.1, 0.2),
    lambda y, p: y + nb.linspace(0, 1, 7).sum(),
    lambda y, p: y + nb.arange(4).mean() * 0 + (nb.arange(4) / 3).sum(),
    lambda y, p: y * nb.tensor([0.1]),
    lambda y, p: y * nb.sqrt(2),
    lambda y, p: y * nb.cos(p).astype(F64),
    lambda y, p: nb.vmap(lambda y: y * nb.exp(p))(y),
    lambda y, p: euler(y),
]


@pytest.mark.parametrize("wrap", [nb.jit, lambda function: function])
@pytest.mark.parametrize("function", WIDENED)
def test_widening_what_was_rounded_by_default_warns(wrap, function):
    with pytest.warns(UserWarning, match="set_default_dtype") as caught:
        wrap(function)(nb.ones(1, dtype=F64), 1.5)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("wrap", [nb.jit, lambda function: function])
@pytest.mark.parametrize(
    "function",
    [
        lambda y, p: y * p * 0.1,
        lambda y, p: y + nb.zeros(1) + nb.eye(1)[0] + nb.tensor([0.5]) + nb.arange(1.0),
        lambda y, p: y * nb.exp(nb.tensor(p, dtype=nb.float32)),
        lambda y, p: y * nb.exp(nb.tensor(p, dtype=F64)),
        lambda y, p: y * (nb.tensor(np.ones(1, "f")) * nb.exp(p)),
        lambda y, p: y * nb.randn(1),
        lambda y, p: nb.scan(lambda total, x: (total + x, None), 0.0, y)[0],
        lambda y, p: euler(y, nb.tensor(0.0, dtype=F64)),
    ],
)
def test_what_is_exact_or_was_chosen_is_quiet(wrap, function):
    assert wrap(function)(nb.ones(1, dtype=F64), 1.5).dtype == F64


@pytest.mark.usefixtures("_in_float64")
def test_with_float64_as_the_default():
    assert_same(nb.jit(lambda y, p: y * nb.exp(p))(np.ones(1), 100.0), np.exp([100.0]))
    assert_same(euler(nb.zeros(())), np.sum(1e-3 * np.sin(np.arange(5) * 1e-3)))
    integers = nb.arange(3)
    made = [
        *(nb.tensor(0.1), nb.Tensor([1]), nb.Tensor(shape=2), nb.tensor([0.1]), nb.full(2, 0.1), nb.arange(0.5)),
        *(nb.ones(2), nb.rand(2), nb.randn(2), nb.eye(2), nb.linspace(0, 1, 3), nb.grad(nb.sin)(0.1)),
        *(integers / 3, integers * 0.1, nb.exp(integers), integers.mean(), integers.var(), nb.softmax(integers)),
        *nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.Embedding(2, 2), nn.LSTM(2, 2)).parameters(),
        next(iter(nb.data.DataLoader([0.1, 0.2], batch_size=2))),
    ]
    assert {x.dtype for x in made} == {nb.get_default_dtype()} == {np.dtype(F64)}
    assert nb.tensor([1, 0, 0]).mean().item() == 1 / 3
    assert nb.__array_namespace_info__().default_dtypes()["real floating"] == F64
    assert (nb.ones(2, dtype=nb.float32) * 0.1).dtype == nb.float32


def test_a_jitted_function_follows_the_default(request):
    function = nb.jit(lambda p: nb.exp(p))
    assert {function(1.0).dtype for _ in range(5)} == {np.dtype(nb.float32)}
    request.getfixturevalue("_in_float64")
    assert function(1.0).dtype == F64
    for wrong in (nb.int32, nb.float16, None):
        with pytest.raises(TypeError, match="float32 or float64"):
            nb.set_default_dtype(wrong)


@pytest.mark.parametrize(
    ("code", "spelling"),
    [
        ("nb.max(nb.tensor([-3, 4]), nb.tensor(0))", "nb.maximum"),
        ("x.min(0.5)", "nb.minimum"),
        ("x.var(False)", "unbiased=False"),
        ("nb.std(x, np.True_)", "unbiased=True"),
        ("x.sum(True)", "keepdims=True"),
        ("x.argmax(True)", "keepdims=True"),
    ],
)
def test_what_is_no_axis_is_not_taken_as_one(code, spelling):
    with pytest.raises(TypeError, match=spelling):
        eval(code, {"nb": nb, "np": np, "x": nb.ones(2, 2)})


def test_dim_warns_once_where_pytorch_gives_a_pair():
    source = """
    import warnings
    x = nb.ones(2, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        x.amax(dim=1), x.amin(dim=1), x.max(axis=1), nb.sort(x, 1), x.argsort(dim=1), x.argmax(dim=1)
        print(len(caught))
        for _ in range(2):
            x.max(dim=1)[0], nb.min(x, dim=1), nb.sort(x, dim=1)
    print(*(f"{str(w.message).partition('(')[0]} {'axis=1' in str(w.message)}" for w in caught))
    """
    assert python(source).splitlines() == ["0", "max True min True sort True"]


def statement(code, wrap):
    names = {"nb": nb, "nn": nn}
    exec(f"def function(x, held):\n    {code}\n    return x.sum()", names)
    x = nb.ones(2, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wrap(names["function"])(x, [nb.ones(2)])
    return x, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("wrap", [nb.jit, lambda function: function])
@pytest.mark.parametrize(
    "code",
    [
        "x.view(-1)[0] = 5",
        "x.T[0] = 5",
        "x.reshape(4)[1:] += 5",
        "x.detach().mul_(0.5)",
        "x.detach().data.zero_()",
        "x.t().mul_(2).add_(1)",
        "x.flatten()[0].fill_(3)",
        "x[nb.tensor([0])].clamp_(2)",
        "x[[0]][0] = 5",
        "nn.init.xavier_uniform_(x.T)",
    ],
)
def test_a_write_that_nothing_can_read_warns(wrap, code):
    x, (message,) = statement(code, wrap)
    assert (x.tolist(), "x.data.mul_" in message) == ([[1, 1], [1, 1]], True)


@pytest.mark.parametrize("wrap", [nb.jit, lambda function: function])
@pytest.mark.parametrize(
    "code",
    [
        "x[0][1] = 5",
        "x[0, 1] += 4",
        "x.data.mul_(5)",
        "x[0].add_(1).add_(3)",
        "x.data[0].fill_(5)",
        "nn.init.constant_(x[0], 5)",
        "y = x.view(-1); y[0] = 5; y.add_(0); x += y[0] - 1",
        "x.copy_(x.detach().mul_(5))",
        "held[0][0] = 5; held[0].add_(0); x *= held[0][0]",
    ],
)
def test_a_write_that_can_be_read_is_quiet(wrap, code):
    x, messages = statement(code, wrap)
    assert (x[0, 1].item(), messages) == (5, [])


def test_the_batch_mark_follows_the_axis(run):
    def marks(x, w):
        x, w = x.to_batched(), w.requires_grad_()
        square = x[:, :4]
        (x * w).sum().backward()
        kept = x * w, x @ w.T, x.T.T, x.view(4, 5, 1) @ nb.ones(1, 3), x[:, [0, 1]], nb.sort(x), x.sum(1), x.topk(2)[0]
        gradient = nb.grad(lambda w: (x * w).sum())(w)
        lost = w.grad, gradient, square.T, square.sum(0), square[0], w[:, :4] @ square, x.sum() * w, x[:2]
        return [y.is_batched for y in (*kept, nb.grad(nb.sum)(x))], [y.is_batched for y in lost]

    assert run(marks, *np.ones((2, 4, 5), "f")) == ([True] * 9, [False] * 8)


def test_the_gradient_of_an_op_converts_its_seed():
    x = nb.Tensor([0.0, 1.0])
    y = ops.Exp()(x)
    found = y.op.gradient(nb.tensor(np.array([1.0, 2.0])), y)
    y.backward(np.array([1.0, 2.0]))
    assert_same(found.detach(), x.grad.numpy())
