"""Emits a matmul of a few rows whose operands both lie along the inner axis, as those of a `Linear` layer do.

    for each few columns, for each few rows:
        keep a vector of partial sums for each of their products, and add up its lanes at the end

Nothing is packed, so the weights are read once, where they lie, and are decoded in registers. The few columns are one
from each quarter of the tile, since memory feeds four distant streams about a quarter faster than it does one.
"""

from functools import reduce
from operator import or_

from ...ir import INT64, surely, typical
from ...llvm.casts import cast
from ...llvm.memory import Pointer
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value, Variable, constant, count, select
from ...loops.index import ordered
from ...loops.ir import Load, Loop
from .bfloat16_products import HalfFactors, bfloat16_factors, least_trusted
from .dot_instructions import bfloat16_dot, integer_dot, products_to_a_lane
from .integer_products import IntegerFactors, integer_factors
from .matmul_plan import MatmulPlan
from .operands import Vectors, main_load, period

_ROWS, _COLUMNS = 3, 4  # 12 registers of sums, of 16
_MOST_INTEGER_SUMS = 8  # a wider vector would straddle the parts of a packed group


def emit_dot_products(plan: MatmulPlan, scope: Scope) -> None:
    stage, code = plan.stage, scope.code
    rows = scope.emit(stage.expressions).extent(stage.rows)
    takes_pairs = plan.target.has("avx512bf16") and surely(stage.inner.var.extent >= 2 * plan.lanes)
    halves = bfloat16_factors(stage) if takes_pairs else None
    trusted = halves and least_trusted(stage, scope, rows, plan.lanes)

    def block(rows: list[Value], columns: _Columns) -> None:
        totals = _Block(plan, scope, rows, columns).emit(halves)
        if trusted is not None:
            with code.when(reduce(or_, (~(abs(total) > trusted) for total in totals)).any()):
                _Block(plan, scope, rows, columns).emit()

    quarter = (constant(code, _COLUMNS - 1, INT64) + scope.extent(stage.columns)) / _COLUMNS
    with count(code, quarter) as column:
        columns = _Columns(plan, scope, column, quarter)
        whole = rows - rows % _ROWS if isinstance(rows, int) else rows
        if isinstance(whole, Value) or whole:
            with count(code, whole, _ROWS) as row:
                block([row + n for n in range(_ROWS)], columns)
        if isinstance(rows, int) and rows % _ROWS:
            block([column.like(n) for n in range(rows - rows % _ROWS, rows)], columns)


def _inside(scope: Scope, loop: Loop, position: Value) -> Value:
    """The last stands in for those past the edge."""
    return position.at_most(position.like(scope.extent(loop)) - 1)


