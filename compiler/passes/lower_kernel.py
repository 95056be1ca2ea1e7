"""Turn one group of definitions into a kernel of the loop IR.

Definitions that loop alike share a stage, and hand values on in registers. A value that a later stage reads goes to a
scratch tile, and only one that another kernel reads goes to memory.
"""

import itertools
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from operator import mul

from .. import primitives as p
from ..cpu.target import Target
from ..cuda.target import Gpu
from ..graph import Node
from ..loops.elements import Elements
from ..loops.index import Expr, Index, Var, flatten, unflatten
from ..loops.ir import Buffer, Kernel, Load, Loop, Matmul, Nest, Order, Sort, Stage, Store
from .accesses import Accesses, analyse
from .definitions import Along, Copy, Definition, Product, Reduce, Scatter
from .fuse import Group
from .storage import behind_reshapes
from .tile import Tiling, extents_between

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
        self, group: Group, tiling: Tiling, memory: Mapping[Node, Buffer], stored: Container[Node], target: Target | Gpu
    ) -> None:
        """`memory` has the buffer of each node that outlives its kernel; of a split reduction, that of its partials."""
        self.group, self.tiling, self.memory, self.stored, self.target = group, tiling, memory, stored, target
        self.tiles: dict[Node, _Tile] = {}
        self.windows: dict[tuple[Buffer, int], Buffer] = {}

    def kernel(self) -> Kernel:
        schedule = self.schedule()
        stages: list[Stage] = []
        for position, members in enumerate(schedule):
            read_later = {
                node for later in schedule[position + 1 :] for found in later.values() for node in found.reads
            }
            first = next(iter(members))
            if isinstance(first, Product):
                stages.append(self.matmul(first))
            else:
                nest = self.nest(members, read_later)
                stages.append(_as_sort(nest, first.node) if first.node.op is p.argsort else nest)
        nodes = {node for member, found in self.group.members.items() for node in (member.node, *found.inlined)}
        is_copy = (
            isinstance(first, Copy) and first.node.op is p.scatter and behind_reshapes(first.source) in self.stored
        )
        return Kernel(self.tiling.grid, tuple(stages), tuple(sorted(nodes, key=lambda node: node.serial)), is_copy)

    def schedule(self) -> list[Members]:
        """Put each definition in the earliest stage that it can share, or else in a new one."""
        members = dict(self.group.members)
        for product in self.group.products:
            if product.node in self.memory:  # a matmul only ever writes its tile
                copy = Copy(product.node, product.node)
                members[copy] = analyse(copy, self.stored, {})

        stages: list[Members] = []
        for definition, accesses in members.items():
            earliest = 0
            for position, stage in enumerate(stages):
                for source in (member for member in stage if member.node in accesses.reads):
                    pointwise = type(source) is Definition and accesses.reads[source.node] == source.size
                    earliest = max(earliest, position if pointwise else position + 1)
            shared = next((stage for stage in stages[earliest:] if _loop_alike([*stage, definition])), None)
            if shared is None:
                stages.append({definition: accesses})
            else:
                shared[definition] = accesses
        return stages

    def nest(self, members: Members, read_later: set[Node]) -> Nest:
        tiling = self.tiling
        leader = max(members, key=lambda member: member.kept is not None)
        breaks = [*(leader.kept or ()), *sorted(cut for found in members.values() for cut in found.breaks)]
        if isinstance(leader, Along):  # one loop, even if that leaves a division
            breaks = []
        extents = extents_between(tiling.rows, leader.size, breaks)
        inner = [Loop(Var(extent)) for extent in extents]
        point = flatten([tiling.row, *(Index.of(loop.var) for loop in inner)], [tiling.rows, *extents])

        in_registers: dict[Node, Expr] = {}
        elements = Elements(self.stored, lambda node, offset: in_registers.get(node) or self.load(node, offset))
        stores = []
        for member in members:
            (value,), place = member.body(elements, unflatten(point, member.domain))
            if type(member) is Definition:
                in_registers[member.node] = value
            if member.node in self.memory or member.node in read_later:
                stores.append(self.store(member, place, value))

        ends = itertools.accumulate([*(axis.extent for axis in tiling.axes), *extents], mul)
        loops = zip([*(axis.loop for axis in tiling.axes), *inner], ends, strict=True)
        return Nest(
            tuple(replace(loop, order=leader.order(end)) for loop, end in loops if loop.var.extent > 1), tuple(stores)
        )

    def matmul(self, product: Product) -> Matmul:
        node, (batch, rows, *tiled_columns) = product.node, self.tiling.axes
        columns = tiled_columns[0].loop if tiled_columns else Loop(Var(node.shape[-1]))
        column = tiled_columns[0].index if tiled_columns else Index.of(columns.var)
        inner = Loop(Var(product.domain[-1]), order=Order.REDUCING)
        index = (*unflatten(batch.index, node.shape[:-2]), rows.index, column, Index.of(inner.var))
        (left, right), _ = product.body(Elements(self.stored, self.load), index)

        assert isinstance(self.target, Target)
        strip, panel = self.target.register_tile(node.dtype, rows.size, columns.var.extent)
        height, width = -(-rows.size // strip) * strip, -(-columns.var.extent // panel) * panel
        buffer = Buffer(node.dtype, height * width, is_scratch=True)
        start = Index.of(rows.step) * width + (Index.of(columns.var) if tiled_columns else 0)
        self.tiles[node] = _Tile(product, buffer, start)
        return Matmul(rows.loop, columns, inner, left, right, buffer, width)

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
        if self.tiling.rows > 1:  # fusion has shown that the element lies in the current row
            along_row = (along_row - self.tiling.row * length).bounded(0, length - 1)
        return tile.buffer, tile.row_start + along_row * tile.stride

    def in_memory(self, node: Node, offset: Index) -> tuple[Buffer, Index]:
        buffer, start = self.memory[node], min(offset.constant, offset.low)
        if start <= 0 or not offset.lies_within(buffer.size):
            return buffer, offset
        window = Buffer(buffer.dtype, buffer.size - start, base=buffer, start=start)
        return self.windows.setdefault((buffer, start), window), offset - start


def _as_sort(nest: Nest, node: Node) -> Sort:
    """From the nest that would copy the keys to where the result goes."""
    (store,) = nest.stores
    *rows, along = nest.loops if node.shape[node.params["axis"]] > 1 else (*nest.loops, Loop(Var(1)))
    return Sort(tuple(rows), along, store.value, store.buffer, store.index, node.params["descending"])


def _loop_alike(members: list[Definition]) -> bool:
    if any(isinstance(member, Product) for member in members) or len({member.size for member in members}) > 1:
        return False
    patterns = {member.kept for member in members}
    if len(patterns) == 1:
        return True
    # A column sum runs down the columns, which is the wrong order for a map's stores.
    reducing = [kept for kept in patterns if kept]
    return len(reducing) == 1 and (reducing[0][1] < members[0].size or reducing[0][0] == reducing[0][1])
