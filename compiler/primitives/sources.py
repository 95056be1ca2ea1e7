"""Primitives without operands."""

from typing import Any, NoReturn

import numpy as np

from ..dtypes import INT64, DType, Shape, scalar_of
from ..graph import IRError, Kind, Node, Primitive, Type
from ..loops.ir import Constant, Position


def _unbound(type: Type) -> NoReturn:
    raise IRError(f"no value was given for a parameter of type {type}")


parameter = Primitive("parameter", Kind.SOURCE, infer=lambda type: type, numpy=_unbound)


def _no_data(type: Type, reason: str) -> NoReturn:
    raise RuntimeError(f"a tensor of type {type} has no data: none was given with impl_{reason}")


unset = Primitive(
    "unset",
    Kind.SOURCE,
    infer=lambda type, reason: type,
    numpy=_no_data,
    element=lambda node, _: _no_data(**node.params),
)

# One number at every index. It is held as bytes so that 0.0 and -0.0 differ, and a NaN equals itself.
literal = Primitive(
    "literal",
    Kind.SOURCE,
    infer=lambda bits, type: type,
    numpy=lambda bits, type: np.broadcast_to(np.frombuffer(bits, type.dtype)[0], type.shape),
    element=lambda node, index: Constant(constant(node)),
)

iota = Primitive(
    "iota",
    Kind.SOURCE,
    infer=lambda shape: Type(shape, INT64),
    numpy=lambda shape: np.arange(*shape, dtype=INT64),
    element=lambda node, index: Position(*index),
    cost=1,
)


def full(shape: Shape, number: Any, dtype: DType) -> Node:
    return literal(bits=scalar_of(number, dtype).tobytes(), type=Type(shape, dtype))


def full_like(node: Node, number: Any) -> Node:
    return full(node.shape, number, node.dtype)


def constant(node: Node) -> Any:
    """The number in a literal, as a NumPy scalar. None for any other node."""
    return np.frombuffer(node.params["bits"], node.dtype)[0] if node.op is literal else None


def or_zeros(tangent: Node | None, primal: Node) -> Node:
    return full_like(primal, 0) if tangent is None else tangent
