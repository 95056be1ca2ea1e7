"""Symbolic sizes: lengths that are known only at run time, as polynomials with a normal form.

Wherever the compiler has a length, a stride or an offset, that is an int or a `Size`, and both have the same
arithmetic. A polynomial that comes out constant is an int, so a static program never meets a `Size`.

    n * 4 // 2 == 2 * n      True        `==` holds only if it always does, so `a % b == 0` says that b surely divides a
    n + 1 > n                True        an order that can be proved is a bool
    n > 100                  UNDECIDED   which raises in an `if`

So code must say what it means. What is needed for a right result asks `surely` or `possibly`, and a choice between two
right programs goes by the `typical` value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

Length = Any  # an int or a Size
_REMEMBERED = 8192  # results of each kind
_LONGEST_PROOF = 200  # steps, which would otherwise be exponential in the number of atoms
_SPELLINGS = {"quotient": "({}) // ({})", "positive_part": "max({}, 0)", "bit_length": "({}).bit_length()"}


class _Undecided:
    def __bool__(self) -> NoReturn:
        raise TypeError("this comparison depends on a size that is known only at run time")


UNDECIDED = _Undecided()


@dataclass(frozen=True, order=True)
class Atom:
    """A factor that arithmetic does not look into: a symbol, or one of the functions in `_SPELLINGS`."""

    depth: int  # of nested functions
    key: str
    text: str = field(compare=False)
    typical: int = field(compare=False)
    low: float = field(compare=False)
    high: float = field(compare=False)
    function: str = field(compare=False, default="")
    operands: tuple[Length, ...] = field(compare=False, default=())
    number: int = field(compare=False, default=0)  # of a symbol: its position among a call's sizes

    @property
    def size(self) -> Size:
        return Size({(self,): 1})


Terms = dict[tuple[Atom, ...], int]  # a coefficient for each sorted product of atoms


def _comparison(gap: Callable[[Length, Length], Length]) -> Any:
    """`gap` is not negative exactly if the comparison holds."""

    def compare(self: Size, other: Length) -> Any:
        margin = gap(self, other)
        return True if _is_nonnegative(margin) else False if _is_nonnegative(-1 - margin) else UNDECIDED

    return compare


def _arithmetic(function: Callable[[Length, Length], Length]) -> tuple[Any, Any]:
    return (
        lambda self, other: function(self, other) if type(other) in (int, bool, Size) else NotImplemented,
        lambda self, other: function(other, self) if type(other) in (int, bool) else NotImplemented,
    )


class Size:
    """A divisor must be positive. Printed, a size is a Python expression in the symbols `s0`, `s1` and so on."""

    __slots__ = ("key", "terms", "typical")
    __array_ufunc__ = None

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (len(term[0]), term[0]), reverse=True))
        self.key = "+".join(f"{c}*{'*'.join(atom.key for atom in atoms)}" for atoms, c in self.terms.items())
        self.typical: int = sum(c * math.prod(atom.typical for atom in atoms) for atoms, c in terms.items())

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        def product(atoms: tuple[Atom, ...], coefficient: int) -> str:
            return "*".join([str(coefficient)] * (coefficient != 1 or not atoms) + [atom.text for atom in atoms])

        return " + ".join(product(*term) for term in self.terms.items()).replace("+ -", "- ").replace("- 1*", "- ")

    __add__, __radd__ = _arithmetic(lambda a, b: _sum(a, b, 1))  # type: ignore[has-type]
    __sub__, __rsub__ = _arithmetic(lambda a, b: _sum(a, b, -1))  # type: ignore[has-type]
    __mul__, __rmul__ = _arithmetic(lambda a, b: _product(a, b))  # type: ignore[has-type]
    __floordiv__, __rfloordiv__ = _arithmetic(lambda a, b: _quotient(a, b))  # type: ignore[has-type]
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b)
    __lt__, __le__ = _comparison(lambda a, b: b - a - 1), _comparison(lambda a, b: b - a)
    __gt__, __ge__ = _comparison(lambda a, b: a - b - 1), _comparison(lambda a, b: a - b)

    def __neg__(self) -> Length:
        return _product(self, -1)

    def __abs__(self) -> Length:
        return 2 * self.positive_part() - self

    def positive_part(self) -> Length:
        if (is_positive := self >= 0) is not UNDECIDED or surely(self <= 0):
            return self if surely(is_positive) else 0
        if _leading(self) < 0:
            return (-self).positive_part() + self
        return _applied("positive_part", (self,), max(self.typical, 0), 0, max(interval(self)[1], 0))

    def bit_length(self) -> Length:
        """Of a size that is not negative."""
        low = int(max(interval(self)[0], 0))
        return _applied("bit_length", (self,), self.typical.bit_length(), low.bit_length(), 63)

    def as_length(self) -> Length:
        return self

    @property
    def atoms(self) -> set[Atom]:
        return {atom for atoms in self.terms for atom in atoms}

    def split(self, atom: Atom) -> tuple[Length, Length]:
        """`a` and `b` in `a * atom + b`."""
        return exact_division(self, atom.size)


def symbol(number: int, typical: int, low: int, high: float = math.inf) -> Size:
    return Atom(0, f"s{number:03}[{low},{typical},{high}]", f"s{number}", typical, low, high, number=number).size


def is_symbolic(length: object) -> bool:
    return hasattr(length, "as_length")


def typical(length: Length) -> int:
    """The value that programs are tuned for."""
    return length if type(length) is int else cast(int, getattr(length, "typical", length))


def surely(comparison: object) -> bool:
    return comparison is not UNDECIDED and bool(comparison)


def possibly(comparison: object) -> bool:
    return comparison is UNDECIDED or bool(comparison)


def greatest(a: Length, b: Length) -> Length:
    return b + (max(gap, 0) if type(gap := a - b) is int else gap.positive_part())


def least(a: Length, b: Length) -> Length:
    return a - greatest(a - b, 0)


def divides(a: Length, b: Length) -> bool:
    """Whether `b` is always a multiple of `a`. This is `b % a == 0` without working out the remainder."""
    return bool((b % a if type(a) is int is type(b) else exact_division(_plain(b), _plain(a))[1]) == 0)


def power_of_two_above(number: int) -> int:
    """The least that is not below it."""
    return 1 << (number - 1).bit_length()


def known_factor(length: Length) -> int:
    """The greatest int that surely divides it."""
    return math.gcd(*_terms(_plain(length)).values())


def symbols_in(length: Length) -> set[Atom]:
    atoms = length.atoms if type(length) is Size else set()
    return {x for x in atoms if not x.function}.union(*(symbols_in(operand) for x in atoms for operand in x.operands))


def substituted(length: Length, replacements: Mapping[Atom, Length]) -> Length:
    def value(atom: Atom) -> Length:
        if atom in replacements or not atom.function:
            return replacements.get(atom, atom.size)
        first, *rest = (substituted(operand, replacements) for operand in atom.operands)
        return first // rest[0] if rest else first.bit_length() if atom.function == "bit_length" else greatest(first, 0)

    return sum(c * math.prod(map(value, atoms)) for atoms, c in _terms(length).items())


def evaluator(lengths: Iterable[Length]) -> Callable[[Sequence[int]], list[int]]:
    """A function from the symbols' values to those of `lengths`, fast enough to run at each new shape."""
    listed = list(lengths)
    count = max((atom.number + 1 for length in set(listed) for atom in symbols_in(length)), default=0)
    function = eval(f"lambda {''.join(f's{n}, ' for n in range(count))}*_: {listed}")
    return lambda sizes: function(*sizes)


