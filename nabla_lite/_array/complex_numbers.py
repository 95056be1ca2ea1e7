"""The parts of complex numbers. A real number has no imaginary part, so these take real tensors too."""

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import Node
from ..compiler.primitives.formulas import Formula, atan2
from .dtypes import floating
from .manipulation import joined
from .operands import TensorLike, as_node
from .shifting import sliced


def real(x: TensorLike, /) -> Tensor:
    """The real part of each element."""
    return record(Formula(as_node(x)).real.node)


def imag(x: TensorLike, /) -> Tensor:
    """The imaginary part of each element, which is 0 for a real one."""
    return record(Formula(as_node(x)).imag.node)


def conj(x: TensorLike, /) -> Tensor:
    """The complex conjugate of each element."""
    return record(p.conjugate(as_node(x)))


def angle(x: TensorLike, /) -> Tensor:
    """The phase of each element, from -pi to pi. At 0 its gradient is 0."""
    node = as_node(x)
    z = Formula(p.convert(node, floating(node.dtype)))
    return record(atan2(z.imag, z.real).node)


def as_pairs(z: Node) -> Node:
    """The two parts, along a new last axis."""
    return joined([p.reshape(part(z), shape=(*z.shape, 1)) for part in (p.real, p.imag)], z.ndim)


def from_pairs(pairs: Node) -> Node:
    parts = (sliced(pairs, pairs.ndim - 1, slice(n, n + 1)) for n in range(2))
    return p.from_parts(*(p.reshape(part, shape=pairs.shape[:-1]) for part in parts))


def view_as_real(input: TensorLike) -> Tensor:
    """The real and the imaginary part along a new last axis. Like `reshape`'s, the result is a value, and no alias."""
    if (node := as_node(input)).dtype.kind != "c":
        raise TypeError(f"view_as_real: needs a complex tensor, not {node.dtype} of shape {node.shape}")
    return record(as_pairs(node))


def view_as_complex(input: TensorLike) -> Tensor:
    """The inverse of `view_as_real`."""
    if (node := as_node(input)).dtype.name not in ("float32", "float64") or node.shape[-1:] != (2,):
        raise TypeError(f"view_as_complex: needs float32 or float64 of shape (..., 2), not {node.dtype} {node.shape}")
    return record(from_pairs(node))
