"""Seeded random programs, compiled and evaluated in NumPy. `python tests/random_programs.py 0 5000` runs more."""

import contextlib
import math
import sys
from unittest import mock

import numpy as np
from checked_mode import checked_memory
from helpers import numpy_backend

import nabla_lite as nb
from nabla_lite.compiler.cpu import matmul_plan
from nabla_lite.compiler.passes import bulges, deep_matmul, layouts, lower, memory, recompute, short_axes, thin_matmul

LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 100, 130, 300, 600, 1030]
MOST_ELEMENTS = 400_000


class Builder:
    """Builds the same program each time for the same seed, over whatever tensors it is given."""

    def __init__(self, seed, inputs, depth=0):
        self.rng, self.pool, self.depth = np.random.default_rng([seed, 1]), list(inputs), depth

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def operand(self):
        return self.pool[-1] if self.rng.random() < 0.5 else self.choose(self.pool)

    def like(self, shape):
        """An earlier value of this shape, made by cutting, reshaping and broadcasting if there is none."""
        same = [x for x in self.pool if x.shape == shape]
        if same and self.rng.random() < 0.8:
            return self.choose(same)
        source = self.choose(self.pool)
        small = [length if self.rng.random() < 0.7 else 1 for length in shape]
        while math.prod(small) > source.size:
            small[int(np.argmax(small))] = 1
        return nb.broadcast_to(source.reshape(-1)[: math.prod(small)].reshape(small), shape)

    def key(self, shape):
        starts = [int(self.rng.integers(max(1, length // 2))) for length in shape]
        options = [
            [slice(None), slice(None), slice(s, None), slice(None, n - s), slice(s, None, 2), slice(None, None, -1), s]
            for s, n in zip(starts, shape, strict=True)
        ]
        return tuple(map(self.choose, options))

    def unary(self, x):
        return self.choose([nb.tanh, nb.sin, nb.erf, nb.negative, lambda x: nb.exp(nb.cos(x)), lambda x: x * 0.5 + 1])(
            x
        )

    def binary(self, x):
        y = self.like(x.shape)
        return self.choose([nb.add, nb.subtract, lambda x, y: x * nb.tanh(y), lambda x, y: x / (y * y + 1)])(x, y)

    def reduce(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.5)
        return self.choose([nb.mean, nb.mean, nb.max, nb.min])(x, axes, keepdims=self.choose([True, False]))

    def normalise(self, x):
        axis = self.choose([-1, -1, 0, x.ndim // 2]) if x.ndim else None
        return x - self.choose([nb.mean, nb.max])(x, axis, keepdims=True)

    def reshape(self, x):
        first = self.choose([n for n in range(1, min(x.size, 1100) + 1) if x.size % n == 0])
        return x.reshape(self.choose([(first, -1), (-1, first), (-1,), (*x.shape[:1], -1), (-1, 1, *x.shape[-1:])]))

    def permute(self, x):
        return x.permute(self.rng.permutation(x.ndim).tolist())

    def slice(self, x):
        return x[self.key(x.shape)]

    def assign(self, x):
        x, key = x.clone(), self.key(x.shape)
        x[key] = self.like(x[key].shape)
        return x

    def join(self, x):
        parts = [x, *(self.like(x.shape) for _ in range(self.choose([1, 1, 2, 5])))]
        return nb.concat(parts, self.choose(range(x.ndim))) if x.ndim else nb.stack(parts)

    def gather(self, x):
        x = x if x.ndim else x[None]
        axis = self.choose(range(x.ndim))
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], self.choose(LENGTHS))
        key = (*[slice(None)] * axis, nb.tensor(indices) + 0)
        if self.rng.random() < 0.7:
            return x[key]
        x = x.clone()
        x[key] = self.like(x[key].shape)
        return x

    def matmul(self, x):
        x = x if x.ndim else x[None]
        shape = (*self.choose([(), x.shape[:-2]]), x.shape[-1], self.choose(LENGTHS))
        if math.prod(shape) > MOST_ELEMENTS:
            return x
        y = self.like(shape) if self.rng.random() < 0.5 else self.like((*shape[:-2], *shape[:-3:-1])).mT
        return (x @ y if self.rng.random() < 0.7 or x.ndim < 2 else y.mT @ x.mT) / x.shape[-1]

    def attend(self, x):
        if x.ndim < 2 or x.size * 100 > MOST_ELEMENTS * x.shape[-1] or x.shape[-1] > 130:
            return x
        *batch, queries, width = x.shape
        keys = self.choose([5, 33, 64, 100])
        scores = x @ self.like((*batch, keys, width)).mT / width
        reach = nb.arange(queries)[:, None] * self.choose([0, 1, 2]) + self.choose([0, 7, 40])
        shown = nb.arange(keys) <= reach
        scores = self.choose([scores, nb.where(shown, scores, -math.inf), scores + nb.where(shown, 0, -math.inf)])
        weights = self.choose([nb.softmax, nb.sigmoid, lambda s: nb.exp(nb.minimum(s, 1))])(scores)
        return weights @ self.like((*batch, keys, self.choose([2, 9, 17]))) / 4

    def recur(self, x):
        if x.ndim < 2 or x.shape[-1] > 130:
            return x
        weights = self.like((x.shape[-1],) * 2) / x.shape[-1]
        for _ in range(5):
            x = nb.tanh(x @ weights) + x / 2
        return x

    def running(self, x):
        x = x if x.ndim else x[None]
        axis = self.choose(range(x.ndim))
        return nb.cumsum(x, axis) / x.shape[axis]

    def region(self, x):
        """Another random program, as the body of something."""
        if self.depth > 1 or not x.ndim or len(x) > 20:
            return x
        seed, other = self.rng.integers(2**31), self.operand()

        def body(y, offset=0):
            inner = Builder(seed + offset, [other, y], self.depth + 1)
            inner.build()
            return nb.tanh(inner.like(y.shape) + inner.pool[-1].mean())

        return self.choose(
            [
                lambda: nb.vmap(body)(x),
                lambda: nb.checkpoint(body)(x),
                lambda: nb.cond(nb.tensor(seed % 2), body, lambda y: body(y, 1), x),
                lambda: nb.scan(lambda carry, y: (body(carry + y), carry * y), x[0], x, reverse=seed % 2)[1],
            ]
        )()

    def build(self):
        steps = [self.unary, self.binary, self.binary, self.reduce, self.normalise, self.reshape, self.permute]
        steps += [self.slice, self.assign, self.join, self.gather, self.matmul, self.matmul, self.running, self.region]
        steps += [self.attend, self.recur]
        for _ in range(self.rng.integers(2, 5 if self.depth else 14)):
            made = self.choose(steps)(self.operand())
            if made.size <= MOST_ELEMENTS:
                self.pool.append(made)
        return [self.pool[-1], *(self.choose(self.pool) for _ in range(self.rng.integers(3)))]


@contextlib.contextmanager
def at_any_size():
    """Some passes act only on large tensors. This has them act on ours."""
    thresholds = {
        bulges: {"_SMALLEST": 1, "_WIDE": 1, "_WIDE_IN_A_BATCH": 1},
        deep_matmul: {"_SHORTEST_PIECE": 16},
        layouts: {"_LARGE": 8, "_SHORTEST": 2},
        lower: {"_BEYOND_THE_CACHE": 0},
        matmul_plan: {"_PANELS_BYTES": 2**11},
        memory: {"_WORTH_LODGING": 1, "_LONG_LIFE": 0},
        recompute: {"_LARGE": 1, "MUCH_LATER": 1},
        short_axes: {"_LARGE": 8},
        thin_matmul: {"_LONG": 8},
    }
    with contextlib.ExitStack() as stack:
        for module, values in thresholds.items():
            stack.enter_context(mock.patch.multiple(module, **values))
        yield


def check(seed):
    with at_any_size() if seed % 7 < 3 else contextlib.nullcontext(), checked_memory(apart=seed % 11 < 5):
        _check(seed)


def _check(seed):
    rng = np.random.default_rng(seed)
    shapes = [rng.choice(LENGTHS, rng.choice([1, 2, 2, 2, 3, 3, 4])) for _ in range(3)]
    for shape in shapes:
        while shape.prod() > MOST_ELEMENTS // 2:
            shape[rng.integers(len(shape))] = rng.integers(1, 9)
    # Whether two values tie for a maximum can turn on one rounding, so gradients are compared in float64.
    differentiate = seed % 2
    dtype = np.float64 if differentiate or seed % 3 == 0 else np.float32
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]

    def program(inputs):
        if not differentiate:
            return Builder(seed, inputs).build()
        return nb.grad(lambda inputs: sum(nb.sin(y).sum() for y in Builder(seed, inputs).build()))(inputs)

    def results():
        outputs = (nb.jit(program) if seed % 5 < 3 else program)(list(map(nb.tensor, arrays)))
        return [output.numpy() for output in outputs]

    with numpy_backend():
        expected = results()
    for got, wanted in zip(results(), expected, strict=True):
        tolerance = 1e-9 if dtype == np.float64 else 1e-4
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * max(1, np.abs(wanted).max()), strict=True)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
