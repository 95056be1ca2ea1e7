"""Primitives without operands."""

from typing import NoReturn

import numpy as np

from ..ir import INT64, Kind, Node, Primitive, Type, full_like
from ..loops.ir import Position


def _no_data(type: Type, reason: str) -> NoReturn:
    raise RuntimeError(f"a tensor of type {type} has no data: none was given with impl_{reason}")


unset = Primitive(
    "unset",
    Kind.SOURCE,
    infer=lambda type, reason: type,
    numpy=_no_data,
    element=lambda node, _: _no_data(**node.params),
)

iota = Primitive(
    "iota",
    Kind.SOURCE,
    infer=lambda shape: Type(shape, INT64),
    numpy=lambda shape: np.arange(*shape, dtype=INT64),
    element=lambda node, index: Position(*index),
    cost=1,
)


def or_zeros(tangent: Node | None, primal: Node) -> Node:
    return full_like(primal, 0) if tangent is None else tangent
