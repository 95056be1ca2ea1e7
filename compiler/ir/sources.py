"""The primitives that the IR itself knows: a graph's input, a constant, and a size as a number."""

from typing import Any, NoReturn

import numpy as np

from .dtypes import DType, scalar_of
from .graph import IRError, Kind, Node, Primitive
from .sizes import is_symbolic
from .types import Lengths, Type


def _unbound(type: Type) -> NoReturn:
    raise IRError(f"no value was given for a parameter of type {type}")


parameter = Primitive("parameter", Kind.SOURCE, infer=lambda type: type, numpy=_unbound)


# One number at every index. It is held as bytes so that 0.0 and -0.0 differ, and a NaN equals itself.
literal = Primitive(
    "literal",
    Kind.SOURCE,
    infer=lambda bits, type: type,
    numpy=lambda bits, type: np.broadcast_to(np.frombuffer(bits, type.dtype)[0], type.shape),
)


# The same for a number that is a `Size`
size_literal = Primitive(
    "size",
    Kind.SOURCE,
    infer=lambda size, type: type,
    numpy=lambda size, type: np.broadcast_to(np.int64(size).astype(type.dtype), type.shape),
)


def full(shape: Lengths, number: Any, dtype: DType) -> Node:
    if is_symbolic(number):
        return size_literal(size=number, type=Type(shape, dtype))
    return literal(bits=scalar_of(number, dtype).tobytes(), type=Type(shape, dtype))


def full_like(node: Node, number: Any) -> Node:
    return full(node.shape, number, node.dtype)


def constant(node: Node) -> Any:
    """The number in a literal, as a NumPy scalar. None for any other node."""
    return np.frombuffer(node.params["bits"], node.dtype)[0] if node.op is literal else None
