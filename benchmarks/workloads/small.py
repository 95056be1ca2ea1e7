"""Calls that are bound by latency."""

from .registry import workload
from .training import (
    dense_layers,
    mlp,
    mlp_operations,
    sgd_step,
    training_operations,
    with_gradients,
)


@workload("small")
def call_overhead(xp, make):
    return lambda x, y: [x * y + 1], [make.normal(8), make.normal(8)], 2 * 8


@workload("small", rows=(10, 1000, 1000))
def logistic_grad(xp, make, rows):
    def log_density(params, x, y):
        logits = x @ params[0] + params[1]
        return xp.sum(y * logits - xp.log1p(xp.exp(logits))) - 0.5 * xp.sum(params[0] ** 2)

    arguments = [[make.normal(25, scale=0.2), make.normal(1)], make.normal(rows, 25), make.uniform(0, 1, rows)]
    return with_gradients(xp, log_density), arguments, mlp_operations(rows, 25, 1)


@workload("small")
def tiny_mlp_step(xp, make):
    step = sgd_step(xp, lambda params, x, y: xp.mean((mlp(params, x, xp.tanh) - y) ** 2))
    widths = (8, 32, 32, 1)
    return step, [dense_layers(make, *widths), make.normal(32, 8), make.normal(32, 1)], mlp_operations(32, *widths)


@workload("small", steps=(2, 24, 24), n=(4, 64, 64))
def lstm_step(xp, make, steps, n):
    def loss(params, inputs, h, c):
        for t in range(steps):
            gates = xp.concat([inputs[t], h], axis=1) @ params[0] + params[1]
            c = xp.sigmoid(gates[:, :n]) * c + xp.sigmoid(gates[:, n : 2 * n]) * xp.tanh(gates[:, 2 * n : 3 * n])
            h = xp.sigmoid(gates[:, 3 * n :]) * xp.tanh(c)
        return xp.mean(h * h)

    state = [make.normal(16, n), make.normal(16, n)]
    arguments = [dense_layers(make, 16 + n, 4 * n), make.normal(steps, 16, 16), *state]
    return sgd_step(xp, loss), arguments, training_operations([steps * 16 * rows * 4 * n for rows in (16, n)])


@workload("small", points=(8, 256, 256), hidden=((8,), (32, 32, 32), (32, 32, 32)))
def pinn_step(xp, make, points, hidden):
    def loss(params, x):
        slope = xp.grad(lambda x: xp.sum(mlp(params, x, xp.tanh)))
        curvature = xp.grad(lambda x: xp.sum(slope(x)))(x)
        return xp.mean((curvature + xp.sin(x)) ** 2) + xp.mean(mlp(params, x, xp.tanh) ** 2)

    arguments = [dense_layers(make, 1, *hidden, 1), make.uniform(-1, 1, points, 1)]
    return sgd_step(xp, loss), arguments, 3 * mlp_operations(points, 1, *hidden, 1)  # the value and two derivatives
