"""Index arithmetic: integer expressions over loop variables, kept as sums with known bounds.

A view is a function from indices to indices. Keeping indices in this form lets a chain of views collapse into one
offset, and lets later passes read strides off it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Sequence

from ..ir import INT64, DType, Lengths, greatest, known_factor, least, surely, typical
from ..ir.sizes import exact_division


class Expr:
    """One scalar, computed anew at each step of the loops whose variables it depends on."""

    def __init__(self, dtype: DType, operands: Iterable[Expr] = ()) -> None:
        self.dtype = dtype
        self.operands = tuple(operands)
        self.variables: frozenset[Var] = frozenset().union(*(operand.variables for operand in self.operands))


class Indexed(Expr):
    """A scalar that is determined by an index."""

    def __init__(self, dtype: DType, index: Index) -> None:
        super().__init__(dtype, index.terms)
        self.index = index


class Term(Expr):
    """An integer from `low` to `high`, which an index can be a sum of."""

    low: int
    high: int
    # For the step in a tile, when the last tile is cut short: (the tile's variable, a tile's size, the steps missing)
    ragged: tuple[Term, int, int] | None = None


class Var(Term):
    """A loop variable."""

    def __init__(self, extent: int) -> None:
        super().__init__(INT64)
        self.low, self.high = 0, extent - 1
        self.variables = frozenset([self])

    @property
    def extent(self) -> int:
        return self.high + 1


class Quotient(Indexed, Term):
    """`index // divisor`, where that could not be simplified."""

    def __init__(self, index: Index, divisor: int) -> None:
        super().__init__(INT64, index)
        self.divisor = divisor
        self.low, self.high = index.low // divisor, index.high // divisor


# Equal quotients must be one object, for them to cancel.
_quotients: weakref.WeakValueDictionary[tuple[Index, int], Quotient] = weakref.WeakValueDictionary()


def _tighter(a: int, b: int, sign: int) -> int:
    """Of two lower bounds, or with a sign of -1 of two upper ones. Both are true, so either will do."""
    if type(a) is int is type(b):
        return a if (a - b) * sign > 0 else b
    gap = (a - b) * sign
    return a if typical(gap) > 0 or surely(gap >= 0) else b


class Index:
    """`constant + sum(coefficient * term)`, known to lie from `low` to `high`.

    There is no remainder term: `i % n` is `i - n * (i // n)`, so that taking an index apart and putting it together
    again cancels by plain addition. The bounds are carried beside the sum because the sum alone would lose them.
    The constant, the coefficients and the bounds may all be symbolic.
    """

    __slots__ = ("constant", "high", "low", "terms")

    def __init__(self, terms: dict[Term, int], constant: int = 0, bounds: tuple[int, int] | None = None) -> None:
        low = high = constant
        for term, coefficient in terms.items():
            up = (coefficient if coefficient > 0 else 0) if type(coefficient) is int else greatest(coefficient, 0)
            down, top = coefficient - up, term.high
            if term.ragged and (term.ragged[0].high == 0 or terms.get(term.ragged[0]) == coefficient * term.ragged[1]):
                top -= term.ragged[2]
            low, high = low + up * term.low + down * top, high + up * top + down * term.low
        if bounds:
            low, high = _tighter(low, bounds[0], 1), _tighter(high, bounds[1], -1)
        self.low: int = low
        self.high: int = high
        self.terms: dict[Term, int] = {} if low == high else terms
        self.constant: int = low if low == high else constant

    @staticmethod
    def of(value: Index | Term | int) -> Index:
        if isinstance(value, Index):
            return value
        return Index({value: 1}) if isinstance(value, Term) else Index({}, value)

    def bounded(self, low: int, high: int) -> Index:
        """The same index, with bounds that the caller knows and the arithmetic does not."""
        bounds = _tighter(self.low, low, 1), _tighter(self.high, high, -1)
        return self if bounds == (self.low, self.high) else Index(self.terms, self.constant, bounds)

    def lies_within(self, length: int) -> bool:
        return surely(self.low >= 0) and surely(self.high < length)

    def stride(self, var: Var) -> int | None:
        """How far this moves when `var` goes up by one. None if that is not constant."""
        if any(term is not var and var in term.variables for term in self.terms):
            return None
        return self.terms.get(var, 0)

    def panel_width(self, column: Var, row: Var) -> int | None:
        """If it is that of a matrix which is stored in panels of so many columns, each one row after row."""
        quotients = [term for term in self.terms if term is not column and column in term.variables]
        if len(quotients) != 1 or not isinstance(panel := quotients[0], Quotient) or self.stride(row) != panel.divisor:
            return None
        within = self - Index({panel: self.terms[panel]})
        is_aligned = type(width := panel.divisor) is int and known_factor(self.terms[panel]) % width == 0
        return (
            width if is_aligned and all(x.starts_whole_vectors(column, width) for x in (within, panel.index)) else None
        )

    def starts_whole_vectors(self, var: Var, lanes: int) -> bool:
        """Whether it runs along `var`, and is a multiple of `lanes` whenever `var` is."""
        others = (factor for term, factor in self.terms.items() if term is not var)
        return self.stride(var) == 1 and math.gcd(lanes, *map(known_factor, (self.constant, *others))) == lanes

    def __add__(self, other: Index | int) -> Index:
        return self.times_plus(1, Index.of(other))

    def times_plus(self, factor: int, other: Index) -> Index:
        """`self * factor + other` in one step, for a factor that is not negative. The passes' time goes here."""
        if not self.terms and self.constant == 0:
            return other
        terms = {term: coefficient * factor for term, coefficient in self.terms.items()} if factor != 0 else {}
        for term, coefficient in other.terms.items():
            terms[term] = terms.get(term, 0) + coefficient
            if not terms[term]:
                del terms[term]
        bounds = self.low * factor + other.low, self.high * factor + other.high
        return Index(terms, self.constant * factor + other.constant, bounds)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        ends = self.low * factor, self.high * factor
        terms = {term: coefficient * factor for term, coefficient in self.terms.items()}
        return Index(terms, self.constant * factor, ends if surely(factor >= 0) else (least(*ends), greatest(*ends)))

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        parts = {term: _divided(coefficient, divisor) for term, coefficient in self.terms.items()}
        quotient, remainder = _divided(self.constant, divisor)
        whole = Index({term: times for term, (times, left) in parts.items() if not left}, quotient)
        rest = Index({term: self.terms[term] for term, (_, left) in parts.items() if left}, remainder)
        term = _quotients.setdefault((rest, divisor), Quotient(rest, divisor))
        return (whole + Index.of(term)).bounded(self.low // divisor, self.high // divisor)

    def __mod__(self, divisor: int) -> Index:
        return (self - self // divisor * divisor).bounded(0, divisor - 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))


def _divided(a: int, b: int) -> tuple[int, int]:
    return divmod(a, b) if type(a) is int is type(b) else exact_division(a, b)


ZERO = Index({})


def flatten(index: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major offset of `index` in `shape`."""
    offset = ZERO
    for position, length in zip(index, shape, strict=True):
        offset = offset.times_plus(length, position)
    return offset


def unflatten(offset: Index, shape: Lengths) -> tuple[Index, ...]:
    """The index in `shape` with that row-major offset."""
    index = []
    for length in reversed(shape[1:]):
        outer = offset // length
        index.append((offset - outer * length).bounded(0, length - 1))
        offset = outer
    return (offset, *reversed(index)) if shape else ()


def ordered(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under `roots`, once, each after its operands."""
    order: dict[Expr, None] = {}
    pending = list(roots)[::-1]
    while pending:
        missing = [operand for operand in pending[-1].operands if operand not in order]
        if missing:
            pending += reversed(missing)
        else:
            order[pending.pop()] = None
    return list(order)
