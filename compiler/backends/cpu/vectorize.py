"""Chooses which loop of a nest to vectorise, and how widely, by counting instructions."""

import math

from ...ir import divides, typical
from ...ir.sizes import power_of_two_above
from ...llvm.scope import Scope
from ...loops.index import Index, Quotient
from ...loops.ir import Apply, Load, Loop, Nest, Order
from .target import Target
from .transposes import crossing_loads, interleaving_stores

# Math functions are long chains of dependent instructions, so up to this cost it pays to run four chains side by side.
# Beyond it the gain shrinks and compile time grows, which only a long loop repays.
_LONG_BODY, _LONG_LOOP = 64, 1024


def choose_vector(nest: Nest, target: Target) -> tuple[Loop | None, int]:
    """The loop and its lanes. More lanes than a register holds become independent chains, which hide latency."""
    loaded = [expr.dtype for expr in nest.expressions if isinstance(expr, Load | Apply) and expr.dtype.kind == "f"]
    native = max(map(target.lanes, loaded or [store.buffer.dtype for store in nest.stores]))
    options = [(loop, native) for loop in reversed(nest.loops) if loop.order in (Order.FREE, Order.REDUCING)]
    loop, lanes = min([*options, (None, 1)], key=lambda option: _cost(nest, *option))
    if loop is None:
        return None, 1

    work = nest.arithmetic
    contiguous = all(index.stride(loop.var) in (0, 1) for index in _accesses(nest))
    is_repaid = work <= _LONG_BODY or typical(loop.var.extent) >= _LONG_LOOP
    chains = 1 if work > 6 * _LONG_BODY or not contiguous else 4 if is_repaid else 2
    while chains > 1 and not _worth_unrolling(loop.var.extent, lanes, chains):
        chains //= 2
    return loop, min(lanes * chains, power_of_two_above(typical(loop.var.extent)))


def _worth_unrolling(extent: int, lanes: int, chains: int) -> bool:
    width = lanes * chains
    return divides(width, extent) or extent in range(width - lanes + 1, width) or typical(extent) > 4 * width


def _accesses(nest: Nest) -> list[Index]:
    return [expr.index for expr in nest.expressions if isinstance(expr, Load)] + [store.index for store in nest.stores]


def _cost(nest: Nest, vector: Loop | None, lanes: int) -> float:
    def steps(loops: list[Loop]) -> int:
        return math.prod(-(-typical(loop.var.extent) // (lanes if loop is vector else 1)) for loop in loops)

    def access(index: Index, is_load: bool = False) -> int:
        stride = index.stride(vector.var) if vector else 0
        stride = stride and typical(stride)
        if is_load and stride and stride != 1 and abs(stride) <= Scope.widest_shuffled_stride:
            return 2 * abs(stride)
        return 1 if stride in (0, 1) else 2 * lanes if stride else 4 * lanes

    _, transposed = (vector and crossing_loads(nest, vector, lanes)) or (None, [])
    loads = (expr for expr in nest.expressions if isinstance(expr, Load))
    body = nest.arithmetic + sum(2 + lanes.bit_length() if x in transposed else access(x.index, True) for x in loads)
    for expr in nest.expressions:
        if isinstance(expr, Quotient):
            body += 4 * lanes if vector and vector.var in expr.variables else 1
    interleaved = {store for row in (interleaving_stores(nest, vector) if vector else ()) for store in row}
    body += sum(1 if store.reduction else 3 if store in interleaved else access(store.index) for store in nest.stores)

    across_lanes = 3 * lanes.bit_length() if vector and vector.order is Order.REDUCING else 0
    finish = sum(access(store.index) + across_lanes for store in nest.stores if store.reduction)
    outer = [loop for loop in nest.loops if loop.order is not Order.REDUCING]
    return steps(list(nest.loops)) * body + steps(outer) * finish
