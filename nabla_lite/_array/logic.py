"""Logic on truth values, where anything nonzero is true, and shifts of integers' bits."""

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import BOOL, Primitive
from ..compiler.primitives import special
from .elementwise import aligned
from .operands import TensorLike, as_node, broadcast_together


def _on_truths(name: str, op: Primitive, *operands: TensorLike) -> Tensor:
    return record(op(*broadcast_together(name, [as_node(operand, BOOL) for operand in operands])))


def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether both are nonzero, element by element."""
    return _on_truths("logical_and", p.bitwise_and, x1, x2)


def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether either is nonzero, element by element."""
    return _on_truths("logical_or", p.bitwise_or, x1, x2)


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether just one is nonzero, element by element."""
    return _on_truths("logical_xor", p.bitwise_xor, x1, x2)


def logical_not(x: TensorLike, /) -> Tensor:
    """Whether each element is zero."""
    return _on_truths("logical_not", p.bitwise_not, x)


def bitwise_left_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 << x2`. A count that is negative, or not less than the dtype's width, shifts every bit out."""
    return record(special.shift_left(*aligned("bitwise_left_shift", x1, x2, kinds="iu")))


def bitwise_right_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 >> x2`.

    Keeps the sign. A count that is negative, or not less than the dtype's width, shifts every bit out.
    """
    return record(special.shift_right(*aligned("bitwise_right_shift", x1, x2, kinds="iu")))
