"""Emits the loop IR's expressions at one point in a kernel, where some loop variables have values.

At most one variable is a vector, standing for consecutive steps of its loop. Expressions that depend on it have that
many lanes, and all others stay scalar.
"""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any, Self

from ..ir import (
    INT32,
    INT64,
    UINT32,
    UINT64,
    divides,
    greatest,
    is_symbolic,
    known_factor,
    surely,
    typical,
)
from ..loops.index import Expr, Index, Quotient, Var, ordered
from ..loops.ir import Apply, Buffer, Constant, Indirect, Load, Loop, Position, Within
from .builder import Function
from .casts import cast
from .memory import Pointer
from .values import Value, Variable, constant, lane_numbers, select


@dataclass(frozen=True)
class Vector:
    var: Var
    lanes: int
    limit: Value | int | None  # how many lanes are inside the loop, if not all are
    mask: Value | None  # those lanes


def may_be_ragged(loop: Loop, lanes: int) -> bool:
    """Whether the loop can end part of the way through a vector."""
    lengths = [loop.var.extent, *([loop.limit.constant, *loop.limit.terms.values()] if loop.limit else [])]
    return any(known_factor(length) % lanes for length in lengths)


def _divided(number: Value, divisor: int, most: int) -> Value:
    """For a number from 0 to `most`. A division of 32 bits is several times as fast as one of 64."""
    is_narrow = surely(most < 2**31) and surely(divisor < 2**31)
    return cast(cast(number, UINT32 if is_narrow else UINT64) / divisor, INT64)


