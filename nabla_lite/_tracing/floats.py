"""Python floats among a jitted function's arguments or an optimiser's options, which may change without a new trace.

Arithmetic on them is logged, and repeated on the host at each call, in full precision. Whenever Python code looks at
one (`if p > 0`, `math.sqrt(p)`), the answer is logged too, and a call that would get another answer is traced anew.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler import primitives as p
from ..compiler.ir import DType, Node, Size, Type, typical
from ..compiler.ir.sizes import value_at


class _Step(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]  # a TracedFloat stands for its value in the call at hand
    answer: str | None  # the repr of what Python code saw, which tells 0.0 from -0.0 and finds NaN equal to NaN


class FloatLog:
    def __init__(self, arguments: Sequence[float]) -> None:
        self.values: list[Any] = list(arguments)  # of the arguments and then of each step, while tracing
        self.arguments = [TracedFloat(self, position) for position in range(len(arguments))]
        self.inputs: dict[tuple[int, DType], Node] = {}  # the program's inputs, by position and dtype
        self.sizes: Sequence[int] = ()  # the symbols' values, for an operand that is a `Size`
        self.is_open = True
        self._steps: list[_Step] = []
        self._positions: dict[Hashable, int] = {}

    def apply(self, function: Callable[..., Any], operands: tuple[Any, ...], *, is_seen: bool) -> Any:
        """An optimiser does the same arithmetic for each parameter, so a step that is repeated is logged once."""
        self.require_open()
        value = _outcome(function, operands, self.values, self.sizes)
        is_seen = is_seen or type(value) is not float
        key = function, is_seen, *(x.position if type(x) is TracedFloat else repr(x) for x in operands)
        if key not in self._positions:
            self._positions[key] = len(self.values)
            self._steps.append(_Step(function, operands, repr(value) if is_seen else None))
            self.values.append(None if isinstance(value, Exception) else value)
        if isinstance(value, Exception):
            raise value
        return value if is_seen else TracedFloat(self, self._positions[key])

    def require_open(self) -> None:
        if not self.is_open:
            raise RuntimeError(
                "this float argument of a jitted function has no value outside the trace; return it instead"
            )

    def replay(self, arguments: list[float]) -> list[Any] | None:
        """Every value for these arguments, or None if Python code would have seen something else."""
        values = list(arguments)
        for function, operands, answer in self._steps:
            values.append(_outcome(function, operands, values, self.sizes))
            if type(values[-1]) is not float if answer is None else repr(values[-1]) != answer:
                return None
        return values


def _outcome(function: Callable[..., Any], operands: tuple[Any, ...], values: list[Any], sizes: Sequence[int]) -> Any:
    """An exception is an answer too, since the traced code may catch it."""
    try:
        return function(
            *(
                values[x.position] if type(x) is TracedFloat else value_at(x, sizes) if type(x) is Size else x
                for x in operands
            )
        )
    except (ArithmeticError, ValueError) as error:
        return error


def glimpse(value: Any) -> Any:
    """A number's value in the call that is being traced. Nothing is logged, so later calls may have another."""
    return value.log.values[value.position] if type(value) is TracedFloat else typical(value)


def _binary(function: Callable[[Any, Any], Any], *, is_seen: bool = False, reflected: bool = False) -> Any:
    def method(self: TracedFloat, other: Any) -> Any:
        if type(other) is complex:
            return function(*((other, float(self)) if reflected else (float(self), other)))
        if type(other) not in (TracedFloat, float, int, bool):
            return NotImplemented  # a `TracedSize` logs it in turn
        return self.log.apply(function, (other, self) if reflected else (self, other), is_seen=is_seen)

    return method


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _binary(function), _binary(function, reflected=True)


def _unary(function: Callable[..., Any], *, is_seen: bool) -> Any:
    return lambda self, *more: self.log.apply(function, (self, *more), is_seen=is_seen)


def _seen(*functions: Callable[..., Any]) -> list[Any]:
    return [_unary(function, is_seen=True) for function in functions]


class TracedFloat:
    """Passes for a float. A real subclass would not do: C code such as `math.sqrt` would read it unnoticed."""

    def __init__(self, log: FloatLog, position: int) -> None:
        self.log, self.position = log, position

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def node(self, dtype: DType) -> Node:
        self.log.require_open()
        return self.log.inputs.setdefault((self.position, dtype), p.parameter(type=Type((), dtype)))

    def __getattr__(self, name: str) -> Any:
        getattr(0.0, name)  # a float's own methods, such as `is_integer`, need its value
        return getattr(float(self), name)

    def __deepcopy__(self, memo: object = None) -> TracedFloat:
        return self

    __copy__ = __deepcopy__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(float(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(float(x) if type(x) is TracedFloat else x for x in inputs), **options)

    def __repr__(self) -> str:
        return repr(float(self) if self.log.is_open else self.log.values[self.position])

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(divmod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __neg__, __pos__, __abs__ = (_unary(function, is_seen=False) for function in (operator.neg, operator.pos, abs))
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        _binary(getattr(operator, name), is_seen=True) for name in ("eq", "ne", "lt", "le", "gt", "ge")
    )
    __float__, __int__, __bool__, __hash__, __format__ = _seen(float, int, bool, hash, format)
    __round__, __floor__, __ceil__, __trunc__ = _seen(round, math.floor, math.ceil, math.trunc)
