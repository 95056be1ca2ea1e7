"""A program: kernels in order, and the steps that steer them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from ..costs import at_most
from ..ir import Array, Graph, Node, Origin, Primitive, Type
from ..ir.resizing import at_sizes, resized
from .ir import Buffer, Kernel

# In the units of `Primitive.cost`
WORK_OF_A_STEP = 500
_WORTH_INTERRUPTING = 2**33  # some tenths of a second


@dataclass(frozen=True, eq=False)
class Check:
    """Stops the program unless the one number in `offender` is 0."""

    offender: Buffer
    axis: int
    length: int
    origin: Origin | None

    @property
    def arguments(self) -> list[Buffer]:
        return [self.offender]


@dataclass(frozen=True, eq=False)
class Callback:
    """Calls Python, and stops the program if that sets `failed`."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    failed: Buffer
    node: Node
    op: Primitive  # whose NumPy meaning is what it calls
    params: dict[str, Any]
    types: tuple[Type, ...]  # of the inputs, and then of the outputs

    def at(self, sizes: Sequence[int]) -> tuple[Callable[..., Sequence[Array]], tuple[Type, ...]]:
        """The function, which neither keeps nor changes the arrays, and the types."""
        params, types = resized((self.params, self.types), at_sizes(sizes))
        return functools.partial(self.op.numpy, **params), types

    @property
    def arguments(self) -> list[Buffer]:
        return [self.failed, *self.inputs, *self.outputs]


@dataclass(frozen=True, eq=False)
class Verdict:
    """On a GPU, where a `Check` stops nothing: sets `passed` to whether all of them have passed."""

    passed: Buffer
    node: Node

    @property
    def arguments(self) -> list[Buffer]:
        return [self.passed]


class Matrices(NamedTuple):
    """A batch of row-major matrices, or of their transposes. Distances count elements."""

    buffer: Buffer
    leading: int  # from one stored row to the next
    batch_stride: int
    transposed: bool


@dataclass(frozen=True, eq=False)
class Gemm:
    """A matmul by a library."""

    left: Matrices
    right: Matrices
    result: Buffer
    lengths: tuple[int, int, int, int]  # rows, columns, the inner axis, and matrices
    node: Node

    @property
    def arguments(self) -> list[Buffer]:
        return [self.left.buffer, self.right.buffer, self.result]


@dataclass(frozen=True, eq=False)
class Point:
    """Points each cursor at its target, all at once."""

    cursors: tuple[Buffer, ...]
    arguments: tuple[Buffer, ...]


@dataclass(frozen=True, eq=False)
class Loop:
    """`start`; then `body`, either `times` times or for as long as `test` sets `flag`; then `finish`."""

    start: Point
    body: tuple[Step, ...]
    finish: tuple[Step, ...]
    node: Node
    times: int = 0
    test: tuple[Step, ...] = ()
    flag: Buffer | None = None
    at_once: int = 0  # if `body` is a `Recurrence` and a `Point`: the most steps that those take in one go

    @property
    def inner(self) -> tuple[Step, ...]:
        return (self.start, *self.test, *self.body, *self.finish)

    @property
    def arguments(self) -> list[Buffer]:
        return [buffer for step in self.inner for buffer in step.arguments]


@dataclass(frozen=True, eq=False)
class Branch:
    flag: Buffer
    if_true: tuple[Step, ...]
    if_false: tuple[Step, ...]
    node: Node

    @property
    def inner(self) -> tuple[Step, ...]:
        return (*self.if_true, *self.if_false)

    @property
    def arguments(self) -> list[Buffer]:
        return [self.flag, *(buffer for step in self.inner for buffer in step.arguments)]


Step: TypeAlias = Kernel | Gemm | Check | Verdict | Callback | Point | Loop | Branch


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """In order, with those inside loops and branches."""
    pending = list(reversed(steps))
    while pending:
        step = pending.pop()
        yield step
        if isinstance(step, Loop | Branch):
            pending += reversed(step.inner)


def may_run_long(step: Step) -> bool:
    """Whether it holds a loop that Ctrl-C must be able to stop."""
    return isinstance(step, Loop | Branch) and at_most(_work(step)) > _WORTH_INTERRUPTING


def _work(step: Step) -> int:
    if isinstance(step, Loop):
        return 2**62 if step.flag else step.times * sum(map(_work, step.body))
    if isinstance(step, Branch):
        return sum(map(_work, step.inner))
    if isinstance(step, Gemm):
        return WORK_OF_A_STEP + math.prod(step.lengths) // 4
    return WORK_OF_A_STEP + getattr(step, "work", 0)


class Update(NamedTuple):
    """The positions of an input, and of an output of the same type that takes its place."""

    old: int
    new: int
    is_donatable: bool


class Overwrite(NamedTuple):
    """An output may be given the memory of this input."""

    input: Buffer
    is_partial: bool  # only some elements are written, so any other memory must first be filled from the input


class Result(NamedTuple):
    nbytes: int
    donor: int | None  # the slot of an input whose memory it may take
    is_partial: bool


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph  # as optimised
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]  # one may be an input, or stand here twice
    steps: tuple[Step, ...]
    arena: dict[Buffer, int] = field(default_factory=dict)  # the byte offset of each temporary
    homes: dict[Buffer, Buffer] = field(default_factory=dict)  # for a temporary that lives in another's memory
    arena_bytes: int = 0
    overwrites: dict[Buffer, Overwrite] = field(default_factory=dict)  # by output

    @cached_property
    def slots(self) -> dict[Buffer, int]:
        """The calling convention: a call gives an address for each input, and then one for each other output."""
        return {buffer: slot for slot, buffer in enumerate(dict.fromkeys([*self.inputs, *self.outputs]))}

    @property
    def results(self) -> list[Result]:
        """For each slot after the inputs."""
        pairs = ((new, self.overwrites.get(new)) for new in list(self.slots)[len(self.inputs) :])
        return [Result(new.nbytes, old and self.slots[old.input], bool(old and old.is_partial)) for new, old in pairs]

    def home(self, buffer: Buffer) -> Buffer:
        return self.homes.get(buffer.whole, buffer.whole)

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in every_step(self.steps) if isinstance(step, Kernel)]

    @property
    def numbers(self) -> dict[Kernel | Gemm, int]:
        """By which people know the kernels, and the matmuls that a library runs."""
        return {step: n for n, step in enumerate(x for x in every_step(self.steps) if isinstance(x, Kernel | Gemm))}


def last_home(buffer: Buffer, homes: dict[Buffer, Buffer]) -> Buffer:
    while buffer in homes:
        buffer = homes[buffer]
    return buffer
