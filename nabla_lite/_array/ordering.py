"""Functions that go along an axis in order: running totals, sorting and searching. NaN sorts as the greatest value."""

from typing import Any, NamedTuple

from .._tracing import Tensor, record, warn_once
from .._tracing.sizes import integer
from ..compiler import primitives as p
from ..compiler.ir import BOOL, INT64, Node
from ..compiler.primitives.indexing import picked_along
from .axes import checked_axis, no_more, one_spelling
from .dtypes import DTypeLike, as_dtype, of_totals
from .manipulation import joined
from .operands import TensorLike, as_node, promoted
from .products import running_product
from .shifting import sliced


def _after(fill: int, count: int, x: Node, axis: int) -> Node:
    """`x` behind `count` copies of `fill`."""
    return joined([p.full((*x.shape[:axis], count, *x.shape[axis + 1 :]), fill, x.dtype), x], axis)


def _running(name: str, x: TensorLike, axis: int | None, dtype: DTypeLike) -> tuple[Node, int]:
    node = as_node(x)
    if axis is None and node.ndim > 1:
        raise ValueError(f"{name}: needs an axis for shape {node.shape}")
    axis = checked_axis(name, axis or 0, node.shape, takes_scalars=True)
    wanted = of_totals(node.dtype) if dtype is None else as_dtype(dtype)
    if wanted == BOOL:
        raise TypeError(f"{name}: cannot accumulate in bool")
    return p.convert(p.reshape_to(node, node.shape or (1,)), wanted), axis


def cumulative_sum(
    x: TensorLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """The running totals along `axis`, in `dtype`. With `include_initial`, a 0 comes first."""
    node, axis = _running("cumulative_sum", x, axis, dtype)
    totals = p.cumsum(node, axis=axis)
    return record(_after(0, 1, totals, axis) if include_initial else totals)


def cumsum(x: TensorLike, /, axis: int | None = None, dtype: DTypeLike = None, **spellings: Any) -> Tensor:
    """As `cumulative_sum`, but with no axis it flattens, as NumPy's does."""
    axis = one_spelling("cumsum", axis, None, spellings, "dim")
    no_more("cumsum", spellings)
    node = as_node(x)
    return cumulative_sum(record(p.reshape_to(node, (node.size,)) if axis is None else node), axis=axis, dtype=dtype)


def cumulative_prod(
    x: TensorLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """The running products along `axis`, in `dtype`. With `include_initial`, a 1 comes first."""
    node, axis = _running("cumulative_prod", x, axis, dtype)
    node = running_product(node, axis)
    return record(_after(1, 1, node, axis) if include_initial else node)


def _order(name: str, x: TensorLike, axis: int, descending: bool, spellings: dict[str, Any]) -> tuple[Node, Node, int]:
    axis = one_spelling(name, axis, -1, spellings, "dim")
    no_more(name, spellings)
    node = as_node(x)
    axis = checked_axis(name, axis, node.shape, takes_scalars=True)
    node = p.reshape_to(node, node.shape or (1,))
    return node, p.argsort(node, axis=axis, descending=bool(descending)), axis


def _shaped_like(x: TensorLike, result: Node) -> Tensor:
    """A scalar is sorted as a vector of one."""
    return record(p.reshape_to(result, ()) if result.shape == (1,) and not as_node(x).shape else result)


def argsort(
    x: TensorLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True, **spellings: Any
) -> Tensor:
    """The positions that would sort `x` along `axis`. Equal elements always keep their order."""
    return _shaped_like(x, _order("argsort", x, axis, descending, spellings)[1])


def sort(
    x: TensorLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True, **spellings: Any
) -> Tensor:
    """The elements in rising order along `axis`, or `descending`. NaN is the greatest, and it is always `stable`."""
    if "dim" in spellings:
        warn_once(
            "sort(dim=) gives only the values here, so sort(x, dim=1)[0] is one row, and not all as in PyTorch. "
            "Write sort(x, axis=1) for the values, and argsort for the indices."
        )
    node, order, _ = _order("sort", x, axis, descending, spellings)
    return _shaped_like(x, p.sort(node, **order.params))


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(x: TensorLike, /, k: int, axis: int = -1, largest: bool = True, sorted: bool = True, **spellings: Any) -> TopK:
    """The `k` greatest elements along `axis`, or the least, always in order, and their positions.

    >>> values, positions = nb.topk(nb.tensor([3, 9, 5]), 2)
    >>> values.tolist(), positions.tolist()
    ([9, 5], [1, 2])
    """
    node, order, axis = _order("topk", x, axis, largest, spellings)
    if not 0 <= integer(k) <= node.shape[axis]:
        raise ValueError(f"topk: k={k} is out of range for axis {axis} of shape {node.shape}")
    first = sliced(order, axis, slice(k))
    return TopK(_shaped_like(x, picked_along(node, first, axis)), _shaped_like(x, first))


def searchsorted(x1: TensorLike, x2: TensorLike, /, *, side: str = "left", sorter: TensorLike = None) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`: before its equals, or with `side="right"` after them."""
    table, wanted = promoted([x1 if sorter is None else record(as_node(x1))[sorter], x2])
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError(
            f"searchsorted: needs a vector and side 'left' or 'right', not shape {table.shape} and {side!r}"
        )

    def less(a: Node, b: Node) -> Node:
        return p.bitwise_or(p.less(a, b), p.bitwise_and(p.equal(a, a), p.not_equal(b, b)))

    passed = p.full(wanted.shape, 0, INT64)  # how many entries are known to come first
    for stride in reversed([2**k for k in range(table.size.bit_length())]):
        further = p.add(passed, stride)
        entry = p.gather(table, p.subtract(p.minimum(further, table.size), 1))
        comes_first = less(entry, wanted) if side == "left" else p.bitwise_not(less(wanted, entry))
        passed = p.where(p.bitwise_and(comes_first, p.less_equal(further, table.size)), further, passed)
    return record(passed)
