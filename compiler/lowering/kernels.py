"""Turns one fused group into a kernel of the loop IR.

    before:  e = exp(x)      s = sum(e)      y = e / s
    after:   for i: tile0[i] = exp(x[i]), tile1 = sum(...)      for i: y[i] = tile0[i] / tile1

Definitions that loop alike share a stage, and hand values on in registers. A value that a later stage reads goes to a
scratch tile, and only one that another kernel reads goes to memory.
"""

import itertools
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import mul
from typing import Any

from .. import primitives as p
from ..backend import Backend
from ..ir import INT64, Node, is_symbolic, least, typical
from ..loops.elements import Elements, probe
from ..loops.index import ZERO, Expr, Index, Var, flatten, unflatten
from ..loops.ir import (
    Apply,
    Buffer,
    Constant,
    GridStride,
    Kernel,
    Load,
    Loop,
    Matmul,
    Nest,
    Order,
    Sort,
    Stage,
    Store,
    as_index,
)
from ..primitives.shapes import behind_reshapes
from ..schedule.accesses import Accesses, analyse
from ..schedule.definitions import Along, Copy, Definition, Product, Reduce, Scatter
from ..schedule.schedule import Group, Tiling
from ..schedule.tiling import extents_between
from .masked_columns import COLUMNS, blocks_in_reach

Members = dict[Definition, Accesses]


@dataclass(frozen=True)
class _Tile:
    """The part of a node that one tile computes."""

    definition: Definition
    buffer: Buffer
    row_start: Index  # of the current row, in `buffer`
    stride: int = 1  # along a row


