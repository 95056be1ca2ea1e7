"""Every transform, over every kind of region, in every order."""

import itertools

import numpy as np
import pytest
from helpers import assert_same, check_gradient, counting, numpy_backend, softmax, temporary_bytes

import nabla_lite as nb

BIAS = nb.tensor(np.array([0.3, -0.2, 0.1]))


def recurrent(x, w, reverse=False):
    def step(carry, row):
        hidden, count = carry
        hidden = nb.tanh(hidden @ w + row * BIAS.sum())
        return (hidden, count + 1), hidden.sum() * count

    return step, (x[0] * 0.5, 1), x, reverse


def by_scan(x, w, reverse=False):
    step, carry, xs, _ = recurrent(x, w)
    (hidden, _), ys = nb.scan(step, carry, xs, reverse=reverse)
    return hidden * ys[:3]


def by_loop(x, w, reverse=False):
    step, carry, xs, _ = recurrent(x, w)
    order, ys = -1 if reverse else 1, []
    for row in list(xs)[::order]:
        carry, y = step(carry, row)
        ys.append(y)
    return carry[0] * nb.stack(ys[::order])[:3]


def dense(x, w):
    return softmax(nb.sin(x) @ w + BIAS).sum(0) * w[0]


@nb.custom_vjp
def times_sine(x, y):
    return (x.detach() * nb.sin(y.detach())).detach()  # only the rule can give it a derivative


times_sine.defvjp(
    lambda x, y: (times_sine(x, y), (x, y)),
    lambda saved, g: (times_sine(g, saved[1]), g * saved[0] * nb.cos(saved[1]) * (BIAS / BIAS)),
)


def nested_scans(x, w):
    def outer(hidden, row):
        hidden, _ = nb.scan(lambda h, column: (nb.tanh(h * column + row), None), hidden, w)
        return nb.cond(row[0] > 0, lambda h: times_sine(h, row), lambda h: h * w[0], hidden), None

    return nb.scan(outer, x[0], x)[0]


def nested_loops(x, w):
    hidden = x[0]
    for row in x:
        for column in w:
            hidden = nb.tanh(hidden * column + row)
        hidden = nb.where(row[0] > 0, hidden * nb.sin(row), hidden * w[0])
    return hidden


# Each is a function that uses a region, and one that gives the same without. All take (4, 3) and (3, 3), and give (3,).
PAIRS = {
    "scan": (by_scan, by_loop),
    "reverse scan": (lambda x, w: by_scan(x, w, True), lambda x, w: by_loop(x, w, True)),
    "cond": (
        lambda x, w: nb.cond(x[0, 0] > 0, lambda y: dense(y, w), lambda y: nb.exp(y[1]), x),
        lambda x, w: nb.where(x[0, 0] > 0, dense(x, w), nb.exp(x[1])),
    ),
    "checkpoint": (nb.checkpoint(dense), dense),
    "jit": (nb.jit(by_scan), by_loop),
    "custom_vjp": (lambda x, w: times_sine(x[0], w[1] * x[1]), lambda x, w: x[0] * nb.sin(w[1] * x[1])),
    "vmap": (lambda x, w: nb.vmap(lambda row: nb.tanh(w @ row))(x).sum(0), lambda x, w: nb.tanh(x @ w.T).sum(0)),
    "nested": (nested_scans, nested_loops),
}


def in_a_direction(f):
    return lambda x, w: nb.jvp(f, (x, w), (nb.cos(x), w * w))[1]


def pulled_back(f):
    def function(x, w):
        dx, dw = nb.vjp(f, x, w)[1](w[2] + 1)
        return dx.sum(0) + dw[1]

    return function


TRANSFORMS = {
    "jit": nb.jit,
    "jvp": in_a_direction,
    "vjp": pulled_back,
    "vmap": lambda f: (
        lambda x, w: nb.vmap(f, (0, None))(nb.stack([x, -x]), w).mean(0) + nb.vmap(f, (None, 2))(x, w[..., None])[0]
    ),
    "checkpoint": nb.checkpoint,
}


@pytest.fixture
def arguments(rng):
    return [nb.tensor(rng.standard_normal(shape)) for shape in [(4, 3), (3, 3)]]


@pytest.mark.parametrize("names", list(itertools.product(TRANSFORMS, repeat=2)), ids=" of ".join)
@pytest.mark.parametrize("pair", PAIRS)
def test_any_two_transforms_over_any_region(pair, names, arguments):
    outer, inner = map(TRANSFORMS.get, names)
    ours, plain = (outer(inner(function)) for function in PAIRS[pair])
    with numpy_backend():
        expected, evaluated = plain(*arguments).numpy(), ours(*arguments).numpy()
    assert_same(evaluated, expected, slack=100)
    assert_same(ours(*arguments), expected, slack=100)