def value_at(length: Length, sizes: Sequence[int]) -> int:
    return _own_evaluator(length)(sizes)[0] if type(length) is Size else int(length)


@functools.lru_cache(_REMEMBERED)
def _own_evaluator(size: Size) -> Callable[[Sequence[int]], list[int]]:
    return evaluator([size])


def _plain(length: Length) -> Length:
    """The front end wraps its sizes."""
    return length.size if is_symbolic(length) and type(length) is not Size else length


def _terms(length: Length) -> Terms:
    return length.terms if type(length) is Size else {(): int(length)} if length else {}


def _leading(length: Length) -> int:
    return next(iter(_terms(length).values()), 0)


def _from_terms(terms: Terms) -> Length:
    terms = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    return Size(terms) if any(terms) else terms.get((), 0)


def _applied(function: str, operands: tuple[Length, ...], typical: int, low: float, high: float) -> Length:
    key = f"{function}({','.join(getattr(x, 'key', None) or str(x) for x in operands)})"
    text = f"({_SPELLINGS[function].format(*operands)})"
    depth = 1 + max(atom.depth for x in operands for atoms in _terms(x) for atom in atoms)
    return Atom(depth, key, text, typical, low, high, function, operands).size


@functools.lru_cache(_REMEMBERED)
def _sum(a: Length, b: Length, sign: int) -> Length:
    terms = dict(_terms(a))
    for atoms, coefficient in _terms(b).items():
        terms[atoms] = terms.get(atoms, 0) + sign * coefficient
    return _from_terms(terms)


