"""Reads a matmul's operand in vectors, where that operand may be an expression which decodes narrower data.

A quantised format divides its index: by 32 to find a scale, or by 2 to find a byte. Once the loop is unrolled to the
format's *period*, each such quotient is one number for a whole vector, or a fixed pattern of lanes.
"""

import math

from ...ir import INT64, is_symbolic
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, constant, select
from ...loops.index import Expr, Index, Quotient, Var, ordered
from ...loops.ir import Load
from ...loops.substitution import substituted

_LONGEST_PERIOD = 8  # vectors


def main_load(operand: Expr) -> Load | None:
    """That of the data, and not of its scales."""
    loads = [expr for expr in ordered([operand]) if isinstance(expr, Load)]
    return max(loads, key=lambda load: (is_symbolic(load.buffer.size), len(load.variables), _size(load)), default=None)


def _size(load: Load) -> int:
    return 0 if is_symbolic(load.buffer.size) else load.buffer.nbytes


def runs_along(operand: Expr, var: Var) -> bool:
    """Whether steps of `var` read neighbouring memory."""
    if isinstance(operand, Load):
        return operand.index.stride(var) == 1
    load = main_load(operand)
    return bool(load and any(factor == 1 and term.variables == {var} for term, factor in load.index.terms.items()))


def period(operands: list[Expr], var: Var, lanes: int) -> int:
    """In vectors."""
    quotients = (expr for expr in ordered(operands) if isinstance(expr, Quotient) and var in expr.variables)
    divisors = sorted(quotient.divisor for quotient in quotients if not is_symbolic(quotient.divisor))
    found = lanes
    for divisor in divisors:
        found = math.lcm(found, divisor) if math.lcm(found, divisor) <= _LONGEST_PERIOD * lanes else found
    return found // lanes


class Vectors:
    """An operand along `var`. Each step has `count` vectors."""

    def __init__(self, operand: Expr, var: Var, lanes: int, count: int = 1) -> None:
        self.step, self.lane = Var(-(-var.extent // (lanes * count))), Var(lanes)
        start = Index.of(self.step) * (lanes * count) + Index.of(self.lane)
        self.parts = [substituted(operand, var, start + n * lanes, lanes) for n in range(count)]

    def read(self, scope: Scope, step: Value, part: int = 0, remaining: Value | None = None) -> Value:
        """The lanes past those `remaining` are 0."""
        inner = scope.bind(self.step, step).bind(self.lane, step.like(0), self.lane.extent, remaining)
        value = inner.emit(ordered([self.parts[part]]))[self.parts[part]].spread(self.lane.extent)
        return value if inner.vector is None or inner.vector.mask is None else select(inner.vector.mask, value, 0)

    def read_uniform(self, scope: Scope, step: Value) -> Value:
        """Of an operand that is the same in every lane."""
        return scope.bind(self.step, step).emit(ordered(self.parts))[self.parts[0]]

    def start(self, scope: Scope, load: Load) -> Pointer:
        """Where one of its loads begins."""
        zero = constant(scope.code, 0, INT64)
        inner = scope.bind(self.step, zero).bind(self.lane, zero)
        return inner.emit(ordered(load.index.terms)).address(load.buffer, load.index)
