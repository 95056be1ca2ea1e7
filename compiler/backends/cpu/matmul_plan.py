"""Decides how a matmul stage is blocked, and which of its operands are packed."""

import math

from ...costs import CostModel, at_most
from ...ir import INT64, divides, is_symbolic, surely, typical
from ...llvm.scope import may_be_ragged
from ...loops.index import Expr, Index, Var, ordered
from ...loops.ir import ALIGNMENT, GridStride, Load, Loop, Matmul, Recurrence, aligned, writes
from .epilogues import Sums
from .operands import main_load, runs_along
from .strips import is_regular
from .target import Target

_STREAMS = 8  # rows of a large operand that are read side by side
STRIP_LANES = 8  # a packed strip of rows is padded to this, to be written as one vector


def inner_part(index: Index, inner: Var) -> Index:
    return Index({term: factor for term, factor in index.terms.items() if inner in term.variables})


def _is_tabled(stage: Matmul) -> bool:
    """Whether the left operand lies at one offset for the row plus an irregular one for the inner step.

    The windows of a convolution do. A table of the second offsets then serves every row.
    """
    left, inner = stage.left, stage.inner.var
    if not isinstance(left, Load) or left.guarded or left.index.stride(inner) is not None:
        return False
    return all(stage.rows.var not in term.variables for term in inner_part(left.index, inner).terms)


def _collides(stage: Matmul, panel: int, costs: CostModel) -> bool:
    """Whether a strip's elements fall in so few of the cache's sets that each of many panels would fetch them again."""
    assert isinstance(stage.left, Load)
    step = typical(stage.left.index.terms.get(stage.inner.var, 0)) * stage.left.dtype.itemsize
    return step != 0 and step % costs.colliding_stride == 0 and typical(stage.columns.var.extent) >= 4 * panel


def _reads_right_in_place(stage: Matmul, panel: int, costs: CostModel) -> bool:
    right = stage.right
    if not isinstance(right, Load):  # each strip would decode it again
        return at_most(stage.rows.var.extent) <= costs.few_decoding_rows and runs_along(right, stage.columns.var)
    if right.guarded:
        return False
    if right.index.stride(stage.columns.var) != 1 or not (stride := right.index.stride(stage.inner.var)):
        return False
    span = abs(typical(stride)) * at_most(stage.inner.var.extent) * right.dtype.itemsize
    return at_most(stage.rows.var.extent) <= costs.few_rows or (
        span <= costs.first_cache and not may_be_ragged(stage.columns, panel)
    )


def _is_prepacked(stage: Matmul, panel: int) -> bool:
    """Whether the right operand lies in memory as packing would leave it, padding included."""
    right, columns, inner = stage.right, stage.columns.var, stage.inner.var
    if not isinstance(right, Load) or right.guarded or not divides(panel, right.buffer.size):
        return False
    is_one_panel = right.index.stride(inner) == panel and right.index.starts_whole_vectors(columns, panel)
    return (is_one_panel and surely(columns.extent <= panel)) or right.index.panel_width(columns, inner) == panel


def _suits_dot_products(stage: Matmul, costs: CostModel) -> bool:
    inner, operands = stage.inner.var, (stage.left, stage.right)
    is_plain = all(not (isinstance(x, Load) and x.guarded) and runs_along(x, inner) for x in operands)
    most_rows = costs.few_dot_rows if all(isinstance(x, Load) for x in operands) else costs.few_decoding_rows
    is_thin = at_most(stage.rows.var.extent) <= most_rows and stage.result.dtype.kind == "f"
    is_deep = costs.dot_depths[0] <= typical(inner.extent) and at_most(inner.extent) <= costs.dot_depths[1]
    return is_plain and is_thin and is_deep and not stage.accumulate and not stage.inner.limit


def _suits_pairs(stage: Matmul, costs: CostModel) -> bool:
    """Whether the left operand's elements at each even inner step and the next are neighbours in memory."""
    assert isinstance(stage.left, Load)
    inner, index = stage.inner, stage.left.index
    is_deep = typical(inner.var.extent) >= costs.paired_depth
    return (
        is_deep and stage.result.dtype.kind == "f" and index.terms.get(inner.var) == 1 and is_regular(inner, 2, index)
    )


def _tallest_strip(stage: Matmul, fewest: int, most: int) -> int:
    """More rows than usual need equal gaps, since there are too few registers for an address each."""
    assert isinstance(stage.left, Load)
    return next((n for n in range(most, fewest, -1) if is_regular(stage.rows, n, stage.left.index)), fewest)


def _edge_width(columns: Loop, panel: int, lanes: int) -> int:
    """A narrower width for the last panel, or 0 if it would not save a sixteenth of the work."""
    total = columns.limit.constant if columns.limit else columns.var.extent
    if is_symbolic(total) or total <= panel:
        return 0
    widths = (width for width in (lanes, 2 * lanes) if 0 < total % panel <= width < panel)
    return next((width for width in widths if 16 * (panel - width) >= total), 0)


def _is_steady(operand: Expr, grid_stride: GridStride) -> bool:
    written = {buffer.whole for stage in grid_stride.stages for buffer in writes(stage)}
    written.update(cursor for cursor, _ in (grid_stride.cursors if isinstance(grid_stride, Recurrence) else ()))
    loaded = (expr.buffer.whole for expr in ordered([operand]) if isinstance(expr, Load))
    return grid_stride.var not in operand.variables and written.isdisjoint(loaded)


