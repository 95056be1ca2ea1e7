"""Loop versioning: gives the inside of a padded, joined or rolled tensor a body with no tests of its edges.

before:  for j: y[j] = where(0 <= j - 1 < n, x[j - 1] if within, 0)
after:   for j: if the whole vector is from 1 to n: y[j] = x[j - 1], else: as before
"""

import copy

from ...ir import INT64, typical
from ...llvm.scope import Scope
from ...llvm.values import Value, constant, select
from ...loops.index import Expr, Index, Var, ordered
from ...loops.ir import Apply, Load, Nest, Within
from ...primitives import bitwise_and, where

_MOSTLY = 0.75
_FAR = 2**62


class Interior:
    """Where each test that mostly has one answer has that answer, along the loop of `var`."""

    def __init__(self, nest: Nest, var: Var) -> None:
        self.var = var
        self.ranges: list[tuple[Index, int, int]] = []  # in which each index must lie
        answers: dict[Expr, bool] = {}
        simpler: dict[Expr, Expr] = {}
        for expr in nest.expressions:
            operands = tuple(map(simpler.__getitem__, expr.operands))
            known, simpler[expr] = [answers.get(operand) for operand in expr.operands], expr
            if isinstance(expr, Within) and (answer := self._predict(expr.index, expr.length)) is not None:
                answers[expr] = answer
            elif not isinstance(expr, Apply):
                continue
            elif expr.op is where and known[0] is not None:
                simpler[expr] = operands[1 if known[0] else 2]
            elif expr.op is bitwise_and and (False in known or all(known)):
                answers[expr] = all(known)
            elif operands != expr.operands:
                simpler[expr] = Apply(expr.op, operands, expr.dtype, expr.params)

        plain: dict[Expr, Expr] = {}
        for expr in ordered(simpler[store.value] for store in nest.stores):
            operands, plain[expr] = tuple(map(plain.__getitem__, expr.operands)), expr
            if isinstance(expr, Apply) and operands != expr.operands:
                plain[expr] = Apply(expr.op, operands, expr.dtype, expr.params)
            elif isinstance(expr, Load) and expr.guarded and expr.index.stride(var) == 1:
                plain[expr] = load = copy.copy(expr)
                load.guarded = not self._predict(expr.index, expr.buffer.size, may_be_outside=False)
        self.values = {store.value: plain[simpler[store.value]] for store in nest.stores}
        self.expressions = ordered([*self.values.values(), *(x for store in nest.stores for x in store.index.terms)])

    @property
    def is_simpler(self) -> bool:
        return any(index.stride(self.var) for index, _, _ in self.ranges)

    def _predict(self, index: Index, length: int, may_be_outside: bool = True) -> bool | None:
        low, high = typical(index.low), typical(index.high) + 1
        choices = [(0, length, True), (length, _FAR, False), (-_FAR, 0, False)]
        for start, stop, answer in choices[: 1 + 2 * may_be_outside] if index.stride(self.var) in (0, 1) else ():
            if min(high, typical(stop)) - max(low, typical(start)) >= _MOSTLY * (high - low):
                self.ranges.append((index, start, stop))
                return answer
        return None

    def bounds(self, scope: Scope) -> tuple[Value, Value]:
        """Of `var`, from outside its loop."""
        scope = scope.bind(self.var, low := constant(scope.code, 0, INT64))
        high = low.like(_FAR)
        for index, start, stop in self.ranges:
            first = scope.emit(ordered(index.terms)).first_lane(index)
            if index.stride(self.var):
                low, high = low.at_least(first.like(start) - first), high.at_most(first.like(stop) - first)
            else:
                high = select((first >= start) & (first < stop), high, 0)
        return low, high
