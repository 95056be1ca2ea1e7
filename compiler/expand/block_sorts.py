"""A GPU's sorts: blocks are sorted in shared memory, and then merged with every element finding its own place.

    before:  order = argsort(x)                              first = argsort(x)[:k]
    after:   pairs = sort_key(x) << 32 | position            chunks = the k whose least keys come first
             pairs = merge_sort(pairs, in blocks)            first = argsort(x[chunks])[:k]
             repeat: merge neighbouring runs

No two pairs are equal, so any way of sorting them is stable. Keys of 64 bits are sorted by one half and then the other.
"""

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel, at_most
from ..ir import INT64, UINT64, Graph, Node, Type, full, greatest, is_symbolic, require, rewrite, typical
from ..ir.sizes import power_of_two_above
from ..primitives import formulas as f
from ..primitives import special
from ..primitives.formulas import Formula, select
from ..primitives.indexing import picked_along
from ..primitives.ordered import merge_sort, partial_argsort, sort_key
from ..regions.scan import scan
from .sorts import as_selection

_HALF = 32
_LOW_HALF, _LAST = 2**_HALF - 1, 2 ** (2 * _HALF) - 1
_shifted_left, _shifted_right = map(f.function, (special.shift_left, special.shift_right))


def expand_sorts(graph: Graph, job: Job) -> Graph:
    if not any(node.op in (p.sort, p.argsort) for node in graph.nodes):
        return graph
    return rewrite(rewrite(graph, as_selection), lambda node: _expand(node, job.costs))


def _expand(node: Node, costs: CostModel) -> Node:
    if node.op not in (p.sort, p.argsort, partial_argsort):
        return node
    (x,), axis, descending = node.inputs, node.params["axis"], node.params["descending"]
    if node.op is p.sort:
        return picked_along(x, _expand(p.argsort(x, **node.params), costs), axis)
    if x.shape[axis] == 1 or not x.size:
        return p.full_like(node, 0)
    require(typical(x.shape[axis]) < _LOW_HALF, f"on a GPU, the axis of a sort must be shorter than {_LOW_HALF:,}")
    axes = (*(other for other in range(x.ndim) if other != axis), axis)
    last = p.permute(x, axes=axes)
    keys = Formula(sort_key(last, descending=descending)).reshape(x.size // x.shape[axis], x.shape[axis])
    order = _clamped(_first(keys, node.shape[axis], x.dtype.itemsize > 4, costs), x.shape[axis])
    return p.permute(order.reshape(*last.shape[:-1], node.shape[axis]).node, axes=p.inverse_order(axes))


def _positions(length: int) -> Formula:
    return Formula(p.iota(shape=(length,)))


def _framed(rows: Formula, length: int) -> Formula:
    return Formula(p.framed(rows.node, 1, [0], [length], _LAST))


def _clamped(positions: Formula, length: int) -> Formula:
    """A reader that pads them may follow those of our own padding, though it does not use what it finds."""
    return f.maximum(f.minimum(positions, length - 1), 0)


def _picked(rows: Formula, positions: Formula) -> Formula:
    return Formula(picked_along(rows.node, _clamped(positions, rows.shape[1]).node, 1))


def _first(keys: Formula, count: int, is_wide: bool, costs: CostModel) -> Formula:
    """The positions of each row's `count` least keys. Any other chunk has that many before its own least."""
    (rows, length), chunk = keys.shape, costs.selection_chunk
    if is_symbolic(count) or typical(length) < 4 * count * chunk:
        return _framed(_order(keys, is_wide, costs).astype(UINT64), count).astype(INT64)
    chunks = greatest(-(-length // chunk), count)
    keys = _framed(keys, chunks * chunk)
    chosen = _first(keys.reshape(rows, chunks, chunk).min(2).reshape(rows, chunks), count, is_wide, costs)
    chosen = _sorted(chosen.astype(UINT64), costs).astype(INT64)
    candidates = (chosen.reshape(rows, count, 1) * chunk + _positions(chunk)).reshape(rows, count * chunk)
    return _picked(candidates, _first(_picked(keys, candidates), count, is_wide, costs))


def _order(keys: Formula, is_wide: bool, costs: CostModel) -> Formula:
    pairs = _shifted_left(keys, _HALF) | _positions(keys.shape[1]).astype(UINT64)
    order = (_sorted(pairs, costs) & _LOW_HALF).astype(INT64)
    return _picked(order, _order(_shifted_right(_picked(keys, order), _HALF), False, costs)) if is_wide else order


def _sorted(keys: Formula, costs: CostModel) -> Formula:
    rows, length = keys.shape
    block = min(costs.sorted_block, power_of_two_above(typical(length)))
    blocks = -(-length // block)
    runs = Formula(merge_sort(_framed(keys, blocks * block).reshape(rows * blocks, block).node, axis=1, run=1))
    runs = _framed(runs.reshape(rows, blocks * block), length)
    if blocks == 1:
        return runs
    carry, run = p.parameter(type=runs.node.type), p.parameter(type=Type((), INT64))
    body = Graph((carry, run), (_merged(Formula(carry), Formula(run)).node, p.multiply(run, 2)))
    steps = {"body": body, "carries": 2, "xs": 0, "length": (blocks - 1).bit_length(), "reverse": False}
    return Formula(p.results(scan(runs.node, full((), block, INT64), **steps))[0])


def _merged(keys: Formula, run: Formula) -> Formula:
    """Merge path: each place searches for how many of the elements before it come from the left run."""
    length = keys.shape[1]
    place = _positions(length).broadcast_to(keys.shape)
    before = place & (run * 2 - 1)
    left = place - before

    def at(start: Formula, step: Formula) -> Formula:
        return select((step < run) & (start + step < length), _picked(keys, start + step), _LAST)

    taken, most = place.like(0), f.minimum(before, run)
    for bit in reversed(range(int(min(at_most(length) - 1, _LOW_HALF)).bit_length())):
        more = f.minimum(taken + 2**bit, most)
        taken = select(at(left, more - 1) <= at(left + run, before - more), more, taken)
    return f.minimum(at(left, taken), at(left + run, before - taken))
