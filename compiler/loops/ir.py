"""The loop IR.

A kernel is a grid of independent tiles, and the stages that run in turn on each tile.
Stages hand values to one another through scratch buffers, which hold one tile's worth and so stay in cache.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ..ir import BOOL, INT64, DType, Elementwise, Node, Reduction
from .index import Expr, Index, Indexed, Term, Var, ordered
from .refusals import Refusal

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
OUTSIDE_THE_CODE = {"is_in_key": False}  # marks a field that code generation must not read: see `fingerprint.py`


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A flat array. With a `base` it is a window that begins at element `start` of that buffer.

    Windows keep offsets out of the code, so kernels that differ only in where they read or write are compiled once.
    """

    dtype: DType
    size: int
    is_scratch: bool = False
    is_cursor: bool = False  # has no memory of its own: the program points it at other buffers as it runs
    is_streamed: bool = False  # will not be read while it could still be in cache
    base: Buffer | None = None
    start: int = field(default=0, metadata=OUTSIDE_THE_CODE)
    is_local: bool = False  # to a body, so it may live in a cursor's memory
    holds: Node | None = field(default=None, metadata=OUTSIDE_THE_CODE)  # for people to read

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def whole(self) -> Buffer:
        return self.base or self


class Constant(Expr):
    def __init__(self, number: Any) -> None:
        super().__init__(DType.of(number.dtype))
        self.number = number


class Load(Indexed):
    """An element of a buffer. A guarded load may be out of range: it then touches nothing, and its value is unused."""

    def __init__(self, buffer: Buffer, index: Index) -> None:
        super().__init__(buffer.dtype, index)
        self.buffer = buffer
        self.guarded = not index.lies_within(buffer.size)


class Position(Indexed):
    """An index, as a number."""

    def __init__(self, index: Index, dtype: DType = INT64) -> None:
        super().__init__(dtype, index)


class Within(Indexed):
    """Whether `0 <= index < length`."""

    def __init__(self, index: Index, length: int) -> None:
        super().__init__(BOOL, index)
        self.length = length


class Indirect(Term):
    """A number from the data, as part of an index."""

    def __init__(self, number: Expr, low: int, high: int) -> None:
        super().__init__(INT64, [number])
        self.low, self.high = low, high


class Apply(Expr):
    def __init__(
        self, op: Elementwise, operands: tuple[Expr, ...], dtype: DType, params: dict[str, Any] | None = None
    ) -> None:
        super().__init__(dtype, operands)
        self.op, self.params = op, params or {}


def as_index(number: Expr, low: int, high: int) -> Index:
    """`number` as an index. Wherever its value is used, it lies from `low` to `high`."""
    if isinstance(number, Constant):
        return Index.of(int(number.number))
    if isinstance(number, Position):
        return number.index
    return Index.of(Indirect(number, low, high))


class Order(enum.Enum):
    FREE = "for"  # the steps are independent
    REDUCING = "reduce"  # the steps combine into one value
    RUNNING = "running"  # the same, and each step stores the value so far
    SERIAL = "in order"  # later steps must see the writes of earlier ones


@dataclass(frozen=True, eq=False)
class Loop:
    """`var` counts from 0 up to its extent, or up to `limit` if that is less: in a ragged tile, or under a mask."""

    var: Var
    limit: Index | None = None
    order: Order = Order.FREE


def limits_of(loops: Iterable[Loop]) -> list[Expr]:
    """What the loops' limits take from the data."""
    return [term for loop in loops if loop.limit for term in loop.limit.terms if isinstance(term, Indirect)]


@dataclass(frozen=True, eq=False)
class Store:
    buffer: Buffer
    index: Index
    value: Expr
    reduction: Reduction | None = None  # combines `value` over the reducing loops, and stores once
    accumulate: bool | Literal["max"] = False  # adds to what the buffer holds, or keeps the larger


@dataclass(frozen=True, eq=False)
class Nest:
    """A stage: nested loops around some stores. The back end chooses their order and which one to vectorise."""

    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]

    @cached_property
    def expressions(self) -> list[Expr]:
        roots = (root for store in self.stores for root in (store.value, *store.index.terms))
        return ordered([*limits_of(self.loops), *roots])

    @cached_property
    def arithmetic(self) -> int:
        """Of one step, in the units of `Primitive.cost`."""
        return sum(expr.op.cost for expr in self.expressions if isinstance(expr, Apply))


@dataclass(frozen=True, eq=False)
class Matmul:
    """A stage: `result[row * row_stride + column] = sum(left * right over inner)`.

    `result` is scratch, padded to whole register tiles.
    """

    rows: Loop
    columns: Loop
    inner: Loop
    left: Expr
    right: Expr
    result: Buffer
    row_stride: int
    accumulate: bool = False  # adds to what `result` holds

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.rows, self.columns, self.inner

    @cached_property
    def expressions(self) -> list[Expr]:
        return ordered([*limits_of(self.loops), self.left, self.right])