def _evaluated(index: Index, number: int) -> int:
    """Where its one variable is `number`."""
    values = (_evaluated(x.index, number) // x.divisor if isinstance(x, Quotient) else number for x in index.terms)
    return index.constant + sum(map(mul, values, index.terms.values()))


class Scope:
    widest_shuffled_stride = 2

    def __init__(self, code: Function, pointers: dict[Buffer, Pointer], has_narrowing_stores: bool = False) -> None:
        self.code, self.pointers, self._has_narrowing_stores = code, pointers, has_narrowing_stores
        self.vector: Vector | None = None
        self._values: dict[Expr, Value] = {}  # for the vector variable, its first lane
        self.bound: dict[Var, Value] = {}  # the loop variables, outermost first
        self._displacements: dict[Var, int] = {}

    def child(self) -> Self:
        """For a branch: what is emitted there cannot be used after it."""
        inner = copy.copy(self)
        inner._values = dict(self._values)
        return inner

    def elsewhere(self, code: Function, pointers: dict[Buffer, Pointer]) -> "Scope":
        """For another function, where nothing has been computed."""
        return Scope(code, pointers, self._has_narrowing_stores)

    def in_tile(self, grid: Sequence[Var], tile: Value) -> Self:
        scope = self
        for var in reversed(grid):
            outer = tile.like(0) if var is grid[0] else _divided(tile, var.extent, math.prod(x.extent for x in grid))
            scope, tile = scope.bind(var, tile - outer * var.extent), outer
        return scope

    def bind(
        self, var: Var, value: Value, lanes: int = 1, remaining: Value | int | None = None, displacement: int = 0
    ) -> Self:
        """The scope inside a loop over `var`. If `remaining` is given, only that many lanes are inside the loop.

        A `displacement` is added to `value` last of all, so that unrolled steps share the rest of each address.
        """
        inner = self.child()
        inner._displacements = self._displacements | {var: displacement}
        inner._values[var], inner.bound = value, self.bound | {var: value}
        if lanes > 1:
            limit = cast(remaining.at_most(lanes), INT32) if isinstance(remaining, Value) else remaining
            inner.vector = Vector(var, lanes, limit, None if limit is None else lane_numbers(self.code, lanes) < limit)
        return inner

    def emit(self, expressions: Iterable[Expr]) -> Self:
        """Emit those that can be computed here and have not been. Called in each loop, this hoists invariants."""
        for expr in expressions:
            if expr not in self._values and self.bound.keys() >= expr.variables:
                self._values[expr] = self._compute(expr)
        return self

    def given(self, values: Mapping[Any, Value]) -> Self:
        """For expressions that have been computed in some other way."""
        self._values.update(values)
        return self

    def __getitem__(self, expr: Expr) -> Value:
        return self._values[expr]

    def extent(self, loop: Loop) -> Value | int:
        if loop.limit is not None:
            return self.first_lane(loop.limit).at_most(loop.var.extent)
        return constant(self.code, loop.var.extent, INT64) if is_symbolic(loop.var.extent) else loop.var.extent

    def _compute(self, expr: Expr) -> Value:
        match expr:
            case Apply():
                operands = [self[operand] for operand in expr.operands]
                if not expr.op.accepts_filler and self.vector and (mask := self.vector.mask) is not None:
                    operands = [x if x.lanes == 1 else select(mask, x, x.lane(0)) for x in operands]
                value: Value = expr.op.emit(*operands, **expr.params)
                return value
            case Constant():
                return constant(self.code, expr.number, expr.dtype)
            case Load():
                return self.load(expr.buffer, expr.index, expr.guarded)
            case Within():
                return self._within(expr.index, expr.length)
            case Quotient():
                # Shifted above zero, floor division is the cheaper unsigned kind.
                shift: int = greatest(-expr.low, 0)
                dividend = expr.index + shift * expr.divisor
                return _divided(self._all_lanes(dividend), expr.divisor, dividend.high) - shift
            case Indirect():
                return self[expr.operands[0]]
        assert isinstance(expr, Position)
        return cast(self._all_lanes(expr.index), expr.dtype)

    def _stride(self, index: Index) -> int | None:
        """None unless the distance between lanes is a known number."""
        stride = index.stride(self.vector.var) if self.vector else 0
        return None if is_symbolic(stride) else stride

    def first_lane(self, index: Index) -> Value:
        """The index with the vector variable at its first lane. Other terms may have lanes of their own."""
        outermost_first = sorted(index.terms.items(), key=lambda term: -abs(typical(term[1])))
        parts = [self[term] if factor == 1 else self[term] * factor for term, factor in outermost_first]
        fixed = index.constant + sum(index.terms.get(var, 0) * n for var, n in self._displacements.items() if n)
        if fixed or not parts:
            parts.append(constant(self.code, fixed, INT64))
        return reduce(add, parts)

    def _all_lanes(self, index: Index) -> Value:
        first = self.first_lane(index)
        if self.vector and self.vector.var in index.terms:
            return first + lane_numbers(self.code, self.vector.lanes, INT64) * index.terms[self.vector.var]
        return first

    def _within(self, index: Index, length: int) -> Value:
        if self.vector is None or self._stride(index) != 1:
            return self._all_lanes(index).bits_as(UINT64) < length
        return self._lanes_between(*self._lanes_inside(index, length))

    def _lanes_inside(self, index: Index, length: int) -> list[Value]:
        """The first lane at which a consecutive index is in range, and the first after that at which it is not."""
        assert self.vector is not None
        first = self.first_lane(index)
        return [cast(edge.at_least(0).at_most(self.vector.lanes), INT32) for edge in (-first, length - first)]

    def _lanes_between(self, start: Value, stop: Value) -> Value:
        assert self.vector is not None
        numbers = lane_numbers(self.code, self.vector.lanes)
        return (numbers >= start) & (numbers < stop)

    def opaque(self, number: Value) -> Value:
        """For the bounds of a mask, since LLVM's x86 back end has two faults with constant ones.

        It drops a load's mask if it finds out late that no lane is on. And under AVX-512, a store that narrows its
        value, and has one lane on, writes that lane at its old width.
        """
        return number.derive(f'call {number.type} asm "", "=r,0"({number}) nounwind memory(none)')

    def address(self, buffer: Buffer, index: Index) -> Pointer:
        return self.pointers[buffer] + self.first_lane(index)

    def load(self, buffer: Buffer, index: Index, guarded: bool = False) -> Value:
        pointer, stride = self.pointers[buffer], self._stride(index)
        if stride == 0:
            offset = self.first_lane(index)
            return (pointer + (select(self._within(index, buffer.size), offset, 0) if guarded else offset)).load()

        assert self.vector is not None
        mask, lanes = self.vector.mask, self.vector.lanes
        if stride is None and mask is None and not guarded and (offsets := self._lane_pattern(index)):
            return self._shuffled(buffer, index, offsets)
        if stride and stride != 1 and mask is None:
            return (
                self._guarded_strided_load(buffer, index, stride) if guarded else self._strided(buffer, index, stride)
            )
        if (
            guarded
            and mask is None
            and divides(lanes, buffer.size)
            and index.starts_whole_vectors(self.vector.var, lanes)
        ):
            first = self.first_lane(index)  # the vector is wholly inside or wholly outside
            return (pointer + select(first.bits_as(UINT64) < buffer.size, first, 0)).load(lanes)
        if guarded and stride == 1:
            start, stop = self._lanes_inside(index, buffer.size)
            stop = stop if self.vector.limit is None else stop.at_most(self.vector.limit)
            mask = self._lanes_between(self.opaque(start), self.opaque(stop))
        elif guarded:
            inside = self._within(index, buffer.size)
            mask = inside if mask is None else mask & inside
        if stride == 1:
            return self.address(buffer, index).load(lanes, mask)
        return pointer.gather(self._all_lanes(index), mask)

    def _lane_pattern(self, index: Index) -> list[int]:
        """Each lane's distance from the first, if those are known and small, as they are for two numbers to a byte."""
        assert self.vector is not None
        var, lanes = self.vector.var, self.vector.lanes
        varying = Index({term: factor for term, factor in index.terms.items() if var in term.variables})
        is_known = all(expr is var or isinstance(expr, Quotient) for expr in ordered(varying.terms))
        if not is_known or self[var].name != "0":
            return []
        offsets = [_evaluated(varying, lane) - _evaluated(varying, 0) for lane in range(lanes)]
        return [] if any(map(is_symbolic, offsets)) or max(offsets) - min(offsets) >= 2 * lanes else offsets

    def _shuffled(self, buffer: Buffer, index: Index, offsets: list[int]) -> Value:
        """Load the whole span, and keep some of it."""
        first = self.pointers[buffer] + self.first_lane(index).lane(0)
        span = (first + min(offsets)).load(max(offsets) - min(offsets) + 1)
        return span.spread(len(offsets)) if span.lanes == 1 else span.shuffle([x - min(offsets) for x in offsets])

    def _strided(self, buffer: Buffer, index: Index, stride: int) -> Value:
        assert self.vector is not None
        lanes = self.vector.lanes
        if abs(stride) <= self.widest_shuffled_stride:
            return self._shuffled(buffer, index, [lane * stride for lane in range(lanes)])
        first, loaded = self.address(buffer, index), constant(self.code, 0, buffer.dtype, lanes)
        for lane in range(lanes):
            loaded = loaded.with_lane(lane, (first + lane * stride).load())
        return loaded

    def _guarded_strided_load(self, buffer: Buffer, index: Index, stride: int) -> Value:
        """Most vectors lie wholly inside the buffer or wholly outside it, and need no gather."""
        assert self.vector is not None
        reach, first = (self.vector.lanes - 1) * stride, self.first_lane(index)
        lowest, highest = first + min(0, reach), first + max(0, reach)
        loaded = Variable(constant(self.code, 0, buffer.dtype, self.vector.lanes))
        is_inside = (lowest >= 0) & (highest < buffer.size)
        with self.code.when(is_inside):
            loaded.set(self._strided(buffer, index, stride))
        with self.code.when(~is_inside & (highest >= 0) & (lowest < buffer.size)):
            loaded.set(self.pointers[buffer].gather(self._all_lanes(index), self._within(index, buffer.size)))
        return loaded.get()

    def store(self, buffer: Buffer, index: Index, value: Value) -> None:
        pointer, stride = self.pointers[buffer], self._stride(index)
        if self.vector is None:
            self.address(buffer, index).store(value)
        elif stride == 1:
            mask, limit = self.vector.mask, self.vector.limit
            if limit is not None and self._has_narrowing_stores:
                bound = limit if isinstance(limit, Value) else constant(self.code, limit, INT32)
                mask = lane_numbers(self.code, self.vector.lanes) < self.opaque(bound)
            self.address(buffer, index).store(value.spread(self.vector.lanes), mask)
        elif stride and self.vector.mask is None:
            first = self.address(buffer, index)
            for lane in range(self.vector.lanes):
                (first + lane * stride).store(value.lane(lane))
        else:
            pointer.scatter(self._all_lanes(index), value.spread(self.vector.lanes), self.vector.mask)
