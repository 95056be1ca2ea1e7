"""Emits one tile of a matrix product.

    for each block of the inner axis:          short enough that the packed operands stay in cache
        pack the right operand into panels of columns
        pack the left operand into strips of rows, unless it can be read where it lies
        for each strip, for each panel:
            keep strip x panel in registers, and add one outer product for each inner step

The operands are expressions, so packing is where any view of them is resolved. It also pads ragged edges,
which lets one unmasked inner loop serve every shape.
"""

import math
from collections.abc import Callable

from ..codegen.memory import Pointer
from ..codegen.scope import Scope, may_be_ragged
from ..codegen.values import Value, Variable, constant, count
from ..dtypes import INT64, UINT64
from ..loops.index import Expr, Index, Var, ordered
from ..loops.ir import Load, Loop, Matmul, Position
from ..passes.memory import aligned
from .target import Target

_BLOCK_BYTES = 1024  # of one row along the inner axis
_STRIP_LANES = 8  # a packed strip of rows is padded to this, to be written as one vector


def _runs_along(operand: Expr, var: Var) -> bool:
    strides = [expr.index.stride(var) for expr in ordered([operand]) if isinstance(expr, Load)]
    return bool(strides) and all(stride == 1 for stride in strides)


def _inner_part(index: Index, inner: Var) -> Index:
    return Index({term: factor for term, factor in index.terms.items() if inner in term.variables})


def _is_tabled(stage: Matmul) -> bool:
    """Whether the left operand lies at one offset for the row plus an irregular one for the inner step.

    The windows of a convolution do. A table of the second offsets then serves every row.
    """
    left, inner = stage.left, stage.inner.var
    if not isinstance(left, Load) or left.guarded or left.index.stride(inner) is not None:
        return False
    return all(stage.rows.var not in term.variables for term in _inner_part(left.index, inner).terms)


