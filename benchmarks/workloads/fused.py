"""Maps and reductions, where the work is to touch memory once."""

import math

from .registry import workload
from .training import (
    with_gradients,
)


@workload("fused", rows=(3, 4096, 65536))
def bias_gelu(xp, make, rows):
    arguments = [make.normal(rows, 1024), make.normal(1024)]
    return lambda x, b: [xp.gelu(x + b, approximate="tanh")], arguments, 10 * rows * 1024


@workload("fused", rows=(3, 4096, 65536))
def softmax(xp, make, rows):
    return lambda x: [xp.softmax(x, -1)], [make.normal(rows, 1024)], 5 * rows * 1024


@workload("fused", rows=(3, 4096, 65536))
def layer_norm_grad(xp, make, rows):
    def loss(params, target):
        x, weight, bias = params
        return xp.mean((xp.layer_norm(x, (768,), weight, bias) - target) ** 2)

    params = [make.normal(rows, 768), make.normal(768), make.normal(768)]
    return with_gradients(xp, loss), [params, make.normal(rows, 768)], 22 * rows * 768


@workload("fused", rows=(3, 256, 2048), classes=(50, 32000, 32000))
def cross_entropy_grad(xp, make, rows, classes):
    run = with_gradients(xp, lambda params, labels: xp.cross_entropy(params[0], labels))
    return run, [[make.normal(rows, classes)], make.integers(classes, rows)], 5 * rows * classes


@workload("fused", layers=(1, 8, 8), width=(8, 512, 2048))
def adam_update(xp, make, layers, width):
    def update(params, grads, first, second):
        outputs = []
        for p, g, m, v in zip(params, grads, first, second, strict=True):
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            outputs += [p - 0.01 * m / (xp.sqrt(v) + 1e-8), m, v]
        return outputs

    shapes = [(width, width), (width,)] * layers
    signed = [[make.normal(*shape) for shape in shapes] for _ in range(3)]
    return update, [*signed, [make.uniform(0.1, 1, *shape) for shape in shapes]], 12 * sum(map(math.prod, shapes))


@workload("fused", side=(12, 1024, 8192), steps=(2, 8, 8))
def heat_stencil(xp, make, side, steps):
    def diffuse(u):
        for _ in range(steps):
            u = 0.6 * u[1:-1, 1:-1] + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return [u]

    return diffuse, [make.normal(side, side)], sum(6 * (side - 2 * step) ** 2 for step in range(1, steps + 1))


@workload("fused", bodies=(9, 2048, 8192))
def nbody_forces(xp, make, bodies):
    def energy(params, mass):
        offsets = params[0][:, None, :] - params[0][None, :, :]
        return xp.sum(mass[:, None] * mass[None, :] / xp.sqrt(xp.sum(offsets * offsets, axis=-1) + 0.01))

    return with_gradients(xp, energy), [[make.normal(bodies, 3)], make.uniform(0.5, 1.5, bodies)], 21 * bodies**2


@workload("fused", n=(50, 1_000_000, 32_000_000))
def option_greeks(xp, make, n):
    def book(params, strike):
        spot, volatility, years = params
        spread = volatility * xp.sqrt(years)
        d1 = (xp.log(spot / strike) + (0.03 + 0.5 * volatility * volatility) * years) / spread
        above, exercised = (0.5 + 0.5 * xp.erf(d * math.sqrt(0.5)) for d in (d1, d1 - spread))
        return xp.sum(spot * above - strike * xp.exp(-0.03 * years) * exercised)

    params = [make.uniform(50, 150, n), make.uniform(0.1, 0.5, n), make.uniform(0.2, 2, n)]
    return with_gradients(xp, book), [params, make.uniform(80, 120, n)], 70 * n
