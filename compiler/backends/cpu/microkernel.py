"""A matmul's microkernel: the inner loop, which keeps a strip of rows by a panel of columns in registers.

    for k: for each row i: sums[i] += broadcast(left[i, k]) * right[k, :]

With a panel of one vector, that is a load for each multiplication, and the loads set the pace. So two steps go side by
side, in the even and the odd lanes of twice as many sums, and one load broadcasts the pair `left[i, k : k + 2]`.
"""

from collections.abc import Callable, Sequence

from ...llvm.builder import Function
from ...llvm.values import Value, Variable, constant, count
from .matmul_plan import MatmulPlan

LeftReader = Callable[[int, Value], Value]  # from a row of the strip and the inner step, to the element or the pair
# From the inner step, and whether it is the first of those that are unrolled, to the panel's columns there
RightReader = Callable[[Value, bool], Value]
Prefetcher = Callable[[Value], None]  # is given the first step of each turn of the loop


def sums_of_products(
    code: Function,
    plan: MatmulPlan,
    left: LeftReader,
    right: RightReader,
    depth: Value | int,
    lanes: int,
    prefetchers: Sequence[Prefetcher],
) -> list[Value]:
    """A vector of `lanes` for each row."""
    width = 2 * lanes if plan.takes_pairs else lanes
    totals = [Variable(constant(code, 0, plan.dtype, width)) for _ in range(plan.strip)]
    with count(code, depth, plan.unroll) as first:
        for prefetch in prefetchers:
            prefetch(first)
        if plan.takes_pairs:
            in_turn = [lane + side * lanes for lane in range(lanes) for side in range(2)]
            columns = right(first, True).shuffle(in_turn, right(first + 1, False))
            for n, total in enumerate(totals):
                _add_product(total, left(n, first).shuffle([0, 1] * lanes), columns)
        else:
            for turn, step in enumerate(first + n for n in range(plan.unroll)):
                columns = right(step, turn == 0)
                for n, total in enumerate(totals):
                    _add_product(total, left(n, step), columns)
    sums = [total.get() for total in totals]
    return [x.shuffle(range(0, width, 2)) + x.shuffle(range(1, width, 2)) for x in sums] if plan.takes_pairs else sums


def _add_product(total: Variable, a: Value, b: Value) -> None:
    total.set(a.intrinsic("fmuladd", b, total.get()) if a.dtype.kind == "f" else a * b + total.get())
