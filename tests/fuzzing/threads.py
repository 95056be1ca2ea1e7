"""Several threads update a few shared tensors. The updates commute, so every order must give the same totals."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from hypothesis import strategies as st

import nabla_lite as nb

TENSORS = 3


class State(nb.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.counts = [nb.zeros(size).realize() for _ in range(TENSORS)]
        self.leaves = [nb.ones(size, requires_grad=True) for _ in range(TENSORS)]
        self.replaced = nb.zeros(size)


def add(state, a, b):
    state.counts[a].add_(1)


def add_to_both(state, a, b):
    state.counts[a].add_(1)
    state.counts[b].add_(1)


def add_in_a_loop(state, a, b):
    nb.scan(lambda _, __: (None, state.counts[a].add_(0.5)[0]), None, length=2)


def backward(state, a, b):
    (state.leaves[a] + state.leaves[b]).sum().backward()


def draw(state, a, b):
    return nb.rand(state.replaced.shape, dtype="float64")[0]


def replace(state, a, b):
    state.replaced = state.replaced + 1


# What each adds, by the position of a tensor
EFFECTS = {
    add: lambda a, b: [("count", a)],
    add_to_both: lambda a, b: [("count", a), ("count", b)],
    add_in_a_loop: lambda a, b: [("count", a)],
    backward: lambda a, b: [("gradient", a), ("gradient", b)],
    draw: lambda a, b: [("draws", 0)],
    replace: lambda a, b: [("replaced", 0)],
}
BY_NAME = {action.__name__: action for action in EFFECTS}


class Call(NamedTuple):
    action: str
    a: int
    b: int
    is_jitted: bool


class Race(NamedTuple):
    size: int
    threads: list[list[Call]]
    rounds: int


def races():
    positions = st.integers(0, TENSORS - 1)
    calls = st.builds(Call, st.sampled_from(list(BY_NAME)), positions, positions, st.booleans())
    threads = st.lists(st.lists(calls, min_size=1, max_size=3), min_size=2, max_size=4)
    return st.builds(Race, st.sampled_from([1, 50_000]), threads, st.sampled_from([3, 30]))


def check(race):
    state, jitted = State(race.size), {name: nb.jit(action) for name, action in BY_NAME.items()}

    def work(calls):
        # Outside `jit`, reading an attribute and assigning it are two steps of Python's, which nothing joins.
        functions = [(jitted if x.is_jitted or x.action == "replace" else BY_NAME)[x.action] for x in calls]
        results = [f(state, x.a, x.b) for _ in range(race.rounds) for f, x in zip(functions, calls, strict=True)]
        return [result.item() for result in results if result is not None]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(race.threads)) as pool:
            draws = {number for numbers in pool.map(work, race.threads) for number in numbers}
    finally:
        sys.setswitchinterval(interval)

    calls = [call for calls in race.threads for call in calls] * race.rounds
    expected = Counter(effect for call in calls for effect in EFFECTS[BY_NAME[call.action]](call.a, call.b))
    tensors = {("count", n): x for n, x in enumerate(state.counts)} | {("replaced", 0): state.replaced}
    tensors |= {("gradient", n): x.grad for n, x in enumerate(state.leaves) if x.grad is not None}
    found = Counter({key: x.mean().item() for key, x in tensors.items()} | {("draws", 0): len(draws)})
    assert +found == expected
