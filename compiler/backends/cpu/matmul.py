"""Emits one tile of a matrix product.

    for each block of the inner axis:          short enough that the packed operands stay in cache
        pack the right operand into panels of columns, and the left into strips of rows, where that pays
        for each strip, for each panel:         or the other way round, if the strips are few
            run the microkernel

The operands are expressions, so packing is where any view of them is resolved, and narrow data is decoded. It also pads
ragged edges, which lets one unmasked inner loop serve every shape.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from ...ir import INT64, UINT64, possibly, surely, typical
from ...llvm.memory import Pointer
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value, Variable, constant, count, select
from ...loops.index import Expr, Index, Var, ordered
from ...loops.ir import ALIGNMENT, Load, Loop, Matmul, Position
from .epilogues import Epilogue
from .matmul_plan import STRIP_LANES, MatmulPlan, inner_part
from .microkernel import LeftReader, Prefetcher, RightReader, sums_of_products
from .next_block import next_block
from .operands import Vectors, runs_along
from .strips import Row, strip_of_rows
from .transposes import transposed

_AHEAD = 8  # inner steps


def _strip_reader(strip: Pointer) -> LeftReader:
    return lambda n, step: (strip + (step * STRIP_LANES + n)).load()


def pack_early(plan: MatmulPlan, scope: Scope, scratch: Pointer) -> None:
    """All of the right operand, whatever limits each step of the grid-stride loop may have."""
    stage = plan.stage
    rows, columns, inner = (Loop(loop.var) for loop in stage.loops)
    whole = replace(stage, rows=rows, columns=columns, inner=inner, left=stage.right)
    MatmulEmitter(plan, scope, scratch, whole).pack_right(constant(scope.code, 0, INT64), inner.var.extent)


class MatmulEmitter:
    def __init__(self, plan: MatmulPlan, scope: Scope, scratch: Pointer, stage: Matmul | None = None) -> None:
        self.plan, self.stage, self.code = plan, stage or plan.stage, scope.code
        self.scope = scope.emit(self.stage.expressions)
        self.table, self.panels = scratch.viewed_as(INT64), (scratch + plan.table_bytes).viewed_as(plan.dtype)
        self.strips = self.panels + plan.panels * plan.panel_stride
        self.vectors: dict[tuple[Expr, Var, int], Vectors] = {}
        self.rows, self.columns = scope.extent(self.stage.rows), scope.extent(self.stage.columns)

    def emit(
        self, following: Scope | None = None, epilogue: Epilogue | None = None, prefetchers: Sequence[Prefetcher] = ()
    ) -> None:
        """`following` is the scope of the tile that is likely to come next."""
        plan = self.plan
        with self.blocks(self.stage.inner, plan.block) as (start, depth):
            if plan.packs_right and not plan.is_packed_early:
                self.pack_right(start, depth)
            if plan.decodes_rows:
                self.decode_left(start, depth)
            elif plan.packed_strips:
                self.pack_left(start, depth)
            elif plan.table_bytes:
                self.fill_table(start, depth)
            upcoming = following and next_block(plan, self.scope, following, start)
            is_last = start + depth >= self.scope.extent(self.stage.inner)
            with (
                self.blocks(self.stage.columns, plan.column_block) as (first, width),
                count(self.code, self.rows, plan.strip) as row,
            ):
                left = self.left_reader(start, row)
                left = self.copied(left, depth) if plan.copies_strip else left
                rows = epilogue.rows(self.scope, row, plan.strip) if epilogue else []
                with count(self.code, width, plan.panel) as offset:
                    column = first + offset
                    prefetching = [*prefetchers, *([upcoming.next_share()] if upcoming else ())]
                    for lanes in self.panel_widths(offset.like(width) - offset):
                        if epilogue:
                            with self.code.when(is_last):
                                epilogue.prefetch(self.scope.bind(self.stage.columns.var, column, lanes), rows)
                        right = self.right_reader(start, row, column, depth, lanes)
                        totals = sums_of_products(self.code, plan, left, right, depth, lanes, prefetching)
                        places = self.places(row, column)
                        totals = self.with_earlier_blocks(totals, start, places)
                        if epilogue:
                            with self.code.when(is_last):
                                self.finish(epilogue, rows, column, totals)
                        with self.code.when(~is_last) if epilogue else nullcontext():
                            for place, total in zip(places, totals, strict=True):
                                place.store(total)

    def panel_widths(self, remaining: Value) -> Iterator[int]:
        """Each width that a panel may have, inside the branch that runs it."""
        if not self.plan.edge:
            yield self.plan.panel
            return
        with self.code.when(remaining > self.plan.edge):
            yield self.plan.panel
        with self.code.when(remaining <= self.plan.edge):
            yield self.plan.edge

    @contextmanager
    def blocks(self, loop: Loop, size: int) -> Iterator[tuple[Value, Value | int]]:
        """A loop over the start and the length of each block."""
        total = self.scope.extent(loop)
        if surely(loop.var.extent <= size):
            yield constant(self.code, 0, INT64), total
        else:
            with count(self.code, total, size) as start:
                yield start, (start.like(total) - start).at_most(size) if may_be_ragged(loop, size) else size

    def vector_at(self, scope: Scope, loop: Loop, first: Value, lanes: int, ragged: bool) -> Scope:
        return scope.bind(loop.var, first, lanes, first.like(self.scope.extent(loop)) - first if ragged else None)

    def operand(self, scope: Scope, operand: Expr) -> Value:
        return scope.emit(ordered([operand]))[operand]

    def vector(self, scope: Scope, operand: Expr, loop: Loop, first: Value, lanes: int) -> Value:
        """Along `loop`, from a multiple of `lanes`."""
        if isinstance(operand, Load):
            return self.operand(self.vector_at(scope, loop, first, lanes, may_be_ragged(loop, lanes)), operand).spread(
                lanes
            )
        if (key := (operand, loop.var, lanes)) not in self.vectors:
            self.vectors[key] = Vectors(*key)
        remaining = first.like(self.scope.extent(loop)) - first if may_be_ragged(loop, lanes) else None
        return self.vectors[key].read(scope, (first.bits_as(UINT64) / lanes).bits_as(INT64), remaining=remaining)

    def prefetch(self, scope: Scope, operand: Expr, lanes: int) -> None:
        """Each inner step is a short run in a new place, which the hardware would not foresee."""
        if (
            isinstance(operand, Load)
            and typical(operand.buffer.nbytes) > self.plan.costs.second_cache
            and not operand.buffer.is_scratch
        ):
            stride = operand.index.stride(self.stage.inner.var)
            if stride and scope.vector and runs_along(operand, scope.vector.var):
                scope.emit(ordered(operand.index.terms)).address(
                    operand.buffer, operand.index + _AHEAD * stride
                ).prefetch(lanes)

    def pack_left(self, start: Value, depth: Value | int) -> None:
        stage, plan = self.stage, self.plan
        with count(self.code, depth) as step, count(self.code, self.rows, plan.strip) as row:
            scope = self.vector_at(self.scope.bind(stage.inner.var, start + step), stage.rows, row, STRIP_LANES, True)
            packed = self.operand(scope, stage.left).spread(STRIP_LANES)
            self.prefetch(scope, stage.left, STRIP_LANES)
            (self.packed_strip(row) + step * STRIP_LANES).store(packed)

    def decode_left(self, start: Value, depth: Value | int) -> None:
        stage, plan = self.stage, self.plan
        with count(self.code, self.rows) as row, count(self.code, depth, plan.lanes) as step:
            decoded = self.vector(
                self.scope.bind(stage.rows.var, row), stage.left, stage.inner, start + step, plan.lanes
            )
            (self.strips + (row * plan.block + step)).store(decoded)

    def fill_table(self, start: Value, depth: Value | int) -> None:
        assert isinstance(self.stage.left, Load)
        inner = self.stage.inner.var
        offset = Position(inner_part(self.stage.left.index, inner))
        with count(self.code, depth) as step:
            (self.table + step).store(self.operand(self.scope.bind(inner, start + step), offset))

    def packed_strip(self, row: Value) -> Pointer:
        return self.strips + row / self.plan.strip * self.plan.strip_stride

    def packed_panel(self, column: Value) -> Pointer:
        return self.panels + (column.bits_as(UINT64) / self.plan.panel).bits_as(INT64) * self.plan.panel_stride

    def pack_right(self, start: Value, depth: Value | int) -> None:
        stage, width = self.stage, self.plan.panel
        if runs_along(stage.right, stage.inner.var):
            self.pack_transposed_right(start, depth)
            return
        with count(self.code, depth) as step, count(self.code, self.columns, width) as column:
            scope = self.scope.bind(stage.inner.var, start + step)
            lanes = (
                width if isinstance(stage.right, Load) else self.plan.lanes
            )  # so as not to straddle a format's groups
            for part in range(0, width, lanes):
                first = (column + part).at_most((column.like(self.columns) - 1) & -lanes) if part else column
                decoded = self.vector(scope, stage.right, stage.columns, first, lanes)
                (self.packed_panel(column) + (step * width + part)).store(decoded)
            self.prefetch(scope.bind(stage.columns.var, column, width), stage.right, width)

    def pack_transposed_right(self, start: Value, depth: Value | int) -> None:
        """Read square blocks along the inner axis, where the operand is contiguous, and transpose them in registers."""
        stage, width, lanes = self.stage, self.plan.panel, self.plan.lanes
        with (
            count(self.code, self.columns, width) as column,
            count(self.code, width, lanes) as group,
            count(self.code, depth, lanes) as step,
        ):
            columns = [column + group + n for n in range(lanes)]
            if may_be_ragged(stage.columns, width):
                columns = [position.at_most(column.like(self.columns) - 1) for position in columns]
            scopes = (self.scope.bind(stage.columns.var, position) for position in columns)
            block = [self.vector(scope, stage.right, stage.inner, start + step, lanes) for scope in scopes]
            corner = self.packed_panel(column) + (step * width + group)
            for n, vector in enumerate(transposed(block)):
                (corner + n * width).store(vector)

    def left_reader(self, start: Value, row: Value) -> LeftReader:
        if self.plan.packed_strips and not self.plan.decodes_rows:
            return _strip_reader(self.packed_strip(row))
        left, (rows, _, inner) = self.stage.left, self.stage.loops
        if self.plan.decodes_rows:
            base, index = self.strips, Index.of(rows.var) * self.plan.block
        else:
            assert isinstance(left, Load)
            base = self.scope.pointers[left.buffer]
            index = left.index - inner_part(left.index, inner.var) if self.plan.table_bytes else left.index
        scope = self.scope.bind(inner.var, start)
        strip = strip_of_rows(scope, rows, row, self.plan.strip, ordered(index.terms))
        starts = [base + x.within(scope).first_lane(index) for x in strip]
        width = 2 if self.plan.takes_pairs else 1
        return lambda n, step: (starts[n] + ((self.table + step).load() if self.plan.table_bytes else step)).load(width)

    def copied(self, left: LeftReader, depth: Value | int) -> LeftReader:
        """The same strip, from a dense copy that every panel then finds in the cache."""
        with count(self.code, depth) as step:
            for n in range(self.plan.strip):
                (self.strips + (step * STRIP_LANES + n)).store(left(n, step))
        return _strip_reader(self.strips)

    def right_reader(self, start: Value, row: Value, column: Value, depth: Value | int, lanes: int) -> RightReader:
        plan, right, inner = self.plan, self.stage.right, self.stage.inner.var
        if plan.packs_right:
            packed = self.packed_panel(column) + (start * plan.panel if plan.is_packed_early else 0)
            return lambda step, _: (packed + step * plan.panel).load(lanes)
        if plan.is_prepacked:
            return self.prepacked_reader(start, row, column, depth, lanes)
        columns = self.stage.columns
        if not isinstance(right, Load):
            return lambda step, _: self.vector(self.scope.bind(inner, start + step), right, columns, column, lanes)
        scope = self.vector_at(self.scope, columns, column, lanes, may_be_ragged(columns, plan.panel))
        assert scope.vector
        first, mask = scope.bind(inner, start).address(right.buffer, right.index), scope.vector.mask
        return lambda step, _: (first + step * right.index.terms[inner]).load(lanes, mask)

    def prepacked_reader(self, start: Value, row: Value, column: Value, depth: Value | int, lanes: int) -> RightReader:
        """Each strip prefetches its share of the panel that will take this one's place: in the end, the next tile's.

        A large share is fetched in several streams, which memory serves faster than one.
        """
        plan, right, (_, columns, inner) = self.plan, self.stage.right, self.stage.loops
        assert isinstance(right, Load)
        corner = self.scope.bind(columns.var, column).bind(inner.var, start).emit(ordered(right.index.terms))
        panel = corner.address(right.buffer, right.index)
        to_next_tile = start.like(-(-columns.var.extent // plan.panel) * inner.var.extent) - start
        ahead = select(start + depth < inner.var.extent, start.like(depth), to_next_tile)
        if plan.has_resident_panel and possibly(columns.var.extent > plan.panel):
            to_first_panel = column / plan.panel * inner.var.extent
            ahead = select(column + plan.panel < self.columns, start.like(inner.var.extent), ahead - to_first_panel)
        share = -(-plan.panel // -(-typical(self.stage.rows.var.extent) // plan.strip))
        following = panel + (ahead * plan.panel + row / plan.strip * depth * share)
        streams = -(-share * plan.unroll * plan.dtype.itemsize // ALIGNMENT)

        def read(step: Value, is_first: bool) -> Value:
            if is_first and typical(right.buffer.nbytes) > plan.costs.first_cache:
                for stream in range(streams):
                    (following + (step + step.like(depth) * stream) * -(-share // streams)).prefetch(1)
            return (panel + step * plan.panel).load(lanes)

        return read

    def places(self, row: Value, column: Value) -> list[Pointer]:
        """Of a register tile's rows, in the result."""
        stride = constant(self.code, self.stage.row_stride, INT64)
        corner = self.scope.pointers[self.stage.result] + (row * stride + column)
        return [corner + n * self.stage.row_stride for n in range(self.plan.strip)]

    def with_earlier_blocks(self, totals: list[Value], start: Value, places: list[Pointer]) -> list[Value]:
        sums = list(map(Variable, totals))
        with self.code.when(start >= (0 if self.stage.accumulate else 1)):
            for place, total in zip(places, sums, strict=True):
                total.set(total.get() + place.load(totals[0].lanes))
        return [total.get() for total in sums]

    def finish(self, epilogue: Epilogue, rows: list[Row], column: Value, totals: list[Value]) -> None:
        """The columns are whole vectors, but may end within a panel."""
        width = totals[0].lanes
        lanes = self.plan.lanes if may_be_ragged(self.stage.columns, width) else width
        for part in range(0, width, lanes):
            with self.code.when(column + part < self.columns) if part else nullcontext():
                sums = [total.shuffle(range(part, part + lanes)) for total in totals]
                epilogue.emit(self.scope.bind(self.stage.columns.var, column + part, lanes), rows, sums)
