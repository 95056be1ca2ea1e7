"""The workloads. Each takes a framework's vocabulary, an input maker and its sizes.

It returns a function, the arguments, and the floating-point operations of a call. A model counts only its matmuls, and
elsewhere a special function counts as one. Every function returns a list of tensors. Inputs are float32 or int64.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

SIZES = ("tiny", "standard", "large")  # for tests, for a CPU, and to fill an H100
WITH_GRADIENT = 3  # each matmul has two more of its size in the backward pass


@dataclass(frozen=True)
class Workload:
    group: str
    build: Callable
    sizes: dict[str, tuple]

    def __call__(self, xp, make, size):
        return self.build(xp, make, **{name: values[SIZES.index(size)] for name, values in self.sizes.items()})


WORKLOADS: dict[str, Workload] = {}
CEILINGS: dict[str, Workload] = {}  # these measure the machine


def workload(group, **sizes):
    """Each keyword has a value for each of `SIZES`."""

    def register(build):
        (CEILINGS if group == "ceiling" else WORKLOADS)[build.__name__] = Workload(group, build, sizes)
        return build

    return register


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


@workload("ceiling", count=(64, 2**22, 2**27))
def copy(xp, make, count):
    return lambda x: [-x], [make.normal(count)], 0  # a compiler would skip a true copy


@workload("ceiling", side=(8, 1024, 8192))
def matmul(xp, make, side):
    return lambda a, b: [a @ b], [make.normal(side, side), make.normal(side, side)], 2 * side**3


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
    params = [p for m, n in pairs for p in (make.normal(n, m, 3, 3, scale=(9 * m) ** -0.5), make.normal(n))]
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
            params += [make.uniform(0.9, 1.1, width), make.normal(width, scale=0.1)]
            params += [make.weight(*first), make.weight(*second)]
    dense = WITH_GRADIENT * 2 * batch * length * width * (12 * width * layers + vocabulary)
    operations = dense + layers * attention_operations(batch, length, width)
    return sgd_step(xp, loss), [params, *(make.integers(vocabulary, batch, length) for _ in range(2))], operations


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


def recurrence_with_gradient(xp, make, steps, batch, width):
    def loss(params, inputs, start):
        def step(hidden, x):
            hidden = xp.tanh(hidden @ params[0] + x + params[1])
            return hidden, (hidden * hidden).sum()

        return xp.scan(step, start, inputs)[1].mean()

    params = [make.normal(width, width, scale=0.5 * width**-0.5), make.normal(width, scale=0.1)]
    arguments = [params, make.normal(steps, batch, width), make.normal(batch, width)]
    return with_gradients(xp, loss), arguments, training_operations([batch * width * width] * steps)


@workload("scan", steps=(3, 10, 10))
def scan_10(xp, make, steps):
    return recurrence_with_gradient(xp, make, steps, 1, 16)


@workload("scan", steps=(3, 10_000, 10_000))
def scan_10000(xp, make, steps):
    return recurrence_with_gradient(xp, make, steps, 1, 16)


@workload("scan", steps=(3, 10_000, 10_000), batch=(2, 16, 16))
def scan_10000_wide(xp, make, steps, batch):
    return recurrence_with_gradient(xp, make, steps, batch, 64)