@dataclass(frozen=True, eq=False)
class Sort:
    """A stage: for each step of `rows`, `result[index]` gets the steps of `along` in the order of their `key`."""

    rows: tuple[Loop, ...]
    along: Loop
    key: Expr
    result: Buffer
    index: Index
    descending: bool
    gives_keys: bool  # instead of steps
    count: int = 0  # if only so many of the first are wanted
    run: int = 0  # as for `merge_sort`, if it is one

    @property
    def loops(self) -> tuple[Loop, ...]:
        return (*self.rows, self.along)

    @cached_property
    def expressions(self) -> list[Expr]:
        return ordered([self.key, *self.index.terms])


@dataclass(frozen=True, eq=False)
class Call:
    """A stage: one of `regions/routines.py`, for each `number` of a batch. It reaches whole buffers by itself."""

    routine: str
    loop: Loop
    number: Index
    operands: tuple[Buffer | None, ...]  # None for one that has been copied into a result
    results: tuple[Buffer, ...]
    spaces: tuple[Buffer, ...]  # to work in
    params: dict[str, Any]
    work: int  # of one call

    @property
    def loops(self) -> tuple[Loop, ...]:
        return (self.loop,)

    @cached_property
    def expressions(self) -> list[Expr]:
        return ordered(self.number.terms)


Stage = Nest | Matmul | Sort | Call


def reads(stage: Stage) -> Iterator[Buffer]:
    if isinstance(stage, Call):
        updated = (x for x, source in zip(stage.results, stage.params["sources"], strict=True) if source is not None)
        return iter([*filter(None, stage.operands), *updated])
    return (expr.buffer for expr in stage.expressions if isinstance(expr, Load))


def writes(stage: Stage) -> list[Buffer]:
    if isinstance(stage, Call):
        return [*stage.results, *stage.spaces]
    return [store.buffer for store in stage.stores] if isinstance(stage, Nest) else [stage.result]


def buffers_of(stages: Iterable[Stage]) -> list[Buffer]:
    """In order of first use."""
    return list(dict.fromkeys(buffer for stage in stages for buffer in (*reads(stage), *writes(stage))))


def _work(stage: Stage) -> int:
    steps = math.prod(loop.var.extent for loop in stage.loops)
    if isinstance(stage, Matmul):
        is_decoded = not isinstance(stage.right, Load)
        return steps // 4 + is_decoded * stage.columns.var.extent * stage.inner.var.extent
    if isinstance(stage, Call):
        return steps * stage.work
    if isinstance(stage, Sort):
        return steps * (10 if stage.count else 100 * stage.key.dtype.itemsize)
    costs = (expr.op.cost if isinstance(expr, Apply) else isinstance(expr, Load) for expr in stage.expressions)
    return steps * (len(stage.stores) + sum(costs))


@dataclass(frozen=True, eq=False)
class GridStride:
    """Some consecutive stages of a kernel run once for each `var` in `range(start, var.extent, step)`.

    That is on one thread and in order, so scratch buffers carry values from each time to the next.
    """

    var: Var
    start: Index
    step: int
    stages: tuple[Stage, ...]


@dataclass(frozen=True, eq=False)
class Recurrence(GridStride):
    """Steps of a `scan` or a `while_loop`: as many as the kernel is given tiles, or fewer if `flag` goes off."""

    cursors: tuple[tuple[Buffer, int | None], ...]  # how far each moves at a step. None if it shares its memory.
    flag: Buffer | None
    carries: tuple[Buffer, ...]  # the cursors whose values last from one step to the next


@dataclass(frozen=True, eq=False)
class Kernel:
    grid: tuple[Var, ...]
    stages: tuple[Stage, ...]
    nodes: tuple[Node, ...] = field(default=(), metadata=OUTSIDE_THE_CODE)  # what it computes, for people to read
    is_copy: bool = False  # of all of its first argument to its second
    grid_stride: GridStride | None = None
    # Why it did not join the writer of each of these
    refusals: tuple[tuple[Buffer, Refusal], ...] = field(default=(), metadata=OUTSIDE_THE_CODE)

    @property
    def tiles(self) -> int:
        return math.prod(var.extent for var in self.grid)

    @property
    def work(self) -> int:
        """Roughly, in the units of `Primitive.cost`."""
        runs = self.tiles * (self.grid_stride.var.extent // self.grid_stride.step if self.grid_stride else 1)
        return runs * sum(map(_work, self.stages))

    @cached_property
    def buffers(self) -> list[Buffer]:
        return buffers_of(self.stages)

    @property
    def arguments(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if not buffer.is_scratch]
