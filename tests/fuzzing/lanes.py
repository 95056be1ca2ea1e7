"""Nested branches and loops under `vmap`, compared with the same program in plain Python, one number at a time.

Some statements hang or fail on a number that the statement around them keeps away, as a real program's would.
"""

import contextlib
import signal
from typing import NamedTuple

from hypothesis import strategies as st

import nabla_lite as nb

TABLE = [3, 1, 4, 1, 5, 9, 2, 6]
PATIENCE = 20  # seconds


class InPython:
    cond = staticmethod(lambda flag, if_true, if_false, n: (if_true if flag else if_false)(n))
    pick = staticmethod(TABLE.__getitem__)

    @staticmethod
    def while_loop(test, body, value):
        while test(value):
            value = body(value)
        return value

    @staticmethod
    def twice(body, n):
        return body(body(n))

    @staticmethod
    def mapped(body, n):
        return body(n) + body(n - 1)


class InTensors:
    cond, while_loop = staticmethod(nb.cond), staticmethod(nb.while_loop)
    pick = staticmethod(lambda n: nb.tensor(TABLE)[n])
    twice = staticmethod(lambda body, n: nb.scan(lambda n, _: (body(n), None), n, length=2)[0])
    mapped = staticmethod(lambda body, n: nb.vmap(body)(nb.stack([n, n - 1])).sum())


def run(on, statement, n):
    """Any statement takes any integer, and gives a small one."""

    def halved(n):
        return on.while_loop(lambda n: n != 1, lambda n: n // 2, n)  # needs n > 0

    def wrapped(wrappers, trap):
        """`trap`, some levels further down. It still gets the number that the guard has seen."""
        if not wrappers:
            return trap
        inner = wrapped(wrappers[1:], trap)
        return {
            "cond": lambda n: on.cond(n % 3 == 0, inner, lambda n: inner(n) + 1, n),
            "scan": lambda n: on.twice(lambda m: m % 2 + inner(n), n),
            "while": lambda n: on.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + inner(n)), (n % 2, n))[1],
            "test": lambda n: on.while_loop(lambda m: m < inner(n) % 3, lambda m: m + 1, n * 0),
            "vmap": lambda n: on.mapped(lambda m: m + inner(n), n),
        }[wrappers[0]]

    match statement:
        case ("arithmetic", factor, offset):
            return (n * factor + offset) % 23 - 8
        case ("then", first, second):
            return run(on, second, run(on, first, n))
        case ("if", divisor, if_true, if_false):
            return on.cond(n % divisor == 0, lambda n: run(on, if_true, n), lambda n: run(on, if_false, n), n)
        case ("repeat", body):
            return on.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, run(on, body, s[1])), (n % 3, n))[1]
        case ("twice" | "mapped" as how, body):
            return getattr(on, how)(lambda n: run(on, body, n), n)
        case ("if positive", wrappers):
            return on.cond(n > 0, wrapped(wrappers, halved), lambda n: -n, n)
        case ("if in range", wrappers):
            return on.cond((n >= 0) & (n < len(TABLE)), wrapped(wrappers, on.pick), lambda n: n + 1, n)
        case ("while positive", wrappers):
            return on.while_loop(lambda n: n > 0, lambda n: n - 1 - wrapped(wrappers, halved)(n) % 5, n)


class Lanes(NamedTuple):
    statement: tuple
    numbers: list[int]
    is_jitted: bool


def lanes():
    wrappers = st.lists(st.sampled_from(["cond", "scan", "while", "test", "vmap"]), max_size=2).map(tuple)
    traps = st.tuples(st.sampled_from(["if positive", "if in range", "while positive"]), wrappers)
    statements = st.recursive(
        traps | st.tuples(st.just("arithmetic"), st.integers(1, 5), st.integers(0, 5)),
        lambda inner: (
            st.tuples(st.just("then"), inner, inner)
            | st.tuples(st.just("if"), st.integers(2, 3), inner, inner)
            | st.tuples(st.sampled_from(["repeat", "twice", "mapped"]), inner)
        ),
        max_leaves=3,
    )
    return st.builds(Lanes, statements, st.lists(st.integers(-12, 30), min_size=2, max_size=5), st.booleans())


@contextlib.contextmanager
def failing_if_it_hangs():
    def give_up(*_):
        raise AssertionError("it hangs")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def check(case):
    function = nb.vmap(lambda n: run(InTensors, case.statement, n))
    with failing_if_it_hangs():
        found = (nb.jit(function) if case.is_jitted else function)(nb.tensor(case.numbers)).tolist()
    assert found == [run(InPython, case.statement, n) for n in case.numbers]