class MatmulPlan:
    """The block sizes of one matmul stage, and the scratch memory that it packs into."""

    def __init__(self, stage: Matmul, target: Target) -> None:
        self.stage, self.dtype = stage, stage.result.dtype
        self.lanes = target.lanes(self.dtype)
        self.strip, self.panel = target.register_tile(self.dtype, stage.rows.var.extent, stage.columns.var.extent)

        depth = stage.inner.var.extent
        self.blocks = -(-depth * self.dtype.itemsize // _BLOCK_BYTES)
        self.block = -(-depth // (self.blocks * self.lanes)) * self.lanes  # even blocks, of whole vectors
        self.unroll = math.gcd(depth, self.block, 4)

        self.table_bytes = aligned(self.block * INT64.itemsize) if _is_tabled(stage) else 0
        direct = self.table_bytes or (isinstance(stage.left, Load) and _runs_along(stage.left, stage.inner.var))
        self.packed_strips = 0 if direct else -(-stage.rows.var.extent // self.strip)
        self.panels = -(-stage.columns.var.extent // self.panel)
        # Off a power of two, to spread over the cache's sets.
        self.strip_stride, self.panel_stride = (self.block + 2) * _STRIP_LANES, (self.block + 2) * self.panel

    @property
    def scratch_bytes(self) -> int:
        packed = self.panels * self.panel_stride + self.packed_strips * self.strip_stride
        return self.table_bytes + packed * self.dtype.itemsize


class MatmulEmitter:
    def __init__(self, plan: MatmulPlan, scope: Scope, scratch: Pointer) -> None:
        self.plan, self.stage, self.code = plan, plan.stage, scope.code
        self.scope = scope.emit(plan.stage.expressions)
        self.table, self.panels = scratch.viewed_as(INT64), (scratch + plan.table_bytes).viewed_as(plan.dtype)
        self.strips = self.panels + plan.panels * plan.panel_stride
        self.rows, self.columns = scope.extent(self.stage.rows), scope.extent(self.stage.columns)

    def emit(self) -> None:
        plan, code, total = self.plan, self.code, self.stage.inner.var.extent
        with count(code, total, plan.block) as start:
            even = total <= plan.block or total % plan.block == 0
            depth = min(total, plan.block) if even else (total - start).at_most(plan.block)
            if _runs_along(self.stage.right, self.stage.inner.var):
                self.pack_transposed_right(start, depth)
            else:
                self.pack_right(start, depth)
            if plan.packed_strips:
                self.pack_left(start, depth)
            elif plan.table_bytes:
                self.fill_table(start, depth)
            with count(code, self.rows, plan.strip) as row:
                left = self.left_reader(start, row)
                with count(code, self.columns, plan.panel) as column:
                    self.add_to_result(self.multiply(left, self.packed_panel(column), depth), start, row, column)

    def vector_at(self, scope: Scope, loop: Loop, first: Value, lanes: int, ragged: bool) -> Scope:
        return scope.bind(loop.var, first, lanes, first.like(self.scope.extent(loop)) - first if ragged else None)

    def operand(self, scope: Scope, operand: Expr) -> Value:
        return scope.emit(ordered([operand]))[operand]

    def pack_left(self, start: Value, depth: Value | int) -> None:
        stage, plan = self.stage, self.plan
        with count(self.code, depth) as step, count(self.code, self.rows, plan.strip) as row:
            scope = self.vector_at(self.scope.bind(stage.inner.var, start + step), stage.rows, row, _STRIP_LANES, True)
            packed = self.operand(scope, stage.left).spread(_STRIP_LANES)
            (self.packed_strip(row) + step * _STRIP_LANES).store(packed)

    def fill_table(self, start: Value, depth: Value | int) -> None:
        assert isinstance(self.stage.left, Load)
        inner = self.stage.inner.var
        offset = Position(_inner_part(self.stage.left.index, inner))
        with count(self.code, depth) as step:
            (self.table + step).store(self.operand(self.scope.bind(inner, start + step), offset))

    def packed_strip(self, row: Value) -> Pointer:
        return self.strips + row / self.plan.strip * self.plan.strip_stride

    def packed_panel(self, column: Value) -> Pointer:
        return self.panels + (column.bits_as(UINT64) / self.plan.panel).bits_as(INT64) * self.plan.panel_stride

    def pack_right(self, start: Value, depth: Value | int) -> None:
        stage, width = self.stage, self.plan.panel
        with count(self.code, depth) as step, count(self.code, self.columns, width) as column:
            scope = self.scope.bind(stage.inner.var, start + step)
            scope = self.vector_at(scope, stage.columns, column, width, may_be_ragged(stage.columns, width))
            (self.packed_panel(column) + step * width).store(self.operand(scope, stage.right).spread(width))

    def pack_transposed_right(self, start: Value, depth: Value | int) -> None:
        """Read square blocks along the inner axis, where the operand is contiguous, and transpose them in registers."""
        stage, width, lanes = self.stage, self.plan.panel, self.plan.lanes
        with (
            count(self.code, self.columns, width) as column,
            count(self.code, width, lanes) as group,
            count(self.code, depth, lanes) as step,
        ):
            scope = self.vector_at(self.scope, stage.inner, start + step, lanes, may_be_ragged(stage.inner, lanes))
            columns = [column + group + n for n in range(lanes)]
            if may_be_ragged(stage.columns, width):
                columns = [position.at_most(column.like(self.columns) - 1) for position in columns]
            block = [self.operand(scope.bind(stage.columns.var, position), stage.right) for position in columns]
            corner = self.packed_panel(column) + (step * width + group)
            for n, vector in enumerate(transposed(block)):
                (corner + n * width).store(vector)

    def left_reader(self, start: Value, row: Value) -> Callable[[int, Value], Value]:
        """A function from (row in the strip, inner step) to the left operand there."""
        if self.plan.packed_strips:
            strip = self.packed_strip(row)
            return lambda n, step: (strip + (step * _STRIP_LANES + n)).load()
        rows = [row + n for n in range(self.plan.strip)]
        if may_be_ragged(self.stage.rows, self.plan.strip):  # the last row stands in for those past the edge
            rows = [position.at_most(row.like(self.rows) - 1) for position in rows]
        left, inner = self.stage.left, self.stage.inner.var
        assert isinstance(left, Load)
        scopes = [self.scope.bind(self.stage.rows.var, position).bind(inner, start) for position in rows]
        index = left.index - _inner_part(left.index, inner) if self.plan.table_bytes else left.index
        starts = [scope.emit(ordered(index.terms)).address(left.buffer, index) for scope in scopes]
        return lambda n, step: (starts[n] + ((self.table + step).load() if self.plan.table_bytes else step)).load()

    def multiply(self, left: Callable[[int, Value], Value], panel: Pointer, depth: Value | int) -> list[Value]:
        plan = self.plan
        totals = [Variable(constant(self.code, 0, plan.dtype, plan.panel)) for _ in range(plan.strip)]
        with count(self.code, depth, plan.unroll) as first:
            for step in (first + n for n in range(plan.unroll)):
                right = (panel + step * plan.panel).load(plan.panel)
                for n, total in enumerate(totals):
                    if plan.dtype.kind == "f":
                        total.set(left(n, step).intrinsic("fmuladd", right, total.get()))
                    else:
                        total.set(left(n, step) * right + total.get())
        return [total.get() for total in totals]

    def add_to_result(self, totals: list[Value], start: Value, row: Value, column: Value) -> None:
        stride = constant(self.code, self.stage.row_stride, INT64)
        corner = self.scope.pointers[self.stage.result] + (row * stride + column)
        places = [corner + n * self.stage.row_stride for n in range(len(totals))]
        sums = list(map(Variable, totals))
        with self.code.when(start > 0):
            for place, total in zip(places, sums, strict=True):
                total.set(total.get() + place.load(self.plan.panel))
        for place, total in zip(places, sums, strict=True):
            place.store(total.get())


def transposed(vectors: list[Value]) -> list[Value]:
    """A square block with its rows and columns swapped. Each round swaps one bit of the row with one of the lane."""
    size = len(vectors)
    vectors = list(vectors)
    for bit in (1 << n for n in range(size.bit_length() - 1)):
        low = [size + lane - bit if lane & bit else lane for lane in range(size)]
        high = [pick + bit for pick in low]
        for row in range(size):
            if not row & bit:
                first, second = vectors[row], vectors[row + bit]
                vectors[row], vectors[row + bit] = first.shuffle(low, second), first.shuffle(high, second)
    return vectors
