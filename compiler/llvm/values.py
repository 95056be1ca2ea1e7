"""LLVM values with Python's operators, so that generated arithmetic reads like arithmetic.

A value has one lane or many, and one lane spreads to meet many. No instruction gets a fast-math flag: LLVM may not
reorder or contract anything, so an expression rounds the same way wherever it is computed.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from ..ir import is_symbolic, surely
from ..ir.dtypes import BOOL, HALVES, INT32, INT64, DType, scalar_of
from .builder import Function

Operand: TypeAlias = "Value | float"


def scalar_type(dtype: DType) -> str:
    """A half is held as its bits: it is only ever moved or converted."""
    if dtype.kind == "f" and dtype not in HALVES:
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def spread_type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def mangled(dtype: DType, lanes: int) -> str:
    """A type as it is spelled in the name of an intrinsic."""
    scalar = scalar_type(dtype)
    return f"v{lanes}" * (lanes > 1) + {"float": "f32", "double": "f64"}.get(scalar, scalar)


def constant(code: Function, number: float, dtype: DType, lanes: int = 1) -> Value:
    if is_symbolic(number):
        assert code.value_of_size
        wide = Value(code, code.value_of_size(number), INT64)
        return (wide.bits_as(dtype) if dtype.itemsize == 8 else wide.convert("trunc", dtype)).spread(lanes)
    held = scalar_of(number, dtype)
    if dtype in HALVES:
        text = str(held.view("u2"))
    elif dtype.kind == "f":
        text = "0x" + struct.pack(">d", held).hex()
    else:
        text = str(int(held))
    return Value(code, text, dtype).spread(lanes)


def lane_numbers(code: Function, lanes: int, dtype: DType = INT32) -> Value:
    return Value(code, _vector_of(scalar_type(dtype), range(lanes)) if lanes > 1 else "0", dtype, lanes)


def _vector_of(scalar: str, numbers: Sequence[int]) -> str:
    return f"<{', '.join(f'{scalar} {number}' for number in numbers)}>"


class Value:
    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Function, name: str, dtype: DType, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = spread_type(scalar_type(dtype), lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this value is only known when the kernel runs: use select() or code.when()")

    def derive(self, instruction: str, dtype: DType | None = None) -> Value:
        return Value(self.code, self.code.let(instruction), self.dtype if dtype is None else dtype, self.lanes)

    def like(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else constant(self.code, number, self.dtype)

    def spread(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if not self.name.startswith("%"):
            return Value(self.code, f"splat ({self})", self.dtype, lanes)
        vector = spread_type(self.type, lanes)
        first = self.code.let(f"insertelement {vector} poison, {self}, i32 0")
        name = self.code.let(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
        return Value(self.code, name, self.dtype, lanes)

    def align(self, *others: Operand) -> list[Value]:
        """This value and the others, with equal lanes. Numbers take this value's dtype."""
        values = [self, *map(self.like, others)]
        lanes = max(value.lanes for value in values)
        return [value.spread(lanes) for value in values]

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """The chosen lanes of this value followed by `other`."""
        if len(picks) == 1:
            return self.lane(picks[0])
        second = f"{self.type} poison" if other is None else other
        name = self.code.let(f"shufflevector {self}, {second}, <{len(picks)} x i32> {_vector_of('i32', picks)}")
        return Value(self.code, name, self.dtype, len(picks))

    def lane(self, position: Value | int) -> Value:
        place = position if isinstance(position, Value) else f"i32 {position}"
        return (
            self if self.lanes == 1 else Value(self.code, self.code.let(f"extractelement {self}, {place}"), self.dtype)
        )

    def with_lane(self, position: Value | int, value: Value) -> Value:
        place = position if isinstance(position, Value) else f"i32 {position}"
        return value if self.lanes == 1 else self.derive(f"insertelement {self}, {value}, {place}")

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        bits = self.code.let(f"bitcast {self} to i{self.lanes}")
        return Value(self.code, self.code.let(f"icmp ne i{self.lanes} {bits}, 0"), BOOL)

    def as_bits(self) -> Value:
        """Of up to 32 bools: an int64 with a bit for each lane."""
        bits = self.code.let(f"bitcast {self} to i{self.lanes}")
        return Value(self.code, self.code.let(f"zext i{self.lanes} {bits} to i64"), INT64)

    def convert(self, instruction: str, dtype: DType) -> Value:
        return self.derive(f"{instruction} {self} to {spread_type(scalar_type(dtype), self.lanes)}", dtype)

    def bits_as(self, dtype: DType) -> Value:
        if scalar_type(dtype) == scalar_type(self.dtype):
            return Value(self.code, self.name, dtype, self.lanes)
        return self.convert("bitcast", dtype)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        first, *rest = self.align(*others)
        called = f"llvm.{name}.{mangled(first.dtype, first.lanes)}"
        return Value(self.code, self.code.call(first.type, called, *map(str, (first, *rest))), self.dtype, first.lanes)

    def binary(
        self, other: Operand, floating: str, signed: str, unsigned: str = "", dtype: DType | None = None
    ) -> Value:
        a, b = self.align(other)
        instruction = floating if self.dtype.kind == "f" else signed if self.dtype.kind == "i" else unsigned or signed
        return a.derive(f"{instruction} {a}, {b.name}", dtype)

    def __add__(self, other: Operand) -> Value:
        return self.binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return self.binary(other, "fsub", "sub")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Value:
        """For integers, the machine's division: it rounds to zero and traps on zero."""
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __neg__(self) -> Value:
        return self.derive(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return select(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __and__(self, other: Operand) -> Value:
        return self.binary(other, "", "and")

    def __or__(self, other: Operand) -> Value:
        return self.binary(other, "", "or")

    def __xor__(self, other: Operand) -> Value:
        return self.binary(other, "", "xor")

    def __invert__(self) -> Value:
        return self ^ Value(self.code, "-1", self.dtype)

    def __lshift__(self, other: Operand) -> Value:
        return self.binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self.binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Operand) -> Value:
        return self.binary(other, "fcmp olt", "icmp slt", "icmp ult", BOOL)

    def __le__(self, other: Operand) -> Value:
        return self.binary(other, "fcmp ole", "icmp sle", "icmp ule", BOOL)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Value:
        return self.binary(other, "fcmp oeq", "icmp eq", dtype=BOOL)

    def differs(self, other: Operand) -> Value:
        return self.binary(other, "fcmp une", "icmp ne", dtype=BOOL)

    def is_nan(self) -> Value:
        return self.binary(self, "fcmp uno", "", dtype=BOOL)

    def at_most(self, bound: Operand) -> Value:
        """A NaN stays NaN, here and in `at_least`."""
        return select(self > bound, bound, self)

    def at_least(self, bound: Operand) -> Value:
        return select(self < bound, bound, self)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def sqrt(self) -> Value:
        return self.intrinsic("sqrt")

    def floor(self) -> Value:
        return self.intrinsic("floor")

    def with_sign_of(self, other: Value) -> Value:
        return self.intrinsic("copysign", other)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    model = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(model, Value)
    condition, a, b = condition.align(model.like(if_true), model.like(if_false))
    return a.derive(f"select {condition}, {a}, {b}")


class Variable:
    """A value that can be assigned to. LLVM turns it into a register."""

    def __init__(self, initial: Value) -> None:
        self._model = initial
        self._slot = initial.code.stack_slot(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._model.derive(f"load {self._model.type}, ptr {self._slot}")

    def set(self, value: Value) -> None:
        value.code.do(f"store {value.spread(self._model.lanes)}, ptr {self._slot}")


@contextmanager
def count(
    code: Function, stop: Value | int, step: Value | int = 1, start: Value | int = 0, unroll: int = 1
) -> Iterator[Value]:
    """`for i in range(start, stop, step)`, which the caller knows is not empty."""
    first = start if isinstance(start, Value) else constant(code, start, INT64)
    if not (isinstance(start, Value) or isinstance(stop, Value) or isinstance(step, Value)) and surely(
        start + step >= stop
    ):
        yield first
        return
    counter = Variable(first)
    body, after = code.labels("loop", "endloop")
    code.jump(body)
    code.begin(body)
    current = counter.get()
    yield current
    following = current.binary(step, "", "add nsw")
    counter.set(following)
    code.branch(following < stop, body, after, code.unrolling(unroll) if unroll > 1 else "")
    code.begin(after)
