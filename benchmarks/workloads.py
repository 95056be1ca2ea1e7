"""The workloads. Each takes a framework's vocabulary and an input maker, and returns (function, arguments).

Every function returns a list of tensors. Inputs are float32, and labels are int64.
"""

import itertools


def bias_gelu(xp, make):
    return lambda x, b: [xp.gelu(x + b, approximate="tanh")], [make.normal(4096, 1024), make.normal(1024)]


def softmax(xp, make):
    return lambda x: [xp.softmax(x, -1)], [make.normal(4096, 1024)]


def mlp_step(xp, make):
    def loss(params, x, labels):
        for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
            x = xp.gelu(x @ weight + bias)
        return xp.cross_entropy(x @ params[-2] + params[-1], labels)

    def step(params, x, labels):
        value, grads = xp.value_and_grad(loss)(params, x, labels)
        return [value, *(p - 0.1 * g for p, g in zip(params, grads, strict=True))]

    layers = itertools.pairwise([784, 512, 512, 10])
    params = [p for m, n in layers for p in (make.normal(m, n, scale=m**-0.5), make.normal(n, scale=0.1))]
    return step, [params, make.normal(256, 784), make.integers(10, 256)]


def recurrence_with_gradient(xp, make, steps, batch, width):
    def loss(params, inputs, start):
        def step(hidden, x):
            hidden = xp.tanh(hidden @ params[0] + x + params[1])
            return hidden, (hidden * hidden).sum()

        return xp.scan(step, start, inputs)[1].mean()

    def run(*arguments):
        value, grads = xp.value_and_grad(loss)(*arguments)
        return [value, *grads]

    params = [make.normal(width, width, scale=0.5 * width**-0.5), make.normal(width, scale=0.1)]
    return run, [params, make.normal(steps, batch, width), make.normal(batch, width)]


def scan_10(xp, make):
    return recurrence_with_gradient(xp, make, 10, 1, 16)


def scan_10000(xp, make):
    return recurrence_with_gradient(xp, make, 10_000, 1, 16)


def scan_10000_wide(xp, make):
    return recurrence_with_gradient(xp, make, 10_000, 16, 64)


LOOPS = [scan_10, scan_10000, scan_10000_wide]  # PyTorch has no compiled loop, so only JAX is a peer
WORKLOADS = {workload.__name__: workload for workload in (bias_gelu, softmax, mlp_step, *LOOPS)}