@functools.lru_cache(_REMEMBERED)
def _product(a: Length, b: Length) -> Length:
    terms: Terms = {}
    for left, first in _terms(a).items():
        for right, second in _terms(b).items():
            atoms = tuple(sorted(left + right))
            terms[atoms] = terms.get(atoms, 0) + first * second
    return _from_terms(terms)


@functools.lru_cache(_REMEMBERED)
def exact_division(a: Length, b: Length) -> tuple[Length, Length]:
    """Long division of polynomials: a quotient with no new atom in it, and what that leaves over."""
    quotient, remainder = 0, 0
    leading, coefficient = next(iter(_terms(b).items()))
    while a != 0:
        atoms, own = next(iter(_terms(a).items()))
        others = list(atoms)
        for atom in leading:
            if atom in others:
                others.remove(atom)
        is_multiple = len(others) + len(leading) == len(atoms) and (own % coefficient == 0 or not atoms)
        step = _from_terms({tuple(others): own // coefficient}) if is_multiple else 0
        left = _from_terms({atoms: own % coefficient if is_multiple else own})
        quotient, remainder, a = quotient + step, remainder + left, a - step * b - left
    return quotient, remainder


@functools.lru_cache(_REMEMBERED)
def _quotient(a: Length, b: Length) -> Length:
    whole, rest = exact_division(a, b)
    if rest == 0 or (surely(rest >= 0) and surely(rest < b)):
        return whole
    if _leading(rest) < 0:
        return whole - (-rest - 1) // b - 1
    constant = _terms(rest).get((), 0)
    if (common := math.gcd(known_factor(rest - constant), known_factor(b))) > 1:
        return whole + (exact_division(rest, common)[0]) // exact_division(b, common)[0]
    low, high = interval(rest)
    if type(b) is int:
        low, high = (end // b if math.isfinite(end) else end for end in (low, high))
    else:
        low, high = min(low, 0), max(high, 0)
    return whole + _applied("quotient", (rest, b), typical(rest) // max(typical(b), 1), low, high)


def interval(length: Length) -> tuple[float, float]:
    """Bounds that take each term by itself."""
    low: float = 0
    high: float = 0
    for atoms, coefficient in _terms(length).items():
        if any(atom.low < 0 for atom in atoms):
            return -math.inf, math.inf
        ends = math.prod(x.low for x in atoms), math.prod(x.high for x in atoms) if all(x.high for x in atoms) else 0
        low, high = low + coefficient * ends[coefficient < 0], high + coefficient * ends[coefficient > 0]
    return low, high


@functools.lru_cache(_REMEMBERED)
def _is_nonnegative(length: Length) -> bool:
    """False means only "not proved"."""
    return _proves(length, iter(range(_LONGEST_PROOF)))


def _proves(length: Length, fuel: Iterator[int]) -> bool:
    """That it is not negative, by eliminating atoms, the outermost first, as in Fourier-Motzkin."""
    if type(length) is not Size:
        return bool(length >= 0)
    if length.typical < 0 or interval(length)[0] >= 0:
        return length.typical >= 0
    for atom, _ in zip(sorted(length.atoms, reverse=True), fuel, strict=False):
        factor, rest = length.split(atom)
        if (rises := _proves(factor, fuel)) or _proves(-factor, fuel):
            return _holds_at_a_bound(atom, factor, rest, rises, fuel)
    return False


def _holds_at_a_bound(atom: Atom, factor: Length, rest: Length, rises: bool, fuel: Iterator[int]) -> bool:
    """Whether `factor * atom + rest` is not negative at the end of the atom's range where it is least."""
    end = atom.low if rises else atom.high
    if math.isfinite(end) and _proves(factor * int(end) + rest, fuel):
        return True
    if atom.function == "quotient":  # multiplied through by the divisor, and rounded up since it is an integer
        dividend, divisor = atom.operands
        return _proves(factor * (dividend - (divisor - 1) * rises) + divisor * rest + divisor - 1, fuel)
    if atom.function == "positive_part":
        return _proves(factor * atom.operands[0] + rest, fuel) and (rises or _proves(rest, fuel))
    return False
