"""Gathers, scatters, sorts and selections."""

from .registry import workload
from .training import (
    WITH_GRADIENT,
    dense_layers,
    mlp_operations,
    sgd_step,
    with_gradients,
)


@workload("irregular", nodes=(6, 10_000, 200_000), width=(4, 64, 64))
def message_passing_grad(xp, make, nodes, width):
    def loss(params, x, senders, receivers):
        for weight, bias in zip(params[::2], params[1::2], strict=True):
            x = xp.tanh(0.1 * xp.segment_sum((x @ weight)[senders], receivers, nodes) + bias)
        return xp.mean(x * x)

    edges = [make.integers(nodes, 10 * nodes) for _ in range(2)]
    arguments = [dense_layers(make, width, width, width), make.normal(nodes, width), *edges]
    return with_gradients(xp, loss), arguments, mlp_operations(nodes, width, width, width)


@workload("irregular", queries=(2, 64, 512), items=(30, 50_000, 200_000))
def nearest_neighbours(xp, make, queries, items):
    arguments = [make.normal(queries, 64), make.normal(items, 64)]
    return lambda a, b: [xp.largest(a @ b.T, 10)], arguments, 2 * 64 * queries * items


@workload("irregular", slices=(2, 32, 512), points=(12, 8192, 8192))
def sliced_wasserstein(xp, make, slices, points):
    def distance(directions, a, b):
        return [xp.mean((xp.sort(directions @ a.T) - xp.sort(directions @ b.T)) ** 2, axis=1)]

    arguments = [make.normal(slices, 16), make.normal(points, 16), make.uniform(-1, 1, points, 16)]
    return distance, arguments, 4 * 16 * slices * points


@workload("irregular", words=(30, 100_000, 1_000_000), batch=(2, 512, 8192))
def embedding_step(xp, make, words, batch):
    step = sgd_step(
        xp, lambda params, ids, labels: xp.cross_entropy(xp.mean(params[0][ids], axis=1) @ params[1], labels)
    )
    arguments = [
        [make.normal(words, 64), make.weight(64, 20)],
        make.integers(words, batch, 40),
        make.integers(20, batch),
    ]
    return step, arguments, WITH_GRADIENT * 2 * batch * 64 * 20
