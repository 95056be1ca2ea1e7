"""A schedule, in Halide's sense: every choice about how a graph runs, apart from what it computes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..ir import Graph, Node, least, literal
from ..ir.text import name_nodes
from ..loops.index import Index, Var, flatten
from ..loops.ir import Loop
from ..loops.refusals import Refusal
from ..primitives.shapes import behind_reshapes
from .accesses import Accesses
from .definitions import Definition, Product, finest
from .flash_attention import Attention


class Axis:
    """One axis of a kernel's grid, as `tile` * size + `step`."""

    def __init__(self, extent: int, size: int) -> None:
        self.tile, self.step = Var(-(-extent // size)), Var(size)
        self.extent, self.size = extent, size
        self.step.ragged = (self.tile, size, -extent % size) if extent % size else None
        self.index = Index.of(self.tile) * size + Index.of(self.step)
        self.loop = Loop(self.step, Index.of(self.tile) * -size + extent if extent % size else None)


class Tiling:
    """With `workers`, that many threads at most share the tiles along the last axis, each taking its own in order."""

    def __init__(self, extents: list[int], sizes: list[int], workers: int = 0) -> None:
        self.axes = list(map(Axis, extents, sizes))
        self.rows = math.prod(extents)
        self.rows_in_tile = math.prod(sizes)
        self.grid = tuple(axis.tile for axis in self.axes if axis.tile.extent != 1)
        self.tiles = math.prod(var.extent for var in self.grid)
        self.tile_number = flatten(list(map(Index.of, self.grid)), [var.extent for var in self.grid])
        self.row = flatten([axis.index for axis in self.axes], extents)
        self.row_in_tile = flatten([Index.of(axis.step) for axis in self.axes], sizes)
        self.grid_stride = Var(least(workers, self.axes[-1].tile.extent)) if workers else None
        if self.grid_stride:
            self.grid = tuple(
                var for var in (*(axis.tile for axis in self.axes[:-1]), self.grid_stride) if var.extent != 1
            )


@dataclass(eq=False)
class Group:
    """The definitions of one kernel, in running order."""

    number: int
    cuts: set[int]  # the numbers of rows that suit every member
    members: dict[Definition, Accesses] = field(default_factory=dict)
    successors: dict[Group, None] = field(default_factory=dict)
    begun_at: int = 0  # after this many matmuls
    refusals: dict[Node, Refusal] = field(default_factory=dict)  # why it did not join the writer of each of these
    tiling: Tiling | None = None  # None for a step that is no kernel of ours

    @property
    def rows(self) -> int:
        return finest(self.cuts)

    @property
    def products(self) -> list[Product]:
        return [member for member in self.members if isinstance(member, Product)]

    @property
    def attention(self) -> Attention | None:
        return next(iter(self.members)).attention


@dataclass(eq=False)
class Schedule:
    """The passes fill this in turn: `storage.py`, `fusion.py`, `order.py` and `tiling.py`."""

    graph: Graph
    stored: set[Node]  # any other node is inlined into its readers
    groups: list[Group] = field(default_factory=list)

    def read_between_groups(self) -> set[Node]:
        """The stored nodes that one group leaves for another, or for a check."""
        found = {behind_reshapes(effect.inputs[0]) for effect in self.graph.effects}
        for group in self.groups:
            own = {member.node for member in group.members}
            found.update(node for accesses in group.members.values() for node in accesses.reads if node not in own)
        return found

    def lines(self) -> Iterator[str]:
        """Nodes have their names in the optimised graph."""
        names = name_nodes(self.graph)
        in_memory = self.read_between_groups().union(map(behind_reshapes, self.graph.outputs))
        for number, group in enumerate(self.groups):
            axes = group.tiling.axes if group.tiling else []
            rows, tile = (" x ".join(str(getattr(axis, part)) for axis in axes) or 1 for part in ("extent", "size"))
            yield f"group {number}: " + (f"{rows} rows, in tiles of {tile}" if group.tiling else "not tiled")
            for member, accesses in group.members.items():
                node = member.node
                inlined = ", ".join(names[x] for x in accesses.inlined if x is not node and x.op is not literal)
                home = "in memory" if node in in_memory else "in the tile"
                yield f"  {names[node]}: {node.type} = {node.op}, {home}" + f", inlining {inlined}" * bool(inlined)
            yield from (f"  apart from {names[node]}: {refusal}" for node, refusal in group.refusals.items())
