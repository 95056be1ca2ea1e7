"""Draws a program, runs it compiled and in the NumPy evaluator, and compares the results."""

import contextlib
import math
import warnings
from collections import OrderedDict
from typing import NamedTuple
from unittest import mock

import numpy as np
from helpers import numpy_backend
from hypothesis import strategies as st

import nabla_lite as nb
from nabla_lite._tracing import generalization, lazy
from nabla_lite.compiler.ir.dtypes import float_info, kind_of

from .modes import MODES
from .rounding import assert_within_rounding
from .steps import DTYPES, FLOATS, LENGTHS, STEPS, Builder
from .transforms import OUTERMOST, REVERSE_MODE, TRANSFORMS

SMALL, LARGE = 3000, 200_000  # elements; a large tensor takes several tiles and threads


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    values: str
    seed: int
    start: int = 0  # a matrix may be cut from a larger one, which has this many rows before it
    spare: int = 0  # and this many after

    def tensor(self):
        if not (self.start or self.spare):
            return nb.tensor(self.array())
        return nb.tensor(np.pad(self.array(), [(self.start, self.spare), (0, 0)], constant_values=7))

    def cut_from(self, whole):
        return whole[self.start : self.start + self.shape[0]] if self.start or self.spare else whole

    def array(self):
        rng, dtype = np.random.default_rng(self.seed), np.dtype(self.dtype)
        if kind_of(dtype) == "f" and self.values != "whole":
            array = np.asarray(rng.standard_normal(self.shape), dtype)
        else:
            array = np.asarray(rng.integers(-4, 5, self.shape) if dtype.kind != "b" else rng.random(self.shape) < 0.5)
        array = array.astype(dtype)
        if self.values == "edges" and dtype.kind != "b":
            limits = float_info(dtype) if kind_of(dtype) == "f" else np.iinfo(dtype)
            edges = [0, limits.min, limits.max]
            edges += [np.nan, np.inf, -np.inf, -0.0, 1, limits.smallest_subnormal] if kind_of(dtype) == "f" else []
            is_edge = rng.random(self.shape) < rng.choice([0.5, 0.1, 3 / max(1, array.size)])
            array = np.where(is_edge, rng.choice(np.array(edges, dtype), self.shape), array)
        return array


class Program(NamedTuple):
    inputs: list[Input]
    steps: list[tuple[str, int]]
    outputs: tuple[int, ...] = ()  # besides the last value, counted back from it
    transforms: tuple[str, ...] = ()  # innermost first
    updates: int = 0  # this many jitted calls each give the inputs new values
    mode: str = "plain"

    def function(self):
        most_elements = max(SMALL, *(2 * math.prod(each.shape) for each in self.inputs))

        def function(inputs):
            is_reversed = not REVERSE_MODE.isdisjoint(self.transforms)
            inputs = [each.cut_from(whole) for each, whole in zip(self.inputs, inputs, strict=True)]
            pool = Builder(inputs, most_elements, is_reversed=is_reversed).run(self.steps)
            return [pool[-1 - back % len(pool)] for back in (0, *self.outputs)]

        for name in self.transforms:
            function = (TRANSFORMS | OUTERMOST)[name](function)
        return updating(function, self.steps[0][1]) if self.updates else function

    def results(self, earlier=None):
        """For each call, its outputs and then the inputs as it left them.

        Repeated updates can be chaotic. So given `earlier` results, each call starts from where that run's did.
        """
        nb.manual_seed(0)
        function, inputs, found = self.function(), [each.tensor() for each in self.inputs], []
        for _ in range(self.updates or 1):
            if earlier and found:
                inputs = list(map(nb.tensor, earlier[len(found) - len(inputs) : len(found)]))
            outputs = [*function(inputs), *inputs]
            if len(self.steps) % 2:  # else one by one
                nb.realize(*outputs)
            found += [output.numpy(force=True) for output in outputs]
        return found

    def evaluated(self, earlier=None):
        with numpy_backend():
            return self.results(earlier)


def updating(function, seed):
    @nb.jit
    def step(inputs):
        outputs = [x.detach() for x in function(inputs)]
        builder = Builder([*outputs, *(x.clone() for x in inputs)], SMALL, is_reversed=False)
        builder.random.seed(seed)
        for x in inputs:
            key = builder.choose([..., ..., builder.key(x.shape), builder.picks(x)[1] if x.size and x.ndim else ...])
            x[key] = builder.like(x[key].shape, x.dtype)
        return outputs[1:]

    return step


def fitted(lengths, most_elements):
    while math.prod(lengths) > most_elements:
        lengths[lengths.index(max(lengths))] //= 7
    return tuple(lengths)


@st.composite
def programs(draw, modes):
    seeds, most_elements = st.integers(0, 2**32), draw(st.sampled_from([SMALL // 2] * 9 + [LARGE // 2]))
    lengths = st.sampled_from([*LENGTHS * 3, 0])
    ranks = st.sampled_from([1, 2, 2, 2, 2, 3, 3, 4, 0])
    shapes = ranks.flatmap(lambda rank: st.lists(lengths, min_size=rank, max_size=rank))
    inputs = st.builds(
        Input,
        shapes.map(lambda shape: fitted(shape, most_elements)),
        st.sampled_from(FLOATS[:2] * 7 + DTYPES),
        st.sampled_from(["normal", "whole", "edges"]),
        seeds,
        start=st.just(0),
        spare=st.just(0),
    )
    length, depth = draw(st.integers(0, 8)), draw(st.sampled_from([0, 0, 1, 1, 1, 1, 2, 2, 3]))
    transforms = [draw(st.sampled_from(["jit", "vjp", "vjp", *TRANSFORMS])) for _ in range(depth)]
    transforms[-1:] = draw(st.sampled_from([transforms[-1:]] * 6 + [["backward"]]))
    salt = draw(seeds)  # Hypothesis favours a few numbers, which would always make the same choices
    steps = st.tuples(st.sampled_from(STEPS), seeds.map(salt.__add__))
    return Program(
        draw(st.lists(inputs, min_size=1, max_size=3)),
        draw(st.lists(steps, min_size=1 + length // (1 + depth), max_size=12 - 2 * depth)),
        tuple(draw(st.lists(st.integers(0, 9), max_size=2))),
        tuple(transforms),
        draw(st.sampled_from([0] * 8 + [1, 5])),
        draw(st.sampled_from(modes)),
    )


# A program made in one mode must not run in another: its streaming stores would meet unaligned buffers.
FAMILIES = {mode: OrderedDict() for mode in MODES}


def check(program):
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(generalization, "_families", FAMILIES[program.mode]))
        for context in (*MODES[program.mode](), mock.patch.object(lazy, "_programs", OrderedDict())):
            stack.enter_context(context)
        check_in_its_mode(program)


def check_in_its_mode(program):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a value that was made only from Python numbers")
        results = program.results()
        # Thresholds decide what a jitted call saves, and so how the graph of its gradient is recorded.
        assert_within_rounding(results, lambda: program.evaluated(results))
