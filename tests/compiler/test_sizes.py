"""Symbolic sizes agree with ints, and prove only what is true."""

import functools
import itertools
import operator
import pickle
import random

import pytest

from nabla_lite.compiler.ir import divides, greatest, known_factor, least, possibly, surely
from nabla_lite.compiler.ir.sizes import evaluator, substituted, symbol, value_at

n, m, k = symbol(0, 64, 2), symbol(1, 128, 2), symbol(2, 8, 1, 40)
POINTS = list(itertools.product([2, 3, 7, 32, 33, 1000], [2, 5, 64, 97], [1, 2, 13, 40]))


def expression(rng, depth):
    """A function of three lengths, symbolic or not."""
    if depth == 0:
        choice = rng.choice([0, 1, 2, None])
        number = rng.randint(-9, 40)
        return lambda *xs: number if choice is None else xs[choice]
    a, b = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    op = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, least, greatest])
    if op in (operator.floordiv, operator.mod):
        factor, which = rng.choice([1, 2, 3, 32]), rng.choice([None, None, 0, 1, 2])
        return lambda *xs: op(a(*xs), factor * (1 if which is None else xs[which]))
    return lambda *xs: op(a(*xs), b(*xs))


def test_random_expressions_against_ints():
    rng, proved = random.Random(0), 0
    for _ in range(600):
        a, b = expression(rng, rng.randint(1, 4)), expression(rng, rng.randint(0, 2))
        x, y = a(n, m, k), b(n, m, k)
        assert [value_at(x, point) for point in POINTS] == [a(*point) for point in POINTS]
        assert all(a(*point) % known_factor(x) == 0 for point in POINTS if x != 0)
        answers = {a(*point) < b(*point) for point in POINTS}
        assert not surely(x < y) or answers == {True}
        assert possibly(x < y) or answers == {False}
        proved += surely(x < y) or not possibly(x < y)
    assert proved > 150


def test_what_tiling_and_views_need_is_exact():
    tiles = -(-n // 32)
    assert 32 * tiles - -n % 32 == n
    assert (n * m - 1) // m == n - 1
    assert (n * n + n) // (n + 1) == n
    assert divides(4 * n, 12 * n * (m - 1))
    assert not divides(8, 4 * n)
    assert tiles >= 1
    assert 32 * tiles * m >= n * m
    assert 64 * m > k * m
    assert least(n, n + 1) == n


def test_an_order_that_cannot_be_proved_is_never_guessed():
    with pytest.raises(TypeError, match="known only at run time"):
        max(n, 100)


def test_substitution_reaches_inside_and_sizes_can_be_stored():
    (atom,) = n.atoms
    assert substituted((n + 1) // 2 * m, {atom: 2 * k}) == k * m
    assert pickle.loads(pickle.dumps(n // 3 + m)) - m == n // 3


def test_a_proof_that_would_take_for_ever_is_given_up():
    """As for the greatest end among an arena's many blocks."""
    a, b, c = (symbol(number, 64, 2) for number in range(3))
    parts = [greatest((a + n) // (n + 2) * b - c // (n + 3), n * c) for n in range(40)]
    largest = functools.reduce(greatest, [sum(parts[start::3]) for start in range(3)])
    values = evaluator(parts)([5, 70, 11])
    assert value_at(largest, [5, 70, 11]) == max(sum(values[start::3]) for start in range(3))
