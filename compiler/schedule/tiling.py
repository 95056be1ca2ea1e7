"""Tiling: divides each kernel's rows into tiles, which fit in cache and which threads share.

    before:  for row < 4096
    after:   parallel tile < 128: for row < 32

Tiles never depend on the number of threads, so a program gives the same bits however it is shared out.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

from .. import primitives as p
from ..backend import Backend, Job
from ..costs import CostModel, at_most
from ..ir import FLOAT32, DType, Kind, Node, divides, is_symbolic, typical
from ..loops.ir import ALIGNMENT
from ..primitives.decoding import decoding
from .accesses import Accesses
from .definitions import Definition, is_packed
from .schedule import Group, Schedule, Tiling


def tile_groups(schedule: Schedule, job: Job) -> Schedule:
    for group in schedule.groups:
        kind = next(iter(group.members)).node.op.kind
        if kind is not Kind.REGION and not (kind is Kind.MATMUL and job.backend.calls_blas):
            group.tiling = tile(group, job.backend)
    return schedule


def extents_between(start: int, stop: int, breaks: Iterable[int]) -> list[int]:
    """The loops from one cut to another, with a boundary at each break that fits with the earlier ones."""
    chosen = list(dict.fromkeys([start, stop]))
    for cut in breaks:
        for position, (before, after) in enumerate(itertools.pairwise(chosen), start=1):
            if cut not in chosen and divides(before, cut) and divides(cut, after):
                chosen.insert(position, cut)
                break
    return [after // before for before, after in itertools.pairwise(chosen)]


def tile(group: Group, backend: Backend, most_rows: int = 2**62) -> Tiling:
    costs = backend.costs
    if (group.attention and group.products) or any(product.split for product in group.products):
        matrices, rows = group.products[0].matrices, group.products[0].height
        workers = -(-costs.enough_matmul_tiles // typical(matrices))
        most = (
            costs.attention_rows
            if group.attention
            else min(max(typical(rows) // workers, costs.attention_rows), costs.matmul_tile[0])
        )
        return Tiling([matrices, rows], [1, _evened(rows, most, 12)], workers)
    return _tile_matmul(group, backend) if group.products else _tile_rows(group, costs, most_rows)


def _evened(extent: int, most: int, multiple: int) -> int:
    """A size of about `most` that leaves no sliver at the end."""
    size = min(most, typical(extent)) if is_symbolic(extent) else -(-extent // -(-extent // most))
    return int(min(at_most(extent), -(-size // multiple) * multiple if size >= multiple else size))


def _footprint(member: Definition, accesses: Accesses, costs: CostModel) -> int:
    """The size of its domain. But a reduction over small windows reads the same few elements again and again."""
    size, results = typical(member.size), typical(member.node.size)
    if not member.kept or member.split or size > costs.small_window * results:
        return size
    return min(size, max(typical(node.size) for node in (member.node, *accesses.reads)))


def _tile_rows(group: Group, costs: CostModel, most_rows: int) -> Tiling:
    rows, accesses = typical(group.rows), group.members.values()
    extents = extents_between(1, group.rows, sorted((cut for found in accesses for cut in found.breaks), key=typical))
    elements = costs.reducing_tile if any(member.kept and member.fuses for member in group.members) else costs.map_tile
    budget = elements // (max(_footprint(*member, costs) for member in group.members.items()) // rows)
    if any(member.split for member in group.members):
        budget = max(budget, rows // costs.most_partials, min(rows // 16, costs.fewest_rows_to_a_partial))
        budget = max(budget, costs.outer_run * is_symbolic(group.rows))  # or the partials could be most of the input
    budget = min(budget, most_rows)

    # A transpose or a column sum reads along an outer axis. Give that axis whole cache lines first.
    outer = {cut for member, found in group.members.items() for cut in found.contiguous if cut != member.size}
    ends = itertools.accumulate(extents, lambda a, b: a * b)
    sizes = [
        min(typical(extent), costs.outer_run, most_rows) if end in outer else 1
        for extent, end in zip(extents, ends, strict=True)
    ]
    for axis in reversed(range(len(extents))):
        most = max(sizes[axis], budget * sizes[axis] // math.prod(sizes))
        sizes[axis] = _evened(extents[axis], most, 32 if most >= 32 else 8)
    return Tiling(extents, sizes)


def _tile_matmul(group: Group, backend: Backend) -> Tiling:
    """Large tiles pack each operand less often, but there must be enough of them for the threads."""
    costs, product = backend.costs, group.products[0]
    smallest, largest = costs.smallest_matmul_tile, costs.matmul_tile
    extents = [product.matrices, *product.domain[-3:-1]]
    (matrices, rows, columns), inner = map(typical, extents), typical(product.domain[-1])
    whole_rows, packs = group.rows != product.node.size, not all(is_packed(x.node.inputs[1]) for x in group.products)
    if rows <= costs.few_decoding_rows and not whole_rows and _decodes_rows(product.node.inputs[1]):
        count = costs.balanced_threads * -(-columns * inner // (costs.balanced_threads * costs.small_matmul))
        return Tiling(extents, [1, rows, _evened(extents[2], max(costs.outer_run, -(-columns // count)), 8)])
    narrowest, widest = costs.thin_tile_widths if packs and rows <= costs.few_rows else (smallest[1], largest[1])
    height, width = min(rows, largest[0]), columns if whole_rows else min(columns, widest)
    if whole_rows:
        longest = max(typical(member.node.size) for member in group.members) // typical(group.rows)
        height = min(height, max(smallest[0], math.prod(largest) // longest))

    while matrices * -(-rows // height) * -(-columns // width) < costs.enough_matmul_tiles:
        can_shorten = height >= 2 * smallest[0]
        can_narrow = width >= 2 * narrowest and not whole_rows
        if height * width * inner <= costs.small_matmul or not (can_shorten or can_narrow):
            break
        if can_narrow and (2 * width > height or not can_shorten):
            width = -(-width // 2)
        else:
            height = -(-height // 2)

    # A tile that is narrower than a panel would waste lanes, and could not read frozen panels where they lie.
    sizes = [1, _evened(extents[1], height, 6), max(_evened(extents[2], width, 64), min(width, 64))]
    if matrices * rows * columns * inner > 4 * costs.small_matmul and not any(map(is_symbolic, extents)):
        sizes = _balanced(extents, sizes, product.node.dtype, whole_rows, packs, backend)
    return Tiling(extents[:2], sizes[:2]) if whole_rows else Tiling(extents, sizes)


def _decodes_rows(right: Node) -> bool:
    """Whether each column is decoded from a run of memory, so that a narrow tile loses nothing."""
    return any(node.op is p.permute for node in decoding(right))


def _balanced(
    extents: list[int], sizes: list[int], dtype: DType, whole_rows: bool, packs: bool, backend: Backend
) -> list[int]:
    """Slightly smaller tiles, if that ends sooner. With 5 tiles, or one of twice the size, some threads must wait."""
    (matrices, rows, columns), (_, height, width), costs = extents, sizes, backend.costs
    panel = max(backend.register_tile(dtype, rows, columns)[1], ALIGNMENT // dtype.itemsize)
    start = costs.rows_to_start_a_tile[packs] * backend.lanes(FLOAT32)  # wider vectors do not make memory faster

    def choices(extent: int, size: int, multiples: Sequence[int]) -> list[int]:
        counts = range(fewest := -(-extent // size), fewest + costs.balanced_threads)
        return [size, *(min(extent, -(-extent // (count * n)) * n) for count in counts for n in multiples)]

    def duration(sizes: tuple[int, int]) -> float:
        height, width = sizes
        count, strip = matrices * -(-rows // height) * -(-columns // width), backend.register_tile(dtype, *sizes)[0]
        along_rows = -(-height // strip) * (strip + costs.rows_to_load_a_panel) + start
        rounds = sum(-(-count // threads) * threads for threads in (2, costs.balanced_threads))
        return rounds * along_rows * (width + -width % panel + costs.columns_to_start_a_tile)

    widths = [width] if whole_rows else choices(columns, width, [panel])
    return [1, *min(itertools.product(choices(rows, height, [6, 1]), widths), key=duration)]
