"""The one warning that says why a function is traced again and again."""

import math
import warnings

import pytest

import nabla_lite as nb

X = nb.ones(3)


def warnings_from(call, times=12):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(times):
            call(n)
    assert {warning.filename for warning in caught} <= {__file__}
    return [str(warning.message) for warning in caught]


def scaled(x, factor, rate=0.5):
    return x * rate


def rooted(x, rate, variance):
    return x * rate * math.sqrt(variance)


@pytest.mark.parametrize(
    ("function", "arguments", "pieces"),
    [
        (scaled, lambda n: (X, n, n / 2), ["scaled 5 times", "`factor`", "2, 3, 4", "nb.tensor(factor)"]),
        (scaled, lambda n: (nb.ones(n + 1), n % 2), ["`x`", "f32[4], f32[5]", "dynamic=True"]),
        (scaled, lambda n: (X, {"a": X, "b": (X, str(n))}), ["`factor['b'][1]`", "'4'"]),
        (scaled, lambda n: (X, lambda: n), ["`factor`", "a function", "make it once"]),
        (scaled, lambda n: (X, [X] * n), ["layout of its argument `factor`", "a list of 4"]),
        (rooted, lambda n: (X, n + 0.25, n + 0.5), ["`variance`", "math.sqrt"]),
    ],
)
def test_the_changing_argument_is_named_once(function, arguments, pieces):
    jitted = nb.jit(function)
    (message,) = warnings_from(lambda n: jitted(*arguments(n)))
    assert [piece for piece in pieces if piece not in message] == []


def test_a_static_float_and_changing_state_are_named():
    jitted = nb.jit(scaled, static_argnames="rate")
    (message,) = warnings_from(lambda n: jitted(X, 1, rate=n / 2))
    assert "`rate`" in message
    assert "static_argnums" in message

    class Model(nb.nn.Module):
        @nb.jit
        def forward(self, x):
            return x * self.epoch

    def call(n):
        model.epoch = n
        model(X)

    model = Model()
    (message,) = warnings_from(call)
    assert "attribute `epoch` keeps changing" in message

    def rebind(n):
        nonlocal step
        step = n
        closure()

    step, closure = 0, nb.jit(lambda: X * step)
    (message,) = warnings_from(rebind)
    assert "variable `step` keeps changing" in message


def test_a_tensor_that_grows_is_named():
    memory = nb.nn.Module()
    memory.keys = nb.ones(1)

    @nb.jit
    def append():
        memory.keys = nb.concat([memory.keys, X])

    (message,) = warnings_from(lambda n: append(), times=8)
    assert all(piece in message for piece in ("outside tensor", "f32[13], f32[16]", "full size"))


def test_jit_inside_a_loop():
    (message,) = warnings_from(lambda n: nb.jit(nb.grad(lambda x: (x * x).sum()))(X), times=25)
    assert "once, outside the loop" in message


def test_a_trace_for_each_of_many_layers_gets_no_warning():
    layers, apply = [nb.nn.Linear(3, 3) for _ in range(12)], nb.jit(lambda layer: layer(X))
    assert warnings_from(lambda n: (nb.jit(layers[n])(X), nb.jit(layers[n].forward)(X), apply(layers[n]))) == []


def test_an_ordinary_loop_gets_no_warning():
    model = nb.nn.Sequential(nb.nn.Linear(3, 3), nb.nn.Dropout())
    jitted = nb.jit(lambda x, rate: model(x).sum() * rate)

    def epoch(n):
        for is_training, batches in ((True, [8, 8, 5]), (False, [16, 3])):
            model.train(is_training)
            for size in batches:
                jitted(nb.ones(size, 3), 0.9**n)

    assert warnings_from(epoch) == []