@pytest.mark.parametrize("pair", PAIRS)
def test_third_derivatives_against_finite_differences(pair, arguments, rng):
    with numpy_backend():
        check_gradient(pulled_back(pulled_back(PAIRS[pair][0])), [x.numpy() for x in arguments], rng)


@pytest.mark.parametrize("pair", PAIRS)
def test_backward_after_the_value_was_read(pair, arguments):
    found = []
    for function in PAIRS[pair]:
        x, w = (nb.Tensor(argument) for argument in arguments)
        loss = function(x, w).sum()
        loss.item()
        loss.backward()
        found.append(nb.concat([x.grad, w.grad]))
    assert_same(*found, slack=100)


@pytest.mark.parametrize("jacobian", [nb.jacrev, nb.jacfwd])
def test_jacobians(jacobian, run, rng):
    a, x = rng.standard_normal((2, 4, 3)), rng.standard_normal(3)
    assert_same(run(jacobian(lambda x: nb.sin(a @ x)), x), np.cos(a @ x)[..., None] * a)
    nests, aux = run(jacobian(lambda x, s: ({"y": x * s, "z": x.sum()}, x + 1), (0, 1), has_aux=True), x, np.float64(2))
    for got, expected in zip((*nests["y"], *nests["z"], aux), (2 * np.eye(3), x, np.ones(3), 0.0, x + 1), strict=True):
        assert_same(got, expected)


def test_hessian(run, rng):
    a, x = rng.standard_normal((3, 3)), rng.standard_normal(3)
    assert_same(run(nb.hessian(lambda x: x @ a @ x + nb.exp(x).sum()), x), a + a.T + np.diag(np.exp(x)))


def test_a_pullback_can_be_used_again_and_under_jit():
    value, pullback, aux = nb.vjp(lambda x: (x * x, "note"), nb.tensor([1.0, 2.0]), has_aux=True)
    assert (value.tolist(), aux, value.requires_grad) == ([1, 4], "note", False)
    for function in (pullback, pullback, nb.jit(pullback)):
        (gradient,) = function(nb.ones(2))
        assert (gradient.tolist(), gradient.requires_grad) == ([2, 4], False)


def test_stop_gradient(run):
    assert run(nb.grad(lambda x: x * nb.stop_gradient({"x": x})["x"]), 3.0).item() == 3
    assert run(lambda x: nb.jvp(nb.stop_gradient, (x,), (1.0,))[1], 3.0).item() == 0


def test_grad_under_jit_of_a_function_that_closes_over_history():
    w = nb.Tensor(3.0)
    doubled = w * 2
    nb.jit(nb.grad(lambda x: x * x * doubled))(5.0).backward()
    assert w.grad.item() == 20


def test_vmap_axes(rng):
    x, y = rng.standard_normal((2, 3)), rng.standard_normal((3, 2))
    mapped = nb.vmap(
        lambda d, n, *, k: (d["x"] * d["y"] * n + k, {"n": nb.ones(1)}), ({"x": 0, "y": 1}, None), (1, None)
    )
    product, constant = mapped({"x": x, "y": y}, 2, k=np.array([1.0, 2.0]))
    assert_same(product, 2 * x.T * y + [1, 2])
    assert constant["n"].shape == (1,)


def test_vmap_is_one_program_whatever_the_batch(rng):
    w = rng.standard_normal((5, 4))
    with counting() as grown:
        nb.vmap(lambda row: softmax(row @ w))(rng.standard_normal((500, 5))).realize()
    assert grown["launched"] == 1


def test_per_example_gradients_of_indexing(run, rng):
    x, indices = rng.standard_normal((3, 4)), np.array([[0, 0], [3, 1], [2, -1]])
    slopes = run(nb.vmap(nb.grad(lambda row, picks: row[picks].sum())), x, indices)
    assert slopes.tolist() == [[2, 0, 0, 0], [0, 1, 0, 1], [0, 0, 1, 1]]
    with pytest.raises(IndexError):
        run(nb.vmap(lambda row, picks: row[picks]), x, indices + 1).realize()