class KernelLowering:
    def __init__(
        self, group: Group, tiling: Tiling, memory: Mapping[Node, Buffer], stored: Container[Node], backend: Backend
    ) -> None:
        """`memory` has the buffer of each node that outlives its kernel; of a split reduction, that of its partials."""
        self.group, self.tiling, self.memory, self.stored, self.backend = group, tiling, memory, stored, backend
        self.tiles: dict[Node, _Tile] = {}
        self.windows: dict[tuple[Buffer, int, int], Buffer] = {}
        self.reach: Index | None = None
        self.prologue: list[Stage] = []
        self.epilogue: list[Stage] = []

    def kernel(self) -> Kernel:
        stages: list[Stage] = [*self.find_reach()]
        plan = self.plan_stages()
        for position, members in enumerate(plan):
            read_later = {node for later in plan[position + 1 :] for found in later.values() for node in found.reads}
            first = next(iter(members))
            if isinstance(first, Product):
                stages.append(self.matmul(first))
            else:
                nest = self.nest(members, read_later)
                stages.append(
                    _as_sort(nest, first.node) if isinstance(first, Along) and first.node.op is not p.cumsum else nest
                )
        nodes = {node for member, found in self.group.members.items() for node in (member.node, *found.inlined)}
        is_whole = first.node.op is p.scatter if isinstance(first, Copy) else first.node.op is p.copy
        is_copy = is_whole and len(self.group.members) == 1 and behind_reshapes(first.node.inputs[0]) in self.stored
        grid_stride = None
        if start := self.tiling.grid_stride:
            grid_stride = GridStride(self.tiling.axes[-1].tile, Index.of(start), start.extent, tuple(stages))
        stages = [*self.prologue, *stages, *self.epilogue]
        in_order = tuple(sorted(nodes, key=lambda node: node.serial))
        return Kernel(self.tiling.grid, tuple(stages), in_order, is_copy, grid_stride)

    def find_reach(self) -> Iterator[Nest]:
        """If a mask hides the attention's last columns, a stage that finds where a tile's loops can stop."""
        attention, own = self.group.attention, {member.node for member in self.group.members}
        if not (attention and attention.exits <= own and attention.values.isdisjoint(self.memory)):
            return
        blocks = blocks_in_reach(attention)
        if blocks is None or not own.isdisjoint(node for node, _ in probe(blocks, self.stored)[2]):
            return
        column, reach = Var(blocks.shape[-1]), Buffer(blocks.dtype, 1, is_scratch=True)
        at = (*unflatten(self.tiling.row, blocks.shape[:-1]), Index.of(column))
        value = Elements(self.stored, self.load).read(blocks, at)
        loops = [replace(loop, order=Order.REDUCING) for loop in (self.tiling.axes[-1].loop, Loop(column))]
        yield Nest(tuple(loops), (Store(reach, ZERO, value, p.reduce_max),))
        most = -(-column.extent // COLUMNS)
        self.reach = as_index(Apply(p.cast, (Load(reach, ZERO),), INT64, {"dtype": INT64}), 1, most) * COLUMNS

    def limit(self, member: Definition) -> Index | None:
        """Of the loop along the attention's rows."""
        return self.reach if member.attention else None

    def plan_stages(self) -> list[Members]:
        """Put each definition in the earliest stage that it can share, or else in a new one."""
        members = dict(self.group.members)
        for product in self.group.products:
            if product.node in self.memory and not product.split:  # a matmul only ever writes its tile
                copy = Copy(product.node, product.node)
                members[copy] = analyse(copy, self.stored, {})

        stages: list[Members] = []
        for definition, accesses in members.items():
            earliest = 0
            for position, stage in enumerate(stages):
                for source in (member for member in stage if member.node in accesses.reads):
                    pointwise = type(source) is Definition and accesses.reads[source.node] == source.size
                    earliest = max(earliest, position if pointwise else position + 1)
            alike = (stage for stage in stages[earliest:] if _loop_alike([*stage, definition]))
            shared = next((x for x in alike if self.limit(next(iter(x))) is self.limit(definition)), None)
            if shared is None:
                stages.append({definition: accesses})
            else:
                shared[definition] = accesses
        return stages

    def nest(self, members: Members, read_later: set[Node]) -> Nest:
        tiling = self.tiling
        leader = max(members, key=lambda member: member.kept is not None)
        breaks = [
            *(leader.kept or ()),
            *sorted((cut for found in members.values() for cut in found.breaks), key=typical),
        ]
        if isinstance(leader, Along) or self.limit(leader):  # one loop, even if that leaves a division
            breaks = []
        extents = extents_between(tiling.rows, leader.size, breaks)
        inner = [Loop(Var(extent), self.limit(leader)) for extent in extents]
        point = flatten([tiling.row, *(Index.of(loop.var) for loop in inner)], [tiling.rows, *extents])

        in_registers: dict[Node, Expr] = {}
        elements = Elements(self.stored, lambda node, offset: in_registers.get(node) or self.load(node, offset))
        stores = []
        for member in members:
            (value, *more), place = member.body(elements, unflatten(point, member.domain))
            if type(member) is Definition:
                in_registers[member.node] = value
            if member.node in self.memory or member.node in read_later:
                stores.append(first := self.store(member, place, value))
                stores += [Store(first.buffer, first.index + n, x) for n, x in enumerate(more, start=1)]  # of a stack

        ends = itertools.accumulate([*(axis.extent for axis in tiling.axes), *extents], mul)
        loops = zip([*(axis.loop for axis in tiling.axes), *inner], ends, strict=True)
        return Nest(
            tuple(replace(loop, order=leader.order(end)) for loop, end in loops if loop.var.extent != 1), tuple(stores)
        )

    def matmul(self, product: Product) -> Matmul:
        node, (batch, tiled_rows, *tiled_columns) = product.node, self.tiling.axes
        axes = [(Loop(var), Index.of(var)) for var in map(Var, product.shape[-3:])]  # the row, the column, the inner
        axes[2 if product.split else 0] = tiled_rows.loop, tiled_rows.index
        if tiled_columns:
            axes[1] = tiled_columns[0].loop, tiled_columns[0].index
        loops, at = map(list, zip(*axes, strict=True))
        if product.attention:
            along = 0 if product.split else 2 if node in product.attention.exits else 1
            loops[along] = replace(loops[along], limit=self.reach)
        rows, columns, inner = loops
        elements = Elements(self.stored, self.load)
        left, right = product.factors(elements, (*unflatten(batch.index, node.shape[:-2]), *at))

        strip, panel = self.backend.register_tile(node.dtype, rows.var.extent, columns.var.extent)
        height, width = -(-rows.var.extent // strip) * strip, -(-columns.var.extent // panel) * panel
        buffer = Buffer(node.dtype, height * width, is_scratch=True)
        if product.split:
            self.sum_across_tiles(node, buffer, width)
        else:
            start = Index.of(rows.var) * width + (Index.of(columns.var) if tiled_columns else 0)
            self.tiles[node] = _Tile(product, buffer, start)
        return Matmul(rows, columns, replace(inner, order=Order.REDUCING), left, right, buffer, width, product.split)

    def sum_across_tiles(self, node: Node, total: Buffer, width: int) -> None:
        """`total` starts from zero, and ends as this grid-stride loop's part of one matrix of `node`."""
        each = Var(total.size)
        self.prologue.append(Nest((Loop(each),), (Store(total, Index.of(each), Constant(node.dtype.scalar(0))),)))
        assert self.tiling.grid_stride
        batch, variables = self.tiling.axes[0], list(map(Var, node.shape[-2:]))
        row, column = map(Index.of, variables)
        loops = tuple(Loop(var) for var in variables if var.extent != 1)
        place = flatten([batch.index, row, column], [batch.extent, *node.shape[-2:]])
        place += Index.of(self.tiling.grid_stride) * node.size
        self.epilogue.append(Nest(loops, (Store(self.memory[node], place, Load(total, row * width + column)),)))

    def load(self, node: Node, offset: Index) -> Load:
        if node in self.tiles:
            return Load(*self.in_tile(node, offset))
        return Load(*self.in_memory(node, offset))

    def store(self, member: Definition, place: Index, value: Expr) -> Store:
        node = member.node
        reduction = node.op if isinstance(node.op, p.Reduction) else p.reduce_sum if node.op is p.cumsum else None
        if isinstance(member, Reduce) and member.split:
            return Store(self.memory[node], self.tiling.tile_number * node.size + place, value, reduction)
        if node in self.memory:
            accumulate = isinstance(member, Scatter) and node.params["accumulate"]
            return Store(*self.in_memory(node, place), value, reduction, accumulate)
        length = node.size // self.tiling.rows
        buffer = Buffer(node.dtype, self.tiling.rows_in_tile * length, is_scratch=True)
        if member.is_transposed and member.axes[-1] != node.ndim - 1:  # vectors will run across the rows
            self.tiles[node] = _Tile(member, buffer, self.tiling.row_in_tile, self.tiling.rows_in_tile)
        else:
            self.tiles[node] = _Tile(member, buffer, self.tiling.row_in_tile * length)
        return Store(*self.in_tile(node, place), value, reduction)

    def in_tile(self, node: Node, offset: Index) -> tuple[Buffer, Index]:
        tile, length = self.tiles[node], node.size // self.tiling.rows
        along_row = tile.definition.turn_of(offset)
        if self.tiling.rows != 1:  # fusion has shown that the element lies in the current row
            along_row = (along_row - self.tiling.row * length).bounded(0, length - 1)
        return tile.buffer, tile.row_start + along_row * tile.stride

    def in_memory(self, node: Node, offset: Index) -> tuple[Buffer, Index]:
        buffer, start = self.memory[node], least(offset.constant, offset.low)
        if is_symbolic(start) or start <= 0 or not offset.lies_within(buffer.size):
            return buffer, offset
        window = Buffer(buffer.dtype, offset.high + 1 - start, base=buffer, start=start)
        return self.windows.setdefault((buffer, start, window.size), window), offset - start


def _as_sort(nest: Nest, node: Node) -> Sort:
    """From the nest that would copy the keys to where the result goes."""
    (store,) = nest.stores
    *rows, along = nest.loops if node.inputs[0].shape[node.params["axis"]] != 1 else (*nest.loops, Loop(Var(1)))
    options: dict[str, Any] = {"descending": False} | {
        name: value for name, value in node.params.items() if name != "axis"
    }
    gives_keys = node.op is p.sort or "run" in options
    return Sort(tuple(rows), along, store.value, store.buffer, store.index, gives_keys=gives_keys, **options)


def _loop_alike(members: list[Definition]) -> bool:
    if any(isinstance(member, Product) for member in members) or len({member.size for member in members}) > 1:
        return False
    patterns = {member.kept for member in members}
    if len(patterns) == 1:
        return True
    # A column sum runs down the columns, which is the wrong order for a map's stores.
    reducing = [kept for kept in patterns if kept]
    return len(reducing) == 1 and (reducing[0][1] != members[0].size or reducing[0][0] == reducing[0][1])
