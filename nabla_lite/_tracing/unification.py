"""Unification: solves the equalities that a trace relied on, so that equal lengths are one polynomial.

    guards:  s1 == s0 - 1      s2 == 2 * (s2 // 2)
    solved:  s1 -> s0 - 1      s2 -> 2 * s3, where each call gives s3 the value s2 // 2

The compiler can then compare shapes with `==`. The other guards give it bounds on the symbols that are left.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ..compiler.ir import Origin, Size, known_factor, surely, typical
from ..compiler.ir.sizes import Atom, Length, evaluator, exact_division, substituted, symbol, symbols_in
from .sizes import SHORTEST, Relation, SizeLog

# A program that is tuned for short lengths is poor at long ones, and the reverse costs little.
SHORTEST_TYPICAL = 64
_HIGHEST_LOW = 64  # how far a symbol's lower bound is searched for


class Solution:
    def __init__(self, log: SizeLog) -> None:
        self._guards = dict(log.guards)
        self._log = log
        self._steps: list[dict[Atom, Length]] = []
        self._numbers = itertools.count(len(log.values))
        # The symbols that are left, each with its value in terms of the traced ones
        self._free = {_atom(x): x for x in (symbol(n, value, SHORTEST) for n, value in enumerate(log.values))}
        for (relation, gap), origin in log.guards.items():
            while relation is operator.eq and type(left := self._solved(gap)) is Size:
                self._eliminate(exact_division(left, known_factor(left))[0], origin)
        for length in map(self._solved, log.lengths):
            if len(symbols_in(length)) > 1 and not surely(length > 0):  # such as m - n, which is better as a symbol
                self._substitute_for_one(length - self._fresh(length, SHORTEST))
        self._values, self._gaps = evaluator(self._free.values()), evaluator(size for _, size in self._guards)
        self.symbols = self._bounded([self._solved(size) for relation, size in log.guards if relation is operator.ge])
        self._steps.append(dict(zip(self._free, self.symbols, strict=True)))
        self._final = functools.cache(self._solved)

    def resize(self, traced: Any) -> Length:
        """A `TracedSize`, as the compiler is to see it."""
        return self._final(traced.size) if traced.log is self._log else int(traced)

    def broken_guard(self, values: Sequence[int]) -> Origin | None:
        """Where the first guard came from that fails for these values of the traced symbols."""
        try:
            gaps = self._gaps(values)
        except ZeroDivisionError:  # the guard on that divisor is among them
            return next(iter(self._guards.values()))
        pairs = zip(self._guards.items(), gaps, strict=True)
        return next((origin for ((relation, _), origin), gap in pairs if not relation(gap, 0)), None)

    @property
    def guards(self) -> list[tuple[Relation, Size]]:
        return list(self._guards)

    @property
    def definitions(self) -> list[Length]:
        """`symbols`, in terms of the traced ones."""
        return list(self._free.values())

    @property
    def last_equality(self) -> Origin | None:
        return next(
            (origin for (relation, _), origin in reversed(self._guards.items()) if relation is operator.eq), None
        )

    def sizes(self, values: Sequence[int]) -> list[int]:
        """The values of `symbols`."""
        return self._values(values)

    def _solved(self, length: Length) -> Length:
        return functools.reduce(substituted, self._steps, length)

    def _fresh(self, length: Size, low: int) -> Size:
        made = symbol(next(self._numbers), length.typical, low)
        self._free[_atom(made)] = substituted(length, self._free)
        return made

    def _replace(self, atom: Atom, value: Length) -> None:
        self._steps.append({atom: value})
        self._free.pop(atom, None)

    def _substitute_for_one(self, zero: Size) -> bool:
        """Solves for an atom, if that gives a polynomial, and rather for a sum than for a difference."""
        options = []
        for atom in zero.atoms:
            factor, rest = zero.split(atom)
            value, remainder = exact_division(-rest, factor)
            if remainder == 0 and surely(abs(factor) > 0) and substituted(value, {atom: 0}) == value:
                options.append((surely(value >= 0), not atom.function, atom, value))
        if options:
            self._replace(*max(options, key=lambda option: option[:3])[2:])
        return bool(options)

    def _eliminate(self, zero: Size, origin: Origin) -> None:
        """One step towards a solution. If there is no exact one, it assumes more of the sizes, under a new guard."""
        if self._substitute_for_one(zero):
            return
        if (atom := max(zero.atoms)).function and atom.low >= 0:
            self._replace(atom, self._fresh(atom.size, int(atom.low)))
            return
        atom, value = self._assumption(zero)
        self._guards[operator.eq, substituted(atom.size - value, self._free)] = origin
        self._replace(atom, value)

    def _assumption(self, zero: Size) -> tuple[Atom, Length]:
        symbols, factors = sorted(symbols_in(zero)), {abs(factor) for factor in zero.terms.values()} - {1}
        # In `a * b == c * d`, as when tokens and labels are both flattened, symbols that are now equal stay so.
        for first, second in itertools.combinations(symbols, 2):
            slopes = (typical(zero.split(x)[0]) for x in (first, second))
            if first.typical == second.typical and math.prod(slopes) < 0:
                return second, first.size
        # In `a * b == 3 * c`, a symbol that is now a multiple of 3 stays one. Failing that, one keeps its value.
        for atom, factor in itertools.product(symbols, factors):
            if atom.typical % factor == 0 < atom.typical and known_factor(zero.split(atom)[0]) % factor:
                return atom, factor * self._fresh(atom.size // factor, 1)
        return symbols[-1], symbols[-1].typical

    def _bounded(self, nonnegative: list[Length]) -> list[Size]:
        """The final symbols. Their typical values are powers of two, so that other runs make the same kernels."""
        ranges = [_range(atom, [x for x in nonnegative if symbols_in(x) == {atom}]) for atom in self._free]
        rounded = {
            atom: int(min(high, 1 << (max(atom.typical, SHORTEST_TYPICAL) - 1).bit_length()))
            for atom, (_, high) in zip(self._free, ranges, strict=True)
        }
        is_possible = all(typical(substituted(x, rounded)) >= 0 for x in nonnegative)
        typicals = [rounded[atom] if is_possible else atom.typical for atom in self._free]
        return [symbol(n, value, *ends) for n, (value, ends) in enumerate(zip(typicals, ranges, strict=True))]


def _atom(size: Size) -> Atom:
    (atom,) = size.atoms
    return atom


def _range(atom: Atom, nonnegative: list[Size]) -> tuple[int, float]:
    low, high = int(atom.low), math.inf
    for size in nonnegative:
        factor, rest = size.split(atom)
        if type(factor) is int is type(rest):
            low, high = (max(low, -(rest // factor)), high) if factor > 0 else (low, min(high, rest // -factor))
    while low < min(atom.typical, _HIGHEST_LOW) and any(substituted(x, {atom: low}) < 0 for x in nonnegative):
        low += 1
    return low, high
