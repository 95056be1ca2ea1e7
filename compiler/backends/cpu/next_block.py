"""Software pipelining for a matmul: while one block is multiplied, the next of the right operand is prefetched.

Packing is a copy, so by itself it waits for memory, which then stands idle during the multiplying. So each register
tile also asks for a few runs of what will be packed next, in this tile or else in the following one.
"""

from ...ir import INT64, typical
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, count, select
from ...loops.index import ordered
from ...loops.ir import Load
from .matmul_plan import MatmulPlan
from .operands import main_load


class NextBlock:
    """It is `runs` of `length` neighbouring elements, `stride` apart, of which each register tile takes a `share`."""

    def __init__(self, first: Pointer, runs: int, length: int, stride: int, share: int) -> None:
        self._first, self._runs, self._length, self._stride, self._share = first, runs, length, stride, share
        self._done = Variable(constant(first.code, 0, INT64))

    def prefetch_a_share(self) -> None:
        code, done = self._first.code, self._done.get()
        with code.when(done < self._runs), count(code, self._share) as run:
            (self._first + (done + run) * self._stride).prefetch(self._length)
        self._done.set(done + self._share)


def next_block(plan: MatmulPlan, here: Scope, following: Scope, start: Value) -> NextBlock | None:
    """After the block at `start`, given the scopes of this tile and the following one. None if it would not pay."""
    stage, data = plan.stage, main_load(plan.stage.right)
    if (
        not (data and plan.packs_right)
        or data.buffer.is_scratch
        or typical(data.buffer.nbytes) <= plan.costs.second_cache
    ):
        return None
    inner, columns, terms = stage.inner.var, stage.columns.var, ordered(data.index.terms)
    down, across = data.index.stride(inner), data.index.stride(columns)
    if down is None or across is None or 1 not in (down, across) or any(isinstance(term, Load) for term in terms):
        return None
    depth, width = min(plan.block, typical(inner.extent)), typical(columns.extent)
    runs, length, stride = (width, depth, across) if down == 1 else (depth, width, down)
    share = -(-runs // (-(-typical(stage.rows.var.extent) // plan.strip) * -(-width // plan.panel)))
    if share * length * data.dtype.itemsize > plan.costs.longest_prefetch:
        return None
    zero, later = start.like(0), start + plan.block
    offsets = (
        scope.bind(columns, zero).bind(inner, step).emit(terms).first_lane(data.index)
        for scope, step in ((here, later), (following, zero))
    )
    first = here.pointers[data.buffer] + select(later < here.extent(stage.inner), *offsets)
    return NextBlock(first, runs, length, stride, share)
