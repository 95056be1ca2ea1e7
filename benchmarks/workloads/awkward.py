"""More fused programs and models, from other fields and at sizes that no vector or tile divides."""

from .registry import workload
from .training import (
    WITH_GRADIENT,
    dense_layers,
    gain_and_shift,
    mlp,
    sgd_step,
    training_operations,
    with_gradients,
)


@workload("awkward", rows=(3, 3001, 50_001), width=(7, 777, 777))
def gated_norm_grad(xp, make, rows, width):
    def loss(params, target):
        x, gate, gain = params
        y = x / xp.sqrt(xp.mean(x * x, axis=-1)[:, None] + 1e-6) * gain * xp.silu(gate)
        return xp.mean((y - target) ** 2)

    x, gate, target = (make.normal(rows, width) for _ in range(3))
    return with_gradients(xp, loss), [[x, gate, make.normal(width)], target], 30 * rows * width


@workload("awkward", points=(9, 20_011, 500_009), components=(3, 37, 37))
def mixture_grad(xp, make, points, components):
    def loss(params, x):
        means, log_scales, log_weights = params
        z = (x[:, None, :] - means) * xp.exp(-log_scales)
        return -xp.mean(xp.logsumexp(log_weights - xp.sum(0.5 * z * z + log_scales, axis=-1), axis=-1))

    params = [make.normal(components, 7), make.normal(components, 7, scale=0.2), make.normal(components)]
    return with_gradients(xp, loss), [params, make.normal(points, 7)], 12 * 7 * points * components


@workload("awkward", height=(5, 719, 4319), width=(6, 1279, 7679))
def total_variation_grad(xp, make, height, width):
    def loss(params, noisy):
        (image,) = params
        down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
        return xp.sum((image - noisy) ** 2) + xp.sum(xp.sqrt(xp.sum(down * down + across * across, axis=-1) + 0.01))

    image, noisy = (make.normal(height, width, 3) for _ in range(2))
    return with_gradients(xp, loss), [[image], noisy], 3 * 20 * height * width


@workload("awkward", n=(5, 701, 4001), steps=(2, 10, 10))
def sinkhorn(xp, make, n, steps):
    def potentials(cost, f):
        for _ in range(steps):
            g = -0.1 * xp.logsumexp((f[:, None] - cost) / 0.1, axis=0)
            f = -0.1 * xp.logsumexp((g - cost) / 0.1, axis=1)
        return [f, g]

    return potentials, [make.uniform(0, 1, n, n + 202), make.normal(n)], 12 * steps * n * (n + 202)


@workload("awkward", batch=(3, 100, 5000), hidden=(5, 401, 2001))
def autoencoder_step(xp, make, batch, hidden):
    def loss(params, x, noise):
        code = mlp(params[:4], x, xp.silu)
        mean, log_variance = code[:, :21], code[:, 21:]
        logits = mlp(params[4:], mean + noise * xp.exp(0.5 * log_variance), xp.silu)
        divergence = 0.5 * xp.sum(mean * mean + xp.exp(log_variance) - log_variance)
        return (xp.sum(xp.log1p(xp.exp(logits)) - x * logits) + divergence) / batch

    params = dense_layers(make, 783, hidden, 42) + dense_layers(make, 21, hidden, 783)
    operations = batch * hidden * training_operations([783, 42, 21, 783])
    return sgd_step(xp, loss), [params, make.uniform(0, 1, batch, 783), make.normal(batch, 21)], operations


@workload("awkward", batch=(1, 7, 127), patches=(5, 197, 197), width=(6, 198, 198))
def mixer_step(xp, make, batch, patches, width):
    def loss(params, x, labels):
        across = xp.permute_dims(xp.layer_norm(x, (width,), *params[:2]), (0, 2, 1))
        x = x + xp.permute_dims(mlp(params[2:6], across, xp.gelu), (0, 2, 1))
        x = x + mlp(params[8:12], xp.layer_norm(x, (width,), *params[6:8]), xp.gelu)
        return xp.cross_entropy(xp.mean(x, axis=1) @ params[12], labels)

    params = [p for n in (patches, width) for p in gain_and_shift(make, width) + dense_layers(make, n, 3 * n, n)]
    arguments = [[*params, make.weight(width, 37)], make.normal(batch, patches, width), make.integers(37, batch)]
    return sgd_step(xp, loss), arguments, WITH_GRADIENT * 12 * batch * patches * width * (patches + width)


@workload("awkward", batch=(3, 1021, 8191), width=(5, 129, 513))
def contrastive_step(xp, make, batch, width):
    def loss(params, left, right, labels):
        a, b = mlp(params[:4], left, xp.gelu), mlp(params[4:], right, xp.gelu)
        a, b = (x / xp.sqrt(xp.sum(x * x, axis=1))[:, None] for x in (a, b))
        scores = 10 * a @ b.T
        return xp.cross_entropy(scores, labels) + xp.cross_entropy(scores.T, labels)

    params = dense_layers(make, 67, 2 * width, width) + dense_layers(make, 93, 2 * width, width)
    arguments = [params, make.normal(batch, 67), make.normal(batch, 93), make.integers(batch, batch)]
    return sgd_step(xp, loss), arguments, batch * width * training_operations([2 * (67 + 93), 4 * width, batch])
