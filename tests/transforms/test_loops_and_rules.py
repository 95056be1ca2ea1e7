"""`fori_loop`, `switch`, `associative_scan`, a bounded `while_loop`, and `custom_jvp`."""

import numpy as np
import pytest
from helpers import assert_close, assert_same, check_derivatives, numpy_backend

import nabla_lite as nb


def test_fori_loop(run):
    def total(x, stop):
        return nb.fori_loop(2, stop, lambda i, value: value * x + i, 0.0)

    assert [run(lambda x: total(x, 5), 2.0).item(), run(total, 2.0, 5).item(), run(total, 2.0, 1).item()] == [18, 18, 0]
    assert nb.grad(total)(2.0, 5).item() == 11
    assert nb.vmap(total)(nb.ones(3), nb.tensor([0, 3, 5])).tolist() == [0, 2, 9]


def test_switch():
    def picked(index, x):
        return nb.switch(index, [nb.negative, nb.square, lambda x: 7.0], x)

    assert [nb.jit(picked)(nb.tensor(n), nb.tensor(3.0)).item() for n in range(-1, 4)] == [-3, -3, 9, 7, 7]
    assert nb.vmap(nb.grad(picked, 1), (0, None))(nb.arange(3), 3.0).tolist() == [-1, 6, 0]
    with pytest.raises(TypeError, match="switch: the index must be one integer"):
        picked(1.0, 1.0)
    with pytest.raises(TypeError, match="switch: the two functions must return the same types"):
        picked(0, nb.ones(2))


@pytest.mark.parametrize("length", [0, 1, 2, 3, 11, 16])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_solves_a_recurrence(length, reverse, rng):
    def solved(a, b):
        pairs = nb.associative_scan(
            lambda p, q: {"a": p["a"] * q["a"], "b": q["a"] * p["b"] + q["b"]}, {"a": a, "b": b}, reverse, 1
        )
        return pairs["b"]

    a, b = rng.standard_normal((2, 3, length))
    with numpy_backend():
        _, expected = nb.scan(lambda x, step: (step[0] * x + step[1],) * 2, np.zeros(3), (a.T, b.T), reverse=reverse)
        check_derivatives(solved, [a, b], rng, orders=1)
    assert_close(nb.jit(solved)(a, b), expected.T)


def newton_root(a, max_steps=30):
    return nb.while_loop(lambda x: abs(x * x - a) > 1e-14 * a, lambda x: (x + a / x) / 2, a + 1, max_steps=max_steps)


def test_a_bounded_loop_has_both_modes_to_any_order(rng):
    assert_close(nb.jit(nb.grad(nb.grad(newton_root)))(np.float64(4)), np.float64(-1 / 32), slack=10)
    check_derivatives(nb.vmap(newton_root), [np.array([0.5, 9, 4000])], rng, orders=1)
    assert_close(nb.vmap(nb.grad(newton_root))(np.array([4.0, 100])), [1 / 4, 1 / 20], slack=10)


def test_a_bounded_loop_stops_at_its_bound():
    def doubled(x, most):
        return nb.while_loop(lambda x: x > 0, lambda x: 2 * x, x, max_steps=most)

    assert [[x.item() for x in nb.value_and_grad(doubled)(3.0, most)] for most in (0, 4)] == [[3, 1], [48, 16]]
    with pytest.raises(TypeError, match="Pass max_steps"):
        nb.grad(newton_root)(4.0, None)


@nb.custom_jvp
def softplus(x):
    return nb.log(1 + nb.exp(x))


softplus.defjvps(lambda tangent, value, x: tangent * nb.sigmoid(x))


def test_custom_jvp_in_every_mode(run):
    x = np.float32([0, 200])
    assert_same(run(nb.vmap(nb.grad(softplus)), x), np.float32([0.5, 1]))
    assert_same(run(lambda x: nb.jvp(nb.vmap(softplus), [x], [x * 0 + 2])[1], x), np.float32([1, 2]))
    assert_same(run(nb.hessian(lambda x: softplus(x).sum()), x), np.float32([[0.25, 0], [0, 0]]))


def test_a_rule_that_calls_its_function_holds_to_any_order(rng):
    @nb.custom_jvp
    def root(a):
        return newton_root(a, None)

    @root.defjvp
    def _(primals, tangents):
        return (x := root(*primals)), tangents[0] / (2 * x)

    def in_a_loop(a):
        return nb.scan(lambda x, _: (root(x) + a, None), a, length=2)[0]

    with numpy_backend():
        check_derivatives(in_a_loop, [np.array(3.0)], rng, orders=3)


def test_a_rule_with_other_arguments_and_a_loop():
    def scaled(weight, x, count):
        def function(factor, pair):
            return factor * pair["x"] * weight, pair["count"]

        def rule(factor, primals, tangents):
            tangent = nb.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] * factor), (0, tangents[0]["x"]))[
                1
            ]
            return function(factor, *primals), (tangent, tangents[0]["count"])

        wrapped = nb.custom_jvp(function, nondiff_argnums=[0])
        wrapped.defjvp(rule)
        return wrapped(2, {"x": x, "count": count})[0]

    assert nb.jvp(lambda weight, x: scaled(weight, x, nb.tensor(3)), [5.0, 7.0], [100.0, 1.0])[1].item() == 1400 + 8


def test_mistakes_in_a_rule():
    function = nb.custom_jvp(lambda x: x)
    with pytest.raises(AttributeError, match="call defjvp"):
        function(1.0)
    for rule, message in [
        (lambda x, dx: dx[0], "must return a pair"),
        (lambda x, dx: (x[0], nb.ones(3)), "gave a tangent"),
    ]:
        function.defjvp(rule)
        with pytest.raises(TypeError, match=message):
            nb.grad(function)(1.0)
