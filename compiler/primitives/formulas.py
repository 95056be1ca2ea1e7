"""Nodes with Python's operators, so that a long rule reads like its formula. Unlike primitives, these broadcast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from ..ir import DType, Lengths, Node, Primitive, full
from . import elementwise as p
from . import special
from .matmul import matmul, swapped
from .shapes import broadcast_to, reduce_max, reduce_min, reduce_sum, reshape_to

Operand: TypeAlias = "Formula | complex"


def _common(shapes: list[Lengths]) -> Lengths:
    axes = range(-max(map(len, shapes)), 0)
    return tuple(next((x[axis] for x in shapes if len(x) >= -axis and x[axis] != 1), 1) for axis in axes)


def _aligned(*operands: Operand, shape: Lengths = ()) -> list[Node]:
    """In one shape and one dtype, which is complex if any of them is."""
    nodes = [x.node for x in operands if isinstance(x, Formula)]
    dtype = max((x.dtype for x in nodes), key=lambda dtype: dtype.kind == "c")
    shape = _common([shape, *(x.shape for x in nodes)])
    return [
        broadcast_to(p.convert(x.node, dtype), shape) if isinstance(x, Formula) else full(shape, x, dtype)
        for x in operands
    ]


def function(op: Primitive) -> Callable[..., Formula]:
    """An elementwise primitive, for formulas."""
    return lambda *operands, **params: Formula(op(*_aligned(*operands), **params))


def _reflected(op: Primitive) -> Callable[..., Formula]:
    return lambda x, y: function(op)(y, x)


def _reduction(op: Primitive) -> Callable[..., Formula]:
    return lambda x, *axes: Formula(op(x.node, axes=tuple(sorted(axis % x.node.ndim for axis in axes))))


class Formula:
    def __init__(self, node: Node) -> None:
        self.node, self.shape, self.dtype = node, node.shape, node.dtype

    __add__, __radd__ = function(p.add), _reflected(p.add)
    __sub__, __rsub__ = function(p.subtract), _reflected(p.subtract)
    __mul__, __rmul__ = function(p.multiply), _reflected(p.multiply)
    __truediv__, __rtruediv__ = function(p.divide), _reflected(p.divide)
    __lt__, __gt__ = function(p.less), _reflected(p.less)
    __le__, __ge__ = function(p.less_equal), _reflected(p.less_equal)
    __and__, __or__, __invert__ = function(p.bitwise_and), function(p.bitwise_or), function(p.bitwise_not)
    __neg__, equals, differs = function(p.negative), function(p.equal), function(p.not_equal)
    with_sign_of = function(special.copysign)
    sum, max, min = _reduction(reduce_sum), _reduction(reduce_max), _reduction(reduce_min)  # these keep the axes

    def __abs__(self) -> Formula:
        return hypot(self.real, self.imag) if self.dtype.kind == "c" else Formula(p.absolute(self.node))

    def __matmul__(self, other: Formula) -> Formula:
        return Formula(matmul(self.node, other.node))

    @property
    def real(self) -> Formula:
        return Formula(p.real(self.node)) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Formula:
        return Formula(p.imag(self.node)) if self.dtype.kind == "c" else self.like(0)

    @property
    def conj(self) -> Formula:
        return Formula(p.conjugate(self.node))

    @property
    def transposed(self) -> Formula:
        return Formula(swapped(self.node))

    @property
    def adjoint(self) -> Formula:
        return self.transposed.conj

    def like(self, number: Any) -> Formula:
        return Formula(full(self.shape, number, self.dtype))

    def astype(self, dtype: DType) -> Formula:
        return Formula(p.convert(self.node, dtype))

    def reshape(self, *shape: int) -> Formula:
        return Formula(reshape_to(self.node, shape))

    def broadcast_to(self, shape: Lengths) -> Formula:
        return Formula(broadcast_to(self.node, shape))

    def squared_size(self) -> Formula:
        return functools.reduce(Formula.__add__, (x * x for x in self._parts))

    def is_nan(self) -> Formula:
        return self.differs(self)

    def is_infinite(self) -> Formula:
        return functools.reduce(function(p.bitwise_or), (abs(x).equals(math.inf) for x in self._parts))

    def is_finite(self) -> Formula:
        return functools.reduce(Formula.__and__, (abs(x) < math.inf for x in self._parts))

    @property
    def _parts(self) -> list[Formula]:
        return [self.real, self.imag] if self.dtype.kind == "c" else [self]


def select(condition: Formula, if_true: Operand, if_false: Operand) -> Formula:
    choices = _aligned(if_true, if_false, shape=condition.shape)
    return Formula(p.where(broadcast_to(condition.node, choices[0].shape), *choices))


sqrt, exp, log, sin, cos = map(function, (p.sqrt, p.exp, p.log, p.sin, p.cos))
maximum, minimum, from_parts = map(function, (p.maximum, p.minimum, p.from_parts))
hypot, atan2, log1p = map(function, (special.hypot, special.atan2, special.log1p))
