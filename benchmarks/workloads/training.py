"""Parts that several workloads share, and their counts of operations."""

import itertools

WITH_GRADIENT = 3  # each matmul has two more of its size in the backward pass


def with_gradients(xp, loss):
    def run(params, *rest):
        value, grads = xp.value_and_grad(loss)(params, *rest)
        return [value, *grads]

    return run


def sgd_step(xp, loss):
    def step(params, *batch):
        value, *grads = with_gradients(xp, loss)(params, *batch)
        return [value, *(p - 0.1 * g for p, g in zip(params, grads, strict=True))]

    return step


def dense_layers(make, *widths):
    return [p for m, n in itertools.pairwise(widths) for p in (make.weight(m, n), make.normal(n, scale=0.1))]


def mlp(params, x, activation):
    for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = activation(x @ weight + bias)
    return x @ params[-2] + params[-1]


def training_operations(layers):
    """From each layer's multiply-adds in the forward pass. The first layer's input needs no gradient."""
    return 2 * (WITH_GRADIENT * sum(layers) - layers[0])


def mlp_operations(batch, *widths):
    return training_operations([batch * m * n for m, n in itertools.pairwise(widths)])


def attention_operations(batch, length, width):
    """Two matmuls, of which the causal mask leaves half."""
    return WITH_GRADIENT * 2 * batch * length * length * width


def filters(make, outputs, inputs, side):
    return make.normal(outputs, inputs, side, side, scale=(inputs * side * side) ** -0.5)


def gain_and_shift(make, channels):
    return [make.uniform(0.9, 1.1, channels), make.normal(channels, scale=0.1)]
