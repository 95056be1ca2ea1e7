"""Runs near-identical programs in turn in one cache, where a key that leaves something out would merge them."""

import contextlib
import random
from collections import OrderedDict
from typing import NamedTuple
from unittest import mock

from hypothesis import strategies as st

from nabla_lite._tracing import lazy

from .modes import MODES
from .programs import Input, Program, check_in_its_mode
from .steps import FLOATS, STEPS

SIDES = [3, 8, 16, 17, 40, 64]


class Siblings(NamedTuple):
    programs: list[Program]

    @property
    def mode(self):
        return self.programs[0].mode


def replaced(items, position, item):
    return [*items[:position], item, *items[position + 1 :]]


def sibling(program, choose):
    """The program with one thing changed: mostly the buffers that its inputs are cut from."""
    change = choose(["spare", "spare", "spare", "start", "length", "dtype", "step"])
    if change == "step":
        position = choose(range(len(program.steps)))
        name, seed = program.steps[position]
        return program._replace(steps=replaced(program.steps, position, (name, seed + choose(range(1, 9)))))
    if change in ("spare", "start"):
        amount = choose([1, 300, 10_000] if change == "spare" else [1, 2, 16])
        return program._replace(inputs=[each._replace(**{change: amount}) for each in program.inputs])
    position = choose(range(len(program.inputs)))
    old = program.inputs[position]
    new = old._replace(
        **{"shape": (old.shape[0] + 1, old.shape[1])} if change == "length" else {"dtype": choose(FLOATS)}
    )
    return program._replace(inputs=replaced(program.inputs, position, new))


def family(seed, modes):
    """Drawn evenly, which Hypothesis does not do. These programs are too short to need its shrinking."""
    choose, seeds = random.Random(seed).choice, range(2**32)
    inputs = [Input((choose(SIDES[2:]), choose(SIDES)), choose(FLOATS[:2]), "normal", choose(seeds)) for _ in range(2)]
    # Loads and matmuls are where code generation looks past the loops, at the buffers.
    steps = [
        (choose([*STEPS, *["matmul", "correlate", "slice", "border"] * 15]), choose(seeds))
        for _ in range(choose([1, 1, 2, 3]))
    ]
    first = Program(inputs, steps, transforms=choose([(), ("jit",), ("jit",), ("vjp", "jit")]), mode=choose(modes))
    return Siblings([first, *(sibling(first, choose) for _ in range(2))][:: choose([1, 1, -1])])


def siblings():
    return st.builds(family, st.integers(0, 2**64), st.just(tuple(MODES)))


def check(case):
    with contextlib.ExitStack() as stack:
        for context in (*MODES[case.mode](), mock.patch.object(lazy, "_programs", OrderedDict())):
            stack.enter_context(context)
        for program in case.programs:
            check_in_its_mode(program)
