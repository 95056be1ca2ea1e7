"""Software pipelining across tiles: a kernel's matmuls prefetch for its other stages.

    before:  for each tile: depthwise(x), waiting for x      matmul      store y, waiting for y
    after:   for each tile: depthwise(x)      matmul, which fetches y and the next tile's x      store y

It is `prefetch.py` for a kernel with matmuls, whose loops have no relation to the other stages'. So each *stream*, one
run of memory, has a cursor that moves on at every turn of their inner loops.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...costs import CostModel
from ...ir import INT64, UINT8, typical
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, Variable, constant
from ...loops.index import Index, Quotient, Var, ordered
from ...loops.ir import ALIGNMENT, Buffer, Kernel, Load, Matmul, Nest, Store
from .matmul_plan import MatmulPlan
from .microkernel import Prefetcher

_SPARSEST = 1.25  # elements of a run, for each step of the stage that goes through it


class Stream(NamedTuple):
    """What `nest` touches through `access`, and the matmuls that fetch it."""

    nest: Nest
    access: Load | Store
    hosts: Sequence[Matmul]
    bytes_in_a_turn: int
    is_for_next_tile: bool

    def prefetcher(self, here: Scope, following: Scope) -> Prefetcher:
        """From the start of the run, given the scopes of this tile and the following one."""
        scope, buffer, index = following if self.is_for_next_tile else here, self.access.buffer, self.access.index
        for loop in self.nest.loops:
            scope = scope.bind(loop.var, constant(scope.code, 0, INT64))
        cursor = Variable(scope.emit(ordered(index.terms)).address(buffer, index).address)

        def advance(_: Value) -> None:
            Pointer.at(cursor.get(), UINT8).prefetch(self.bytes_in_a_turn)
            cursor.set(cursor.get() + self.bytes_in_a_turn)

        return advance


def plan_streams(kernel: Kernel, plans: Mapping[Matmul, MatmulPlan], costs: CostModel) -> list[Stream]:
    """The matmuls before a stage fetch for it. If there are none, all of them do so in the tile before."""
    matmuls = [stage for stage, plan in plans.items() if not plan.takes_dot_products]
    planned: dict[Buffer, Stream] = {}
    for position, nest in enumerate(kernel.stages if matmuls and not kernel.grid_stride else ()):
        if not isinstance(nest, Nest):
            continue
        earlier = [stage for stage in matmuls if stage in kernel.stages[:position]]
        turns = sum(plans[stage].turns for stage in earlier or matmuls)
        for access, nbytes in _long_runs(nest, costs):
            if (step := -(-nbytes // turns)) <= costs.most_prefetched_lines * ALIGNMENT:
                planned.setdefault(access.buffer, Stream(nest, access, earlier or matmuls, step, not earlier))
    return list(planned.values())


def _long_runs(nest: Nest, costs: CostModel) -> Iterator[tuple[Load | Store, int]]:
    """Its accesses that go forwards through one run of a large buffer, and the bytes in that run."""
    steps = math.prod(typical(loop.var.extent) for loop in nest.loops)
    accesses: list[Load | Store] = [*(x for x in nest.expressions if isinstance(x, Load)), *nest.stores]
    for access in accesses:
        buffer, index = access.buffer, access.index
        is_distant = typical(buffer.nbytes) > costs.core_cache and not (buffer.is_scratch or buffer.is_streamed)
        if is_distant and all(isinstance(term, Var | Quotient) for term in ordered(index.terms)):
            reaches = [_slope(index, loop.var) * (typical(loop.var.extent) - 1) for loop in nest.loops]
            nbytes = math.ceil(sum(reaches) + 1) * buffer.dtype.itemsize
            if costs.first_cache <= nbytes <= _SPARSEST * steps * buffer.dtype.itemsize and min(reaches) >= 0:
                yield access, nbytes


def _slope(index: Index, var: Var) -> float:
    """How far it moves on average when `var` goes up by one."""
    return sum(
        typical(factor)
        * (_slope(term.index, var) / typical(term.divisor) if isinstance(term, Quotient) else term is var)
        for term, factor in index.terms.items()
    )
