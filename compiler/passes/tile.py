"""Divide a group's rows into tiles.

Tiles depend on shapes alone, never on the number of threads, so a program gives the same bits however it is shared out.
"""

import itertools
import math
from collections.abc import Iterable

from ..cpu.target import FEW_ROWS
from ..limits import Limits
from ..loops.index import Index, Var, flatten
from ..loops.ir import Loop
from .fuse import Group

_CACHE_LINES = 32  # elements along a contiguous axis, when that is not the last one

_MATMUL_TILE = (288, 256)
_SMALLEST_MATMUL_TILE = (48, 64)
_THIN_TILE_WIDTHS = (384, 2048)  # so that the right operand is read in long runs
_ENOUGH_MATMUL_TILES = 8
_BULGE_ROWS = 48
_SMALL_MATMUL = 2**17  # multiplications that are not worth dividing


class Axis:
    """One axis of a kernel's grid, as `tile` * size + `step`."""

    def __init__(self, extent: int, size: int) -> None:
        self.tile, self.step = Var(-(-extent // size)), Var(size)
        self.extent, self.size = extent, size
        self.step.ragged = (self.tile, size, -extent % size) if extent % size else None
        self.index = Index.of(self.tile) * size + Index.of(self.step)
        self.loop = Loop(self.step, Index.of(self.tile) * -size + extent if extent % size else None)


class Tiling:
    """With `sweeps`, that many threads at most share the tiles along the last axis, each taking its own in order."""

    def __init__(self, extents: list[int], sizes: list[int], sweeps: int = 0) -> None:
        self.axes = list(map(Axis, extents, sizes))
        self.rows = math.prod(extents)
        self.rows_in_tile = math.prod(sizes)
        self.grid = tuple(axis.tile for axis in self.axes if axis.tile.extent > 1)
        self.tiles = math.prod(var.extent for var in self.grid)
        self.tile_number = flatten(list(map(Index.of, self.grid)), [var.extent for var in self.grid])
        self.row = flatten([axis.index for axis in self.axes], extents)
        self.row_in_tile = flatten([Index.of(axis.step) for axis in self.axes], sizes)
        self.sweep = Var(min(sweeps, self.axes[-1].tile.extent)) if sweeps else None
        if self.sweep:
            self.grid = tuple(var for var in (*(axis.tile for axis in self.axes[:-1]), self.sweep) if var.extent > 1)


def extents_between(start: int, stop: int, breaks: Iterable[int]) -> list[int]:
    """The loops from one cut to another, with a boundary at each break that fits with the earlier ones."""
    chosen = {start, stop}
    for cut in breaks:
        if start < cut < stop and all(max(cut, other) % min(cut, other) == 0 for other in chosen):
            chosen.add(cut)
    return [after // before for before, after in itertools.pairwise(sorted(chosen))]


def tile(group: Group, limits: Limits, most_rows: int = 2**62) -> Tiling:
    if group.bulge and group.products:
        matrices, rows = group.products[0].matrices, group.products[0].height
        return Tiling([matrices, rows], [1, _evened(rows, _BULGE_ROWS, 12)], -(-_ENOUGH_MATMUL_TILES // matrices))
    return _tile_matmul(group) if group.products else _tile_rows(group, limits, most_rows)


def _evened(extent: int, most: int, multiple: int) -> int:
    """A size of about `most` that leaves no sliver at the end."""
    size = -(-extent // -(-extent // most))
    return min(extent, -(-size // multiple) * multiple if size >= multiple else size)


def _tile_rows(group: Group, limits: Limits, most_rows: int) -> Tiling:
    rows, accesses = group.rows, group.members.values()
    extents = extents_between(1, rows, sorted(cut for found in accesses for cut in found.breaks))
    elements = (
        limits.reducing_tile if any(member.kept and member.fuses for member in group.members) else limits.map_tile
    )
    budget = elements // (max(member.size for member in group.members) // rows)
    if any(member.split for member in group.members):
        budget = max(budget, rows // limits.most_partials, min(rows // 16, limits.fewest_rows_to_a_partial))
    budget = min(budget, most_rows)

    # A transpose or a column sum reads along an outer axis. Give that axis whole cache lines first.
    outer = {cut for member, found in group.members.items() for cut in found.contiguous if cut < member.size}
    ends = itertools.accumulate(extents, lambda a, b: a * b)
    sizes = [
        min(extent, _CACHE_LINES, most_rows) if end in outer else 1 for extent, end in zip(extents, ends, strict=True)
    ]
    for axis in reversed(range(len(extents))):
        most = max(sizes[axis], budget * sizes[axis] // math.prod(sizes))
        sizes[axis] = _evened(extents[axis], most, 32 if most >= 32 else 8)
    return Tiling(extents, sizes)


def _tile_matmul(group: Group) -> Tiling:
    """Large tiles pack each operand less often, but there must be enough of them for the threads."""
    product = group.products[0]
    *_, rows, columns, inner = product.domain
    whole_rows = group.rows < product.node.size
    narrowest, widest = _THIN_TILE_WIDTHS if rows <= FEW_ROWS else (_SMALLEST_MATMUL_TILE[1], _MATMUL_TILE[1])
    height, width = min(rows, _MATMUL_TILE[0]), columns if whole_rows else min(columns, widest)
    if whole_rows:
        longest = max(member.node.size for member in group.members) // group.rows
        height = min(height, max(_SMALLEST_MATMUL_TILE[0], math.prod(_MATMUL_TILE) // longest))

    while product.matrices * -(-rows // height) * -(-columns // width) < _ENOUGH_MATMUL_TILES:
        can_shorten = height >= 2 * _SMALLEST_MATMUL_TILE[0]
        can_narrow = width >= 2 * narrowest and not whole_rows
        if height * width * inner <= _SMALL_MATMUL or not (can_shorten or can_narrow):
            break
        if can_narrow and (2 * width > height or not can_shorten):
            width = -(-width // 2)
        else:
            height = -(-height // 2)

    extents, sizes = [product.matrices, rows, columns], [1, _evened(rows, height, 6), _evened(columns, width, 64)]
    return Tiling(extents[:2], sizes[:2]) if whole_rows else Tiling(extents, sizes)
