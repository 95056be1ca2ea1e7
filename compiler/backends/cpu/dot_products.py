"""Emits a matmul of a few rows whose operands both lie along the inner axis, as those of a `Linear` layer do.

    for each few columns, for each few rows:
        keep a vector of partial sums for each of their products, and add up its lanes at the end

Nothing is packed, so the weights are read once, where they lie.
"""

from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, count
from ...loops.index import ordered
from ...loops.ir import Load, Loop, Matmul
from .matmul_plan import MatmulPlan
from .vector_loop import emit_loop

_ROWS, _COLUMNS = 3, 4  # 12 registers of sums, of 16


def emit_dot_products(plan: MatmulPlan, scope: Scope) -> None:
    stage, code = plan.stage, scope.code
    rows, columns = scope.emit(stage.expressions).extent(stage.rows), scope.extent(stage.columns)
    with count(code, columns, _COLUMNS) as column:
        rights = _starts(scope, stage, stage.right, stage.columns, [column + n for n in range(_COLUMNS)])
        whole = rows - rows % _ROWS if isinstance(rows, int) else rows
        if isinstance(whole, Value) or whole:
            with count(code, whole, _ROWS) as row:
                _block(plan, scope, [row + n for n in range(_ROWS)], column, rights)
        if isinstance(rows, int) and rows % _ROWS:
            _block(plan, scope, [column.like(n) for n in range(rows - rows % _ROWS, rows)], column, rights)


def _inside(scope: Scope, loop: Loop, position: Value) -> Value:
    """The last stands in for those past the edge."""
    return position.at_most(position.like(scope.extent(loop)) - 1)


def _starts(scope: Scope, stage: Matmul, operand: object, loop: Loop, positions: list[Value]) -> list[Pointer]:
    assert isinstance(operand, Load)
    first = scope.bind(stage.inner.var, positions[0].like(0))
    scopes = (first.bind(loop.var, _inside(scope, loop, position)) for position in positions)
    return [each.emit(ordered(operand.index.terms)).address(operand.buffer, operand.index) for each in scopes]


def _block(plan: MatmulPlan, scope: Scope, rows: list[Value], column: Value, rights: list[Pointer]) -> None:
    stage, zero = plan.stage, constant(scope.code, 0, plan.dtype, plan.lanes)
    lefts = _starts(scope, stage, stage.left, stage.rows, rows)
    sums = [[Variable(zero) for _ in rights] for _ in lefts]

    def step(inner: Scope) -> None:
        at, mask = inner[stage.inner.var], inner.vector.mask if inner.vector else None
        vectors = [(left + at).load(plan.lanes, mask) for left in lefts]
        for n, right in enumerate(rights):
            other = (right + at).load(plan.lanes, mask)
            for vector, own in zip(vectors, sums, strict=True):
                own[n].set(vector.intrinsic("fmuladd", other, own[n].get()))

    emit_loop(scope, stage.inner, plan.lanes, step)
    for row, own in zip(rows, sums, strict=True):
        place = scope.pointers[stage.result] + (_inside(scope, stage.rows, row) * stage.row_stride + column)
        place.store(_lane_sums([x.get() for x in own]))


def _lane_sums(vectors: list[Value]) -> Value:
    """One vector with the total of each. Every round adds neighbours, and so halves the number of lanes in all."""
    while len(vectors) > 1 or vectors[0].lanes > _COLUMNS:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=False)) or [(vectors[0], vectors[0])]
        lanes = vectors[0].lanes * min(2, len(vectors))
        vectors = [a.shuffle(range(0, lanes, 2), b) + a.shuffle(range(1, lanes, 2), b) for a, b in pairs]
    return vectors[0]
