"""Runs one random program at several sizes: under `dynamic=True`, or without `jit`, where graphs are generalised."""

import contextlib
import math
import random
import warnings
from collections import OrderedDict
from typing import NamedTuple
from unittest import mock

from helpers import numpy_backend
from hypothesis import strategies as st

import nabla_lite as nb
from nabla_lite._tracing import generalization, lazy

from . import programs as static
from . import steps
from .modes import MODES
from .rounding import assert_within_rounding

MOST_ELEMENTS = 30_000  # of an input
STRETCHES = [-8, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 13, 14, 15, 23, 24, 30, 31, 55, 61, 62, 100, 290]


class Builder(steps.Builder):
    """Its choices follow from ranks and dtypes, so a trace stays symbolic. Any look at a size would still be right."""

    most_steps = 150

    def run(self, steps):
        for name, seed in steps:
            self.random.seed(seed)
            x = self.pool[-1] if self.chance(0.6) else self.choose(self.pool)
            made = getattr(self, name)(x if x.size else self.like((3,)))
            if made.ndim <= 5 and made.size <= 10 * MOST_ELEMENTS:
                self.pool.append(made)
        return self.pool

    def length(self, others=1):
        own = [length for length in self.pool[0].shape if length]
        length = self.choose([1, 2, 5, 17, 40, *own, *own])
        return length if length * others <= 10 * MOST_ELEMENTS else 1

    def like(self, shape, dtype=None):
        source, size = self.choose([x for x in self.pool if x.size] or [nb.arange(5.0)]), math.prod(shape)
        if self.chance(0.6) and (other := self.choose(self.pool[-2:])).shape == shape:
            found = other
        else:
            small = [length if self.chance(0.75) else 1 for length in shape] if size else shape
            found = nb.broadcast_to(source.reshape(-1)[nb.arange(math.prod(small)) % source.size].reshape(small), shape)
        return found if dtype is None else steps.converted(found, dtype)

    def key(self, shape):
        def part(n):
            s = self.choose([0, 1, n // 2])
            cuts = [slice(s, None), slice(n - s), slice(s, None, 2), slice(None, None, -1), slice(n - s, None, -3)]
            return self.choose([slice(None), slice(None), *cuts, s if n > 1 else slice(None)])

        return tuple(map(part, shape))

    def indices(self, length, shape):
        return self.whole(self.like(shape)).astype("int64") % (2 * length) - length

    def reshape(self, x):
        shapes = [(-1,), (*x.shape[:1], -1), (-1, 1, *x.shape[-1:]), x.shape[::-1], (*x.shape[-1:], -1)]
        return x.reshape(self.choose(shapes))

    def signs(self, x):
        """Sizes as numbers, too."""
        number = self.choose([x.size, x.size // 3 - 1, x.size / 7, x.size**-0.5 if x.size else 1])
        return self.floating(x) * number if self.chance(0.7) else super().signs(x)


class Case(NamedTuple):
    program: static.Program
    stretches: list[list[int]]  # for each call: what is added to the lengths, which take these in turn by their size
    is_jitted: bool

    def inputs(self, stretches):
        lengths = sorted({length for each in self.program.inputs for length in each.shape if length > 1})
        new = {n: max(0, n + stretch) for n, stretch in zip(lengths, stretches * 4, strict=False)}
        shapes = (static.fitted([new.get(n, n) for n in each.shape], MOST_ELEMENTS) for each in self.program.inputs)
        return [each._replace(shape=shape) for each, shape in zip(self.program.inputs, shapes, strict=True)]


def cases(modes=tuple(MODES)):
    def case(program, seed):
        choose = random.Random(f"{seed} {program}").choice  # Hypothesis would favour calls that are all alike
        inputs = [x._replace(shape=tuple(choose([n, 3, 9, 50]) for n in x.shape or (4,))) for x in program.inputs]
        stretches = [[choose(STRETCHES) for _ in range(3)] for _ in range(5)]
        return Case(program._replace(inputs=inputs), stretches, choose([True, True, True, False]))

    return st.builds(case, static.programs(modes), st.integers(0, 2**32))


def results(function, inputs):
    nb.manual_seed(0)
    tensors = [each.tensor() for each in inputs]
    return [x.numpy(force=True) for x in (*function(tensors), *tensors)]


def check(case):
    """Returns how many calls needed no trace, or without `jit` compiled nothing, though their shapes were new."""
    patches = [
        mock.patch.object(static, "Builder", Builder),
        mock.patch.object(lazy, "_programs", OrderedDict()),
        mock.patch.multiple(generalization, _families=OrderedDict(), STATIC_SHAPES=1),
    ]
    with contextlib.ExitStack() as stack:
        for context in (*MODES[case.program.mode](), *patches, warnings.catch_warnings()):
            stack.enter_context(context)
        warnings.filterwarnings("ignore", "a value that was made only from Python numbers")
        plain = case.program.function()
        function, reused, seen = nb.jit(plain, dynamic=True) if case.is_jitted else plain, 0, set()
        for inputs in map(case.inputs, case.stretches):

            def reference(inputs=inputs):
                with numpy_backend():
                    return results(nb.jit(plain) if case.is_jitted else plain, inputs)

            before = nb.stats()
            found = results(function, inputs)
            is_new = (shapes := tuple(each.shape for each in inputs)) not in seen
            reused += is_new and nb.stats().traces == before.traces and nb.stats().compiled == before.compiled
            seen.add(shapes)
            obstacle = case.is_jitted and function._variants.retraces.obstacle
            assert not obstacle, obstacle
            assert_within_rounding(found, reference)
    return reused
