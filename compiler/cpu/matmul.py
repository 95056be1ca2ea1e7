"""Emits one tile of a matrix product.

    for each block of the inner axis:            short enough that a panel stays in the first-level cache
        pack the left operand                    unless its rows already lie along the inner axis
        for each panel of columns:
            pack the right operand's panel
            for each strip of rows:
                keep strip x panel in registers, and add one outer product for each inner step

The operands are expressions, so packing is where any view of them is resolved. It also pads ragged edges with zeros,
which lets one unmasked inner loop serve every shape.
"""

from collections.abc import Callable

from ..codegen.memory import Pointer
from ..codegen.values import Value, Variable, constant, count, select
from ..dtypes import INT64
from ..loops.index import Expr, Var, ordered
from ..loops.ir import Load, Loop, Matmul
from .nest import may_be_ragged
from .scope import Scope
from .target import Target

_PANEL_BYTES = 16 * 1024
_STRIP_LANES = 8  # a packed strip of rows is padded to this, to be written as one vector


def _runs_along(operand: Expr, var: Var) -> bool:
    strides = [expr.index.stride(var) for expr in ordered([operand]) if isinstance(expr, Load)]
    return bool(strides) and all(stride == 1 for stride in strides)


class MatmulPlan:
    """The block sizes of one matmul stage, and the scratch memory that it packs into."""

    def __init__(self, stage: Matmul, target: Target) -> None:
        self.stage, self.dtype = stage, stage.result.dtype
        self.lanes = target.lanes(self.dtype)
        self.strip, self.panel = target.register_tile(self.dtype, stage.rows.var.extent, stage.columns.var.extent)

        depth, longest = stage.inner.var.extent, max(128, _PANEL_BYTES // (self.panel * self.dtype.itemsize))
        self.blocks = -(-depth // longest)
        self.block = -(-depth // (self.blocks * self.lanes)) * self.lanes  # even blocks, of whole vectors

        direct = isinstance(stage.left, Load) and _runs_along(stage.left, stage.inner.var)
        self.packed_strips = 0 if direct else -(-stage.rows.var.extent // self.strip)
        self.strip_stride = (self.block + 2) * _STRIP_LANES  # off a power of two, to spread over the cache's sets

    @property
    def scratch_bytes(self) -> int:
        return (self.block * self.panel + self.packed_strips * self.strip_stride) * self.dtype.itemsize


class MatmulEmitter:
    def __init__(self, plan: MatmulPlan, scope: Scope, scratch: Pointer) -> None:
        self.plan, self.stage, self.code = plan, plan.stage, scope.code
        self.scope = scope.emit(plan.stage.expressions)
        self.panel = scratch.viewed_as(plan.dtype)
        self.strips = self.panel + plan.block * plan.panel
        self.rows, self.columns = scope.extent(self.stage.rows), scope.extent(self.stage.columns)

    def emit(self) -> None:
        plan, code, total = self.plan, self.code, self.stage.inner.var.extent
        with count(code, total, plan.block) as start:
            even = total <= plan.block or total % plan.block == 0
            depth = min(total, plan.block) if even else (total - start).at_most(plan.block)
            if plan.packed_strips:
                self.pack_left(start, depth)
            with count(code, self.columns, plan.panel) as column:
                if _runs_along(self.stage.right, self.stage.inner.var):
                    self.pack_transposed_right(start, depth, column)
                else:
                    self.pack_right(start, depth, column)
                with count(code, self.rows, plan.strip) as row:
                    self.add_to_result(self.multiply(start, depth, row), start, row, column)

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

    def packed_strip(self, row: Value) -> Pointer:
        return self.strips + row / self.plan.strip * self.plan.strip_stride

    def pack_right(self, start: Value, depth: Value | int, column: Value) -> None:
        stage, width = self.stage, self.plan.panel
        scope = self.vector_at(self.scope, stage.columns, column, width, may_be_ragged(stage.columns, width))
        with count(self.code, depth) as step:
            packed = self.operand(scope.bind(stage.inner.var, start + step), stage.right)
            (self.panel + step * width).store(packed.spread(width))

    def pack_transposed_right(self, start: Value, depth: Value | int, column: Value) -> None:
        """Read square blocks along the inner axis, where the operand is contiguous, and transpose them in registers."""
        stage, plan, lanes = self.stage, self.plan, self.plan.lanes
        last = column.like(self.columns) - 1
        with count(self.code, plan.panel, lanes) as group, count(self.code, depth, lanes) as step:
            scope = self.vector_at(self.scope, stage.inner, start + step, lanes, may_be_ragged(stage.inner, lanes))
            columns = [column + group + n for n in range(lanes)]
            if may_be_ragged(stage.columns, plan.panel):
                columns = [position.at_most(last) for position in columns]
            block = [self.operand(scope.bind(stage.columns.var, position), stage.right) for position in columns]
            for n, vector in enumerate(transposed(block)):
                (self.panel + ((step + n) * plan.panel + group)).store(vector)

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
        starts = [scope.emit(ordered(left.operands)).address(left.buffer, left.index) for scope in scopes]
        return lambda n, step: (starts[n] + step).load()

    def multiply(self, start: Value, depth: Value | int, row: Value) -> list[Value]:
        plan, left = self.plan, self.left_reader(start, row)
        totals = [Variable(constant(self.code, 0, plan.dtype, plan.panel)) for _ in range(plan.strip)]
        with count(self.code, depth) as step:
            right = (self.panel + step * plan.panel).load(plan.panel)
            for n, total in enumerate(totals):
                if plan.dtype.kind == "f":
                    total.set(left(n, step).intrinsic("fmuladd", right, total.get()))
                else:
                    total.set(left(n, step) * right + total.get())
        return [total.get() for total in totals]

    def add_to_result(self, totals: list[Value], start: Value, row: Value, column: Value) -> None:
        stride = constant(self.code, self.stage.row_stride, INT64)
        corner = self.scope.pointers[self.stage.result] + (row * stride + column)
        for n, total in enumerate(totals):
            place = corner + n * self.stage.row_stride
            place.store(
                select(start.equals(0), total, total + place.load(total.lanes)) if self.plan.blocks > 1 else total
            )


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
