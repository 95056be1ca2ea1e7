"""Training steps, which are mostly matmuls."""

import itertools

from .registry import workload
from .training import (
    WITH_GRADIENT,
    attention_operations,
    dense_layers,
    filters,
    gain_and_shift,
    mlp,
    mlp_operations,
    sgd_step,
    training_operations,
    with_gradients,
)


@workload("model", batch=(4, 256, 8192), hidden=(16, 512, 4096))
def mlp_step(xp, make, batch, hidden):
    step = sgd_step(xp, lambda params, x, labels: xp.cross_entropy(mlp(params, x, xp.gelu), labels))
    widths = (784, hidden, hidden, 10)
    arguments = [dense_layers(make, *widths), make.normal(batch, 784), make.integers(10, batch)]
    return step, arguments, mlp_operations(batch, *widths)


@workload("model", batch=(2, 32, 512), side=(4, 32, 32), channels=((3, 4), (3, 32, 64, 64), (3, 64, 128, 256)))
def cnn_step(xp, make, batch, side, channels):
    def loss(params, x, labels):
        for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
            x = xp.max_pool2d(xp.relu(xp.conv2d(x, weight, bias, padding=1)), 2)
        return xp.cross_entropy(xp.reshape(x, (x.shape[0], -1)) @ params[-2] + params[-1], labels)

    pairs = list(itertools.pairwise(channels))
    features = channels[-1] * (side >> len(pairs)) ** 2
    params = [p for m, n in pairs for p in (filters(make, n, m, 3), make.normal(n))]
    arguments = [params + dense_layers(make, features, 10), make.normal(batch, 3, side, side), make.integers(10, batch)]
    layers = [9 * m * n * (side >> depth) ** 2 for depth, (m, n) in enumerate(pairs)]
    return sgd_step(xp, loss), arguments, batch * training_operations([*layers, features * 10])


@workload("model", batch=(1, 2, 16), length=(4, 512, 1024))
def attention_grad(xp, make, batch, length):
    run = with_gradients(xp, lambda params, target: xp.mean((xp.attention(*params) - target) ** 2))
    *params, target = (make.normal(batch, 8, length, 64) for _ in range(4))
    return run, [params, target], attention_operations(batch, length, 8 * 64)


@workload(
    "model",
    batch=(2, 8, 16),
    length=(4, 128, 512),
    width=(16, 256, 768),
    heads=(2, 4, 12),
    layers=(1, 4, 4),
    vocabulary=(20, 1024, 8192),
)
def gpt_step(xp, make, batch, length, width, heads, layers, vocabulary):
    def block(x, gain1, shift1, qkv, merge, gain2, shift2, up, down):
        parts = xp.reshape(xp.layer_norm(x, (width,), gain1, shift1) @ qkv, (*x.shape[:2], 3, heads, -1))
        parts = xp.permute_dims(parts, (2, 0, 3, 1, 4))
        mixed = xp.permute_dims(xp.attention(parts[0], parts[1], parts[2]), (0, 2, 1, 3))
        x = x + xp.reshape(mixed, x.shape) @ merge
        return x + xp.gelu(xp.layer_norm(x, (width,), gain2, shift2) @ up, approximate="tanh") @ down

    def loss(params, tokens, targets):
        x = params[0][tokens] + params[1]
        for layer in range(layers):
            x = block(x, *params[2 + 8 * layer : 10 + 8 * layer])
        return xp.cross_entropy(xp.reshape(x @ params[0].T, (-1, vocabulary)), xp.reshape(targets, (-1,)))

    params = [make.normal(vocabulary, width, scale=0.05), make.normal(length, width, scale=0.05)]
    for _ in range(layers):
        for first, second in (((width, 3 * width), (width, width)), ((width, 4 * width), (4 * width, width))):
            params += gain_and_shift(make, width)
            params += [make.weight(*first), make.weight(*second)]
    dense = WITH_GRADIENT * 2 * batch * length * width * (12 * width * layers + vocabulary)
    operations = dense + layers * attention_operations(batch, length, width)
    return sgd_step(xp, loss), [params, *(make.integers(vocabulary, batch, length) for _ in range(2))], operations