def test_checkpoint_computes_again_instead_of_keeping(rng):
    def block(x, w):
        return nb.tanh(nb.tanh(x @ w) @ w.T)

    def temporaries(layer):
        def loss(x, w):
            for _ in range(8):
                x = layer(x, w)
            return x.sum()

        return temporary_bytes(nb.grad(loss), nb.ones(2000, 160), nb.ones(160, 4096))

    assert temporaries(nb.checkpoint(block)) < temporaries(block) / 3


def test_custom_vjp_with_other_arguments_and_closures(run):
    def function(x, w):
        @nb.custom_vjp
        def scaled(x):
            return x * w

        scaled.defvjp(lambda x: (scaled(x), None), lambda _, g: (g * 100,))
        clipped = nb.custom_vjp(lambda bound, pair: pair[0] + pair[1], nondiff_argnums=(0,))
        clipped.defvjp(lambda _, pair: (sum(pair), None), lambda bound, _, g: ((nb.minimum(g, bound), None),))
        return scaled(x) + 7 * clipped(2, (x, w))

    assert [g.item() for g in run(nb.grad(function, (0, 1)), 3.0, 5.0)] == [102, 3]


def bad_rule(*gradients):
    function = nb.custom_vjp(lambda x: x.sum())
    function.defvjp(lambda x: (x.sum(), None), lambda _, g: gradients)
    return nb.grad(function)(nb.ones(2))


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: nb.vmap(nb.add)(nb.ones(2), nb.ones(3)), ValueError, r"axis 0 of \(2,\), axis 0 of \(3,\)"),
        (lambda: nb.vmap(nb.exp, 1)(nb.ones(2)), ValueError, r"vmap: axis 1 .*\(2,\)"),
        (lambda: nb.vmap(nb.exp, None)(nb.ones(2)), ValueError, "has none"),
        (lambda: nb.vmap(nb.exp, (0, 0))(nb.ones(2)), ValueError, "in_axes"),
        (lambda: nb.vmap(nb.exp, 0, None)(nb.ones(2)), ValueError, "out_axes is None"),
        (lambda: nb.vmap(bool)(nb.ones(2)), RuntimeError, "nb.cond"),
        (lambda: nb.vmap(nb.zeros(()).__iadd__)(nb.ones(2)), RuntimeError, "lane to lane"),
        (lambda: nb.jvp(nb.exp, (nb.ones(2),), (nb.ones(3),)), TypeError, r"\(2,\).*\(3,\)"),
        (lambda: nb.jvp(nb.exp, nb.ones(2), nb.ones(2)), TypeError, "tuples"),
        (lambda: nb.vjp(nb.exp, nb.ones(2))[1](nb.ones(3)), TypeError, r"\(2,\).*\(3,\)"),
        (lambda: nb.custom_vjp(nb.exp)(nb.ones(2)), AttributeError, "defvjp"),
        (lambda: bad_rule(nb.ones(3)), ValueError, r"\(3,\).*\(2,\)"),
        (lambda: bad_rule(nb.ones(2), nb.ones(2)), TypeError, "each argument"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


def test_the_forward_rule_runs_at_the_call():
    for wrap in (lambda function: function, nb.jit):
        w, x = nb.tensor(2.0), nb.Tensor(1.0)
        function = nb.custom_vjp(lambda k, s, x: x, nondiff_argnums=(0, 1))
        function.defvjp(lambda k, s, x, w=w: (x * 7, w * 1), lambda k, s, saved, g: (g * saved * k * s,))
        y = wrap(function)(3.0, nb.tensor(5.0), x)
        w += 10
        y.backward()
        assert (y.item(), x.grad.item()) == (7, 30)


def test_vmap_with_only_a_size():
    assert len(set(nb.vmap(nb.rand, axis_size=4)().tolist())) == 4


def test_a_rule_can_be_finite_where_its_residuals_are_not(run):
    softplus = nb.custom_vjp(lambda x: nb.log(1 + nb.exp(x)))
    softplus.defvjp(lambda x: (softplus(x), nb.exp(x)), lambda grown, g: (g * (1 - 1 / (1 + grown)),))
    for derivative in (nb.grad, nb.jacfwd):
        assert run(derivative(softplus), 100.0).item() == 1
    assert run(nb.grad(nb.grad(softplus)), 0.0).item() == 0.25


def test_a_derivative_inside_another_leaves_no_history_behind():
    def loss(w):
        return nb.grad(lambda x: nb.sin(w * x).sum())(nb.ones(3)).square().sum()

    assert not any(x.requires_grad for x in nb.value_and_grad(loss)(nb.ones(3)))
    assert all(x.requires_grad for x in nb.value_and_grad(loss)(nb.ones(3, requires_grad=True)))
