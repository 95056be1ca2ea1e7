"""Functions whose result follows from each element's position."""

from typing import Any

from .._tracing import Tensor, detached, record
from .._tracing.precision import defaulted
from ..compiler import primitives as p
from ..compiler.ir import FLOAT64, Lengths, Node, greatest, least
from ..compiler.primitives import special
from .axes import checked_integer, checked_shape, no_more, one_spelling, with_length
from .creation import created
from .devices import DeviceLike
from .dtypes import DTypeLike, default_dtype, or_default_float
from .operands import TensorLike, as_node


def _along(values: Node, axis: int, shape: Lengths) -> Node:
    """`values` laid along one axis of `shape`, and repeated along the others."""
    return p.broadcast_to(p.reshape_to(values, with_length((1,) * len(shape), axis, values.size)), shape)


def _past_diagonal(name: str, shape: Lengths, k: int, /, **spellings: Any) -> Node:
    """How far each element is to the right of the `k`th diagonal of its matrix."""
    k = one_spelling(name, k, 0, spellings, "diagonal")
    no_more(name, spellings)
    if len(shape) < 2:
        raise ValueError(f"{name}: shape {shape} has fewer than the two axes of a matrix")
    *_, height, width = shape
    k = greatest(-height, least(checked_integer(name, "k", k, is_size=True), width))
    rows, columns = p.add(p.iota(shape=(height,)), k), p.iota(shape=(width,))
    return p.subtract(_along(columns, len(shape) - 1, shape), _along(rows, len(shape) - 2, shape))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on the `k`th diagonal, counted upwards from the main one, and zeros elsewhere."""
    shape = checked_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    ones = p.convert(p.equal(_past_diagonal("eye", shape, k), 0), or_default_float(dtype))
    return created("eye", ones, device, requires_grad)


def tril(x: TensorLike, /, k: int = 0, **spellings: Any) -> Tensor:
    """Each matrix, with zeros above its `k`th diagonal."""
    node = as_node(x)
    return record(p.where(p.less_equal(_past_diagonal("tril", node.shape, k, **spellings), 0), node, 0))


def triu(x: TensorLike, /, k: int = 0, **spellings: Any) -> Tensor:
    """Each matrix, with zeros below its `k`th diagonal."""
    node = as_node(x)
    return record(p.where(p.less_equal(0, _past_diagonal("triu", node.shape, k, **spellings)), node, 0))


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced numbers, worked out in float64. An integer dtype rounds them down."""
    shape = checked_shape("linspace", checked_integer("linspace", "num", num, least=0, is_size=True))
    is_complex = any(as_node(end).dtype.kind == "c" for end in (start, stop))
    exact = FLOAT64.complex if is_complex else FLOAT64
    ends = [detached(as_node(end, exact)) for end in (start, stop)]
    if any(end.ndim for end in ends):
        raise ValueError(f"linspace: the ends must be scalars, not of shapes {ends[0].shape} and {ends[1].shape}")
    first, last = (p.broadcast_to(end, shape) for end in ends)
    positions, steps = p.iota(shape=shape), max(shape[0] - bool(endpoint), 1)
    values = p.add(p.multiply(p.convert(positions, exact), p.divide(p.subtract(last, first), steps)), first)
    values = p.where(p.equal(positions, steps), last, values)  # rounding must not move the endpoint
    wanted = default_dtype(complex) if is_complex and dtype is None else or_default_float(dtype)
    values = p.convert(special.floor(values) if wanted.kind in "iu" else values, wanted)
    return created("linspace", defaulted(values) if dtype is None else values, device, requires_grad)


def meshgrid(*arrays: TensorLike, indexing: str = "xy") -> list[Tensor]:
    """Each vector spread over a grid with an axis for each. "ij" keeps their order, and "xy" swaps the first two."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing must be "xy" or "ij", not {indexing!r}')
    nodes, axes = list(map(as_node, arrays)), list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = checked_shape("meshgrid", [nodes[axis].size for axis in axes])
    return [record(_along(node, axis, shape)) for node, axis in zip(nodes, axes, strict=True)]
