"""Software pipelining for a matmul: while one block is multiplied, the next of the right operand is prefetched.

Packing is a copy, so by itself it waits for memory, which then stands idle during the multiplying. So the inner
loop also asks for what will be packed next, in this tile or else in the following one. It does so a line at a time: a
burst would fill the core's queue of misses, and the arithmetic would wait.
"""

from ...ir import INT64, UINT8, UINT64, typical
from ...ir.sizes import power_of_two_above
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant, select
from ...loops.index import ordered
from ...loops.ir import ALIGNMENT, Load
from .matmul_plan import MatmulPlan
from .microkernel import Prefetcher
from .operands import main_load


class NextBlock:
    """It is `runs` of `length` neighbouring elements, `stride` apart, of which each register tile takes a `share`.

    The turns of the inner loop go round the share's runs, and all the while move along them.
    """

    def __init__(self, plan: MatmulPlan, first: Pointer, runs: int, length: int, stride: int, share: int) -> None:
        self._first, self._runs, self._stride, self._unroll = first, runs, stride, plan.unroll
        self._bytes_in_a_turn = -(-length * first.dtype.itemsize * plan.unroll // plan.block)
        self._share = power_of_two_above(share)  # so that going round takes one instruction
        self._round = min(self._share, 1 << max(0, (ALIGNMENT // self._bytes_in_a_turn).bit_length() - 1))
        self.lines_in_a_turn = self._share // self._round
        self._done = Variable(constant(first.code, 0, INT64))

    def next_share(self) -> Prefetcher:
        """What a register tile does at each turn, given its first step."""
        done = self._done.get()
        first = self._first + done.at_most(max(0, self._runs - self._share)) * self._stride
        self._done.set(done + self._share)

        def prefetch(step: Value) -> None:
            turn = (step.bits_as(UINT64) / self._unroll).bits_as(INT64)
            for n in range(self.lines_in_a_turn):
                run = first + ((turn & (self._round - 1)) + n * self._round) * self._stride
                (run.viewed_as(UINT8) + turn * self._bytes_in_a_turn).prefetch(1)

        return prefetch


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
    zero, later = start.like(0), start + plan.block
    offsets = (
        scope.bind(columns, zero).bind(inner, step).emit(terms).first_lane(data.index)
        for scope, step in ((here, later), (following, zero))
    )
    first = here.pointers[data.buffer] + select(later < here.extent(stage.inner), *offsets)
    block = NextBlock(plan, first, runs, length, stride, share)
    return block if block.lines_in_a_turn <= plan.costs.most_prefetched_lines else None