class _Columns:
    """Those that are read side by side. Each prefetches for its stream, which goes on in the next tile."""

    def __init__(self, plan: MatmulPlan, scope: Scope, first: Value, quarter: Value) -> None:
        stage, self._var = plan.stage, plan.stage.columns.var
        self.positions = [_inside(scope, stage.columns, first + quarter * n) for n in range(_COLUMNS)]
        self.scopes = [scope.bind(self._var, position) for position in self.positions]

        self._is_decoded = not isinstance(stage.right, Load)
        right = Vectors(stage.right, stage.inner.var, plan.lanes)
        data = main_load(right.parts[0])
        row_bytes = abs(self._stride(data)) * data.dtype.itemsize if data else 0
        lead = -(-plan.costs.stream_prefetch_distance // max(1, row_bytes))
        self._ahead = select(first + lead < quarter, first.like(lead), quarter * (_COLUMNS - 1) + lead)
        for load in ordered(right.parts):  # such as the scales, which are too few for the hardware to see a stream
            if isinstance(load, Load) and load is not data and self._stride(load):
                for place in self._later(right, load):
                    place.prefetch(1)

    def _stride(self, load: Load) -> int:
        return typical(load.index.terms.get(self._var, 0))

    def _later(self, right: Vectors, load: Load) -> list[Pointer]:
        return [right.start(scope, load) + self._ahead * self._stride(load) for scope in self.scopes]

    def prefetch(self, right: Vectors, step: Value) -> None:
        """Only where decoding slows the loop. Plain loads run far enough ahead by themselves."""
        if self._is_decoded and (data := main_load(right.parts[0])):
            length = typical(data.index.terms.get(right.step, 0))
            for place in self._later(right, data):
                (place + step * length).prefetch(length)


class _Block:
    """The products of a few rows with a few columns."""

    def __init__(self, plan: MatmulPlan, scope: Scope, rows: list[Value], columns: _Columns) -> None:
        self.plan, self.stage, self.scope, self.columns = plan, plan.stage, scope, columns
        self.inner = plan.stage.inner.var
        self.factors = integer_factors(self.stage, min(plan.lanes, _MOST_INTEGER_SUMS))
        self.lanes = min(plan.lanes, _MOST_INTEGER_SUMS) if self.factors else plan.lanes
        self.positions = [_inside(scope, self.stage.rows, row) for row in rows]
        self.rows = [scope.bind(self.stage.rows.var, position) for position in self.positions]
        self.sums = [[Variable(constant(scope.code, 0, plan.dtype, self.lanes)) for _ in columns.scopes] for _ in rows]

    def emit(self, halves: HalfFactors | None = None) -> list[Value]:
        """Stores the sums, and gives them: a vector for each row."""
        stage, code, lanes, depth = self.stage, self.scope.code, self.lanes, self.inner.extent
        vectors = 2 if halves else period([stage.left, stage.right], self.inner, lanes)
        run = self.factors.run if self.factors else vectors * lanes
        if depth >= run:
            with count(code, depth // run) as step:
                if self.factors:
                    self.add_integer_products(step, self.factors)
                elif halves:
                    self.add_half_products(step, halves)
                else:
                    self.add_products(step, vectors)
        if may_be_ragged(stage.inner, run):
            with count(code, -(-depth // lanes), start=depth // run * run // lanes) as step:
                self.add_products(step, 1, constant(code, depth, INT64) - step * lanes)
        totals = [_lane_sums([x.get() for x in own]) for own in self.sums]
        for row, total in zip(self.positions, totals, strict=True):
            for n, column in enumerate(self.columns.positions):
                (self.scope.pointers[stage.result] + (row * stage.row_stride + column)).store(total.lane(n))
        return totals

    def add_products(self, step: Value, vectors: int, remaining: Value | None = None) -> None:
        left, right = (Vectors(x, self.inner, self.lanes, vectors) for x in (self.stage.left, self.stage.right))
        self.columns.prefetch(right, step)
        for n, column in enumerate(self.columns.scopes):
            for part in range(vectors):
                other = right.read(column, step, part, remaining)
                for row, own in zip(self.rows, self.sums, strict=True):
                    own[n].set(left.read(row, step, part, remaining).intrinsic("fmuladd", other, own[n].get()))

    def add_integer_products(self, step: Value, factors: IntegerFactors) -> None:
        target, dtype = self.plan.target, self.plan.dtype
        width = products_to_a_lane(target, factors, self.lanes) * self.lanes
        parts = range(factors.run // width)
        left, right = (Vectors(operand, self.inner, width, len(parts)) for operand in (factors.left, factors.right))
        scales = factors.scale and Vectors(factors.scale, self.inner, factors.run)
        self.columns.prefetch(right, step)
        for n, column in enumerate(self.columns.scopes):
            others = [right.read(column, step, part) for part in parts]
            scale = scales.read_uniform(column, step) if scales else constant(step.code, 1, dtype)
            for row, own in zip(self.rows, self.sums, strict=True):
                total = integer_dot(target, factors, [left.read(row, step, part) for part in parts], others, self.lanes)
                own[n].set(cast(total, dtype).intrinsic("fmuladd", scale, own[n].get()))

    def add_half_products(self, step: Value, halves: HalfFactors) -> None:
        left, right = (Vectors(operand, self.inner, 2 * self.lanes) for operand in halves)
        self.columns.prefetch(right, step)
        for n, column in enumerate(self.columns.scopes):
            other = right.read(column, step)
            for row, own in zip(self.rows, self.sums, strict=True):
                own[n].set(bfloat16_dot(left.read(row, step), other, own[n].get()))


def _lane_sums(vectors: list[Value]) -> Value:
    """One vector with the total of each. Every round adds neighbours, and so halves the number of lanes in all."""
    while len(vectors) > 1 or vectors[0].lanes > _COLUMNS:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=False)) or [(vectors[0], vectors[0])]
        lanes = vectors[0].lanes * min(2, len(vectors))
        vectors = [a.shuffle(range(0, lanes, 2), b) + a.shuffle(range(1, lanes, 2), b) for a, b in pairs]
    return vectors[0]
