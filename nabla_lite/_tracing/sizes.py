"""Sizes that may change without a new trace. Arithmetic on one stays symbolic, and a look at its value adds a guard.

A guard is a polynomial's relation to 0. Lengths of 0 and 1 broadcast in ways of their own, so a symbolic length is at
least 2.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.ir import Origin, Size, greatest, surely, typical
from ..compiler.ir.sizes import Length, symbol
from .floats import FloatLog, TracedFloat
from .origins import PACKAGE, users_line

Relation = Callable[[int, int], bool]  # ==, != or >=
SHORTEST = 2


class SizeLog:
    def __init__(self, floats: FloatLog | None = None) -> None:
        self.floats = floats
        self.values: list[int] = []  # of the symbols, in the call that is traced
        self.guards: dict[tuple[Relation, Size], Origin] = {}
        self.lengths: dict[Size, None] = {}  # of axes
        self.is_open = True

    def new(self, value: int) -> Any:
        self.values.append(value)
        return TracedSize(self, symbol(len(self.values) - 1, value, SHORTEST))

    def guard(self, relation: Relation, size: Size) -> None:
        is_known = surely(size >= 0) if relation is operator.ge else surely(size > 0) or surely(size < 0)
        if self.is_open and not is_known and (relation, size) not in self.guards:
            self.guards[relation, size] = users_line()

    def fix_all(self) -> None:
        """The trace is then good for these sizes only."""
        for number, value in enumerate(self.values):
            self.guard(operator.eq, symbol(number, value, SHORTEST) - value)


def _is_ours(depth: int) -> bool:
    return sys._getframe(depth + 1).f_code.co_filename.startswith(PACKAGE)


def _binary(symbolic: Callable[[SizeLog, Length, Length], Any] | None, plain: Callable[[Any, Any], Any]) -> Any:
    """An operator, and its reflection. What is not a polynomial is logged as arithmetic on floats is."""

    def apply(self: TracedSize, other: Any, step: int) -> Any:
        is_integer = isinstance(other, int | np.integer)
        if not (is_integer or type(other) in (float, TracedFloat)):
            return plain(*(int(self), other)[::step]) if isinstance(other, np.generic | complex) else NotImplemented
        if not self.log.is_open:
            return plain(*(self.typical, other)[::step])
        if is_integer and symbolic:
            result = symbolic(self.log, *(self.size, self.operand(other))[::step])
            return TracedSize(self.log, result) if type(result) is Size else result
        assert self.log.floats
        return self.log.floats.apply(plain, (self.size, self.operand(other))[::step], is_seen=False)

    return (lambda self, other: apply(self, other, 1)), (lambda self, other: apply(self, other, -1))


def _is_nonnegative(log: SizeLog, gap: Length) -> bool:
    if type(gap) is Size:
        log.guard(operator.ge, gap if gap.typical >= 0 else -gap - 1)
    return typical(gap) >= 0


def _quotient(log: SizeLog, a: Length, b: Length) -> Length:
    if _is_nonnegative(log, b - 1):
        return a // b
    if not _is_nonnegative(log, -b - 1):
        raise ZeroDivisionError("integer division or modulo by zero")
    return -a // -b


def _by_value(function: Callable[..., Any]) -> Any:
    return lambda self, *more: function(int(self), *more)


def _reflected_by_value(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _by_value(function), lambda self, other: function(other, int(self))


class TracedSize:
    """Passes for an int. Once its trace has ended, it is the number that it was there."""

    __slots__ = ("log", "size", "typical")

    def __init__(self, log: SizeLog, size: Size) -> None:
        self.log, self.size, self.typical = log, size, size.typical

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def operand(self, other: Any) -> Any:
        if type(other) is TracedSize:
            return other.size if other.log is self.log else other.__index__()
        return int(other) if isinstance(other, int | np.integer) else other

    def __index__(self) -> int:
        self.log.guard(operator.eq, self.size - self.typical)
        return self.typical

    def __eq__(self, other: object) -> Any:
        """Our own functions find two lengths unequal only to raise, or to take a general path, unless one is 0 or 1.

        So for them that answer needs no guard, which would fail whenever sizes happened to meet.
        """
        return self._equals(other, _is_ours(1))

    def __ne__(self, other: object) -> Any:
        equal = self._equals(other, _is_ours(1))
        return equal if equal is NotImplemented else not equal

    def _equals(self, other: Any, is_ours: bool) -> Any:
        if not isinstance(other, int | np.integer):
            return self._equals_a_float(other) if isinstance(other, float) else NotImplemented
        gap = self.size - (other := self.operand(other))
        if type(gap) is Size and (gap.typical == 0 or not is_ours or other in (-1, 0, 1)):
            self.log.guard(operator.eq if gap.typical == 0 else operator.ne, gap)
        return typical(gap) == 0

    def __hash__(self) -> int:
        """Our own caches must not mistake it for its value, and users' must."""
        return hash((self.size, id(self.log))) if _is_ours(1) else hash(int(self))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def as_length(self) -> Any:
        if not self.log.is_open or self < SHORTEST:
            return int(self)
        self.log.lengths[self.size] = None
        return self

    def positive_part(self) -> Any:
        return TracedSize(self.log, part) if type(part := greatest(self.size, 0)) is Size else part

    def bit_length(self) -> int:
        bits = self.typical.bit_length()
        return bits if bits and 2 ** (bits - 1) <= abs(self) < 2**bits else int(self).bit_length()

    def __pow__(self, exponent: Any) -> Any:
        return self * self ** (exponent - 1) if type(exponent) is int and 0 < exponent <= 8 else self._power(exponent)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)

    def __getattr__(self, name: str) -> Any:
        getattr(0, name)  # an int's own methods need its value
        return getattr(int(self), name)

    def __reduce__(self) -> Any:
        return int, (int(self),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(int(x) if type(x) is TracedSize else x for x in inputs), **options)

    def __pos__(self, memo: object = None) -> TracedSize:
        return self

    __copy__ = __deepcopy__ = __floor__ = __ceil__ = __trunc__ = __pos__
    __int__ = __index__
    __add__, __radd__ = _binary(lambda log, a, b: a + b, operator.add)
    __sub__, __rsub__ = _binary(lambda log, a, b: a - b, operator.sub)
    __mul__, __rmul__ = _binary(lambda log, a, b: a * b, operator.mul)
    __floordiv__, __rfloordiv__ = _binary(_quotient, operator.floordiv)
    __mod__, __rmod__ = _binary(lambda log, a, b: a - _quotient(log, a, b) * b, operator.mod)
    __truediv__, __rtruediv__ = _binary(None, operator.truediv)
    _power, __rpow__ = _binary(None, operator.pow)
    _equals_a_float = _binary(None, operator.eq)[0]
    __le__, __ge__ = _binary(lambda log, a, b: _is_nonnegative(log, b - a), operator.le)
    __lt__, __gt__ = _binary(lambda log, a, b: _is_nonnegative(log, b - a - 1), operator.lt)
    __float__, __repr__, __format__ = _by_value(float), _by_value(repr), _by_value(format)
    __invert__ = _by_value(operator.invert)
    __and__, __rand__ = _reflected_by_value(operator.and_)
    __or__, __ror__ = _reflected_by_value(operator.or_)
    __xor__, __rxor__ = _reflected_by_value(operator.xor)
    __lshift__, __rlshift__ = _reflected_by_value(operator.lshift)
    __rshift__, __rrshift__ = _reflected_by_value(operator.rshift)


def integer(given: Any) -> int:
    """`operator.index`, for a function that can take a symbolic size."""
    return given if type(given) is TracedSize and given.log.is_open else operator.index(given)  # type: ignore[return-value]