class MatmulPlan:
    """The block sizes of one matmul stage, and the scratch memory that it packs into."""

    def __init__(self, stage: Matmul, target: Target, grid_stride: GridStride | None) -> None:
        self.stage, self.dtype, self.target = stage, stage.result.dtype, target
        self.lanes, self.costs = target.lanes(self.dtype), (costs := target.costs)
        self.strip, self.panel = target.register_tile(self.dtype, stage.rows.var.extent, stage.columns.var.extent)
        self.edge = _edge_width(stage.columns, self.panel, self.lanes)
        self.unroll = 1 if may_be_ragged(stage.inner, 2) else 2  # more gains nothing, and slows the compiler
        self.takes_dot_products = self.lanes >= 4 and _suits_dot_products(stage, costs)

        self.is_prepacked = _is_prepacked(stage, self.panel)
        self.packs_right = not (
            self.is_prepacked or self.takes_dot_products or _reads_right_in_place(stage, self.panel, costs)
        )
        # A right operand that is the same throughout a grid-stride loop is packed whole, before it.
        self.is_packed_early = self.packs_right and grid_stride is not None and _is_steady(stage.right, grid_stride)
        self.panels = -(-stage.columns.var.extent // self.panel) if self.packs_right else 0

        is_tabled = _is_tabled(stage)
        direct = is_tabled or (isinstance(stage.left, Load) and runs_along(stage.left, stage.inner.var))
        self.copies_strip = is_tabled and _collides(stage, self.panel, costs)
        self.decodes_rows = not direct and runs_along(stage.left, stage.inner.var)  # into the strips' place, row by row
        self.packed_strips = 0 if direct else -(-stage.rows.var.extent // self.strip)
        is_narrow = direct and not self.copies_strip and self.panel <= 2 * self.lanes
        self.takes_pairs = is_narrow and self.panel == self.lanes >= 4 and _suits_pairs(stage, costs)
        self.strip = _tallest_strip(stage, self.strip, target.accumulators // 2) if is_narrow else self.strip

        self.block, depth = self._inner_block(), stage.inner.var.extent
        self.has_resident_panel = self._suits_resident_panel()
        # Every strip goes through these columns before any goes further, so that they stay in cache.
        fitting = max(1, costs.second_cache // (self.block * self.panel * self.dtype.itemsize))
        self.column_block = self.panel * (1 if self.has_resident_panel else fitting)

        packed_depth = -(-depth // self.lanes) * self.lanes if self.is_packed_early else self.block
        self.table_bytes = aligned(self.block * INT64.itemsize) if is_tabled else 0
        # Off a power of two, to spread over the cache's sets.
        self.strip_stride, self.panel_stride = (self.block + 2) * STRIP_LANES, (packed_depth + 2) * self.panel

    @property
    def _is_thin(self) -> bool:
        """It then waits for memory and not for the caches, and memory does better with long blocks."""
        return typical(self.stage.rows.var.extent) <= self.costs.few_rows

    def _inner_block(self) -> int:
        """Even blocks, of whole vectors."""
        costs, depth, right = self.costs, self.stage.inner.var.extent, self.stage.right
        nbytes = costs.inner_block if self._is_thin else min(costs.inner_block, costs.resident_panel // self.panel)
        planned = nbytes // self.dtype.itemsize if is_symbolic(depth) else depth
        blocks = -(-planned * self.dtype.itemsize // nbytes)
        block = -(-planned // (blocks * self.lanes)) * self.lanes
        data = None if self.packs_right or self.is_prepacked else main_load(right)
        if data and typical(data.buffer.nbytes) > costs.second_cache:
            return min(block, _STREAMS if isinstance(self.stage.left, Load) else max(_STREAMS, self.lanes))
        return block

    def _suits_resident_panel(self) -> bool:
        """Whether one panel should stay in the first cache, while the strips go past it from the second."""
        rows, columns, depth = (typical(loop.var.extent) for loop in self.stage.loops)
        left, right = (n * self.dtype.itemsize for n in (rows * self.block, depth * columns))
        if self._is_thin or self.copies_strip or right <= self.costs.resident_panel or left > self.costs.passing_strips:
            return False
        is_wide = self.panel * self.dtype.itemsize > ALIGNMENT  # narrower, only prefetching the next panel repays that
        return self.is_prepacked or (self.packs_right and is_wide)

    @property
    def turns(self) -> int:
        """Of the inner loop, in a whole tile."""
        steps = self.strip, self.panel, self.unroll
        return math.prod(-(-typical(loop.var.extent) // n) for loop, n in zip(self.stage.loops, steps, strict=True))

    @property
    def sums(self) -> Sums | None:
        """What it has in registers, a block at a time."""
        stage, (rows, columns, _) = self.stage, self.stage.loops
        index = Index.of(rows.var) * stage.row_stride + Index.of(columns.var)
        is_blocked = not (self.takes_dot_products or stage.accumulate)
        return Sums((rows, columns), stage.result, index, prefetches=True) if is_blocked else None

    @property
    def scratch_bytes(self) -> int:
        packed = self.panels * self.panel_stride + (self.packed_strips + self.copies_strip) * self.strip_stride
        return self.table_bytes + packed * self.dtype.itemsize
