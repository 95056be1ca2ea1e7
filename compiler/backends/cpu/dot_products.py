"""Emits a matmul of a few rows whose operands both lie along the inner axis, as those of a `Linear` layer do.

    for each few columns, for each few rows:
        keep a vector of partial sums for each of their products, and add up its lanes at the end

Nothing is packed, so the weights are read once, where they lie, and are decoded in registers.
"""

from functools import reduce
from operator import or_

from ...ir import INT64, surely, typical
from ...llvm.casts import cast
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value, Variable, constant, count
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
    rows, columns = scope.emit(stage.expressions).extent(stage.rows), scope.extent(stage.columns)
    halves = (
        bfloat16_factors(stage)
        if plan.target.has("avx512bf16") and surely(stage.inner.var.extent >= 2 * plan.lanes)
        else None
    )
    trusted = halves and least_trusted(stage, scope, rows, plan.lanes)

    def block(rows: list[Value], column: Value) -> None:
        totals = _block(plan, scope, rows, column, halves)
        if trusted is not None:
            with code.when(reduce(or_, (~(abs(total) > trusted) for total in totals)).any()):
                _block(plan, scope, rows, column)

    with count(code, columns, _COLUMNS) as column:
        whole = rows - rows % _ROWS if isinstance(rows, int) else rows
        if isinstance(whole, Value) or whole:
            with count(code, whole, _ROWS) as row:
                block([row + n for n in range(_ROWS)], column)
        if isinstance(rows, int) and rows % _ROWS:
            block([column.like(n) for n in range(rows - rows % _ROWS, rows)], column)


def _inside(scope: Scope, loop: Loop, position: Value) -> Value:
    """The last stands in for those past the edge."""
    return position.at_most(position.like(scope.extent(loop)) - 1)


def _block(
    plan: MatmulPlan, scope: Scope, rows: list[Value], column: Value, halves: HalfFactors | None = None
) -> list[Value]:
    """Stores the sums, and gives them: a vector for each row."""
    stage, code = plan.stage, scope.code
    factors = integer_factors(stage, min(plan.lanes, _MOST_INTEGER_SUMS))
    lanes = min(plan.lanes, _MOST_INTEGER_SUMS) if factors else plan.lanes
    inner, depth = stage.inner.var, stage.inner.var.extent
    of_rows = [scope.bind(stage.rows.var, _inside(scope, stage.rows, row)) for row in rows]
    of_columns = [scope.bind(stage.columns.var, _inside(scope, stage.columns, column + n)) for n in range(_COLUMNS)]
    sums = [[Variable(constant(code, 0, plan.dtype, lanes)) for _ in of_columns] for _ in rows]

    def add_products(step: Value, vectors: int, remaining: Value | None = None) -> None:
        left, right = (Vectors(operand, inner, lanes, vectors) for operand in (stage.left, stage.right))
        _prefetch(plan, right, of_columns[0], step)
        for n, each in enumerate(of_columns):
            for part in range(vectors):
                other = right.read(each, step, part, remaining)
                for row, own in zip(of_rows, sums, strict=True):
                    own[n].set(left.read(row, step, part, remaining).intrinsic("fmuladd", other, own[n].get()))

    def add_integer_products(step: Value, factors: IntegerFactors) -> None:
        width = products_to_a_lane(plan.target, factors, lanes) * lanes
        vectors = factors.run // width
        left, right = (Vectors(operand, inner, width, vectors) for operand in (factors.left, factors.right))
        scales = factors.scale and Vectors(factors.scale, inner, factors.run)
        _prefetch(plan, right, of_columns[0], step)
        for n, each in enumerate(of_columns):
            parts = [right.read(each, step, part) for part in range(vectors)]
            scale = scales.read_uniform(each, step) if scales else constant(code, 1, plan.dtype)
            for row, own in zip(of_rows, sums, strict=True):
                total = integer_dot(
                    plan.target, factors, [left.read(row, step, k) for k in range(vectors)], parts, lanes
                )
                own[n].set(cast(total, plan.dtype).intrinsic("fmuladd", scale, own[n].get()))

    def add_half_products(step: Value, halves: HalfFactors) -> None:
        left, right = (Vectors(operand, inner, 2 * lanes) for operand in halves)
        _prefetch(plan, right, of_columns[0], step)
        for n, each in enumerate(of_columns):
            other = right.read(each, step)
            for row, own in zip(of_rows, sums, strict=True):
                own[n].set(bfloat16_dot(left.read(row, step), other, own[n].get()))

    run = factors.run if factors else 2 * lanes if halves else period([stage.left, stage.right], inner, lanes) * lanes
    if depth >= run:
        with count(code, depth // run) as step:
            if factors:
                add_integer_products(step, factors)
            elif halves:
                add_half_products(step, halves)
            else:
                add_products(step, run // lanes)
    if may_be_ragged(stage.inner, run):
        with count(code, -(-depth // lanes), start=depth // run * run // lanes) as step:
            add_products(step, 1, constant(code, depth, INT64) - step * lanes)
    totals = [_lane_sums([x.get() for x in own]) for own in sums]
    for row, total in zip(rows, totals, strict=True):
        place = scope.pointers[stage.result] + (_inside(scope, stage.rows, row) * stage.row_stride + column)
        place.store(total)
    return totals


def _prefetch(plan: MatmulPlan, right: Vectors, first: Scope, step: Value) -> None:
    """Short rows that are read side by side confuse the hardware, so this runs ahead of them in one stream."""
    data = main_load(right.parts[0])
    if data is None or isinstance(plan.stage.right, Load):
        return
    row, stride = (typical(data.index.terms.get(var, 0)) for var in (plan.stage.columns.var, right.step))
    ahead = _COLUMNS * row * -(-plan.costs.prefetch_distance // max(1, _COLUMNS * row * data.dtype.itemsize))
    (right.start(first, data) + (step * (_COLUMNS * stride) + ahead)).prefetch(_COLUMNS * stride)


def _lane_sums(vectors: list[Value]) -> Value:
    """One vector with the total of each. Every round adds neighbours, and so halves the number of lanes in all."""
    while len(vectors) > 1 or vectors[0].lanes > _COLUMNS:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=False)) or [(vectors[0], vectors[0])]
        lanes = vectors[0].lanes * min(2, len(vectors))
        vectors = [a.shuffle(range(0, lanes, 2), b) + a.shuffle(range(1, lanes, 2), b) for a, b in pairs]
    return vectors[0]
