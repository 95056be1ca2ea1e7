"""Interleaves ops, updates, gradients, writes through shared arrays and jitted calls, and compares with `Immediate`.

Every value is a small whole number, so the comparison is exact.
"""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest
from checked_mode import checked_memory
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, consumes, initialize, multiple, rule

import nabla_lite as nb

from .immediate import Immediate

DEEPEST = 4  # history; a deeper one's gradients could be too large to be exact


def add_in_place(a, b):
    a += b
    a[...] = a % 7


def shift(a, b):
    a[1:] = a[:-1]


def add_to_a_slice(a, b):
    a[::2] += b[::2]
    a[...] = a % 7


def transpose(a, b):
    a[...] = (a.mT + b) % 7


def multiply(a, b):
    a[...] = (a @ b) % 7


def swap(a, b):
    before = a.clone()
    a[...] = b
    b[...] = before


def copy_rows(a, b):
    a[np.array([2, 0])] = b[:2]


def keep_the_old(a, b):
    before = a.clone()
    a[...] = (a * 2.0 + b) % 7
    return before


def share_the_new(a, b):
    a[...] = (a * b) % 7
    return a.clone()


OPS = {
    "add": lambda a, b: (a + b) % 7,
    "multiply": lambda a, b: (a * b.mT) % 7,
    "matmul": lambda a, b: (a @ b) % 7,
    "reverse": lambda a, b: a[::-1].clone(),
    "clone": lambda a, b: a.clone(),
    "detach": lambda a, b: a.detach(),
}
UPDATES = {
    f.__name__: f
    for f in (add_in_place, shift, add_to_a_slice, transpose, multiply, swap, copy_rows, keep_the_old, share_the_new)
}


def train(a, b):
    (a @ b.detach()).backward(retain_graph=True)
    with nb.no_grad():
        a[...] = (a + a.grad) % 7


def fail(a, rows):
    with nb.no_grad():
        a[...] = a + 1
        a[rows] = a[:1]


@dataclass(repr=False, eq=False)
class Pair:
    real: nb.Tensor
    model: Immediate
    depth: int = 0


ways = st.sampled_from(["plain", "jit", "closure"])
repeats = st.sampled_from([1, 1, 2, 6])  # the later calls take the shortcut


class Histories(RuleBasedStateMachine):
    tensors = Bundle("tensors")

    def __init__(self):
        super().__init__()
        self.contexts, self.jitted, self.pairs, self.shared = contextlib.ExitStack(), {}, [], []

    @initialize(target=tensors, side=st.sampled_from([3, 3, 17, 130]), is_checked=st.booleans())
    def begin(self, side, is_checked):
        self.shape = side, side
        if is_checked:  # else buffers come from the pool, and are reused
            self.contexts.enter_context(checked_memory())
        return multiple(self.make(0, False), self.make(1, True))

    def values(self, seed):
        return np.random.default_rng(seed).integers(0, 7, self.shape).astype(float)

    def pair(self, real, model, depth=0):
        self.pairs.append(Pair(real, model, depth * model.requires_grad))
        return self.pairs[-1]

    def call(self, function, way, a, b):
        """On the real tensors, then on the model."""
        if way == "closure":
            key = function, id(a), id(b)
            real = self.jitted.setdefault(key, nb.jit(lambda x=a.real, y=b.real: function(x, y)))()
        else:
            real = (self.jitted.setdefault(function, nb.jit(function)) if way == "jit" else function)(a.real, b.real)
        return real, function(a.model, b.model)

    @rule(target=tensors, seed=st.integers(0, 99), is_leaf=st.booleans())
    def make(self, seed, is_leaf):
        real, model = nb.tensor(self.values(seed), requires_grad=is_leaf), Immediate(self.values(seed))
        return self.pair(real, model.requires_grad_() if is_leaf else model)

    @rule(target=tensors, seed=st.integers(0, 99))
    def borrow(self, seed):
        real, model = self.values(seed), self.values(seed)
        self.shared.append((real, model))
        return self.pair(nb.from_numpy(real), Immediate(model))

    @rule(target=tensors, name=st.sampled_from(list(OPS)), way=ways, a=tensors, b=tensors)
    def compute(self, name, way, a, b):
        depth = max(a.depth, b.depth) + 1
        with nb.enable_grad() if depth <= DEEPEST else nb.no_grad():
            return self.pair(*self.call(OPS[name], way, a, b), depth)

    @rule(
        target=tensors,
        name=st.sampled_from(list(UPDATES)),
        way=ways,
        a=tensors,
        b=tensors,
        times=repeats,
        is_recorded=st.booleans(),
    )
    def update(self, name, way, a, b, times, is_recorded):
        depth = max(a.depth, b.depth) + times
        is_recorded &= depth <= DEEPEST and not (a.model.is_leaf or (b.model.is_leaf and name == "swap"))
        with nb.enable_grad() if is_recorded else nb.no_grad():
            made = [self.call(UPDATES[name], way, a, b) for _ in range(times)]
        for pair in (a, b) if is_recorded else ():
            pair.depth = depth * (pair.model.requires_grad and not pair.model.is_leaf)
        return multiple(*(self.pair(real, model, depth) for real, model in made[:2] if model))

    @rule(way=ways, a=tensors, b=tensors, times=repeats)
    def train(self, way, a, b, times):
        for _ in range(times * a.model.is_leaf):
            self.call(train, way, a, b)

    @rule(a=tensors)
    def fail(self, a):
        with pytest.raises(IndexError):
            self.jitted.setdefault(fail, nb.jit(fail))(a.real, nb.tensor([self.shape[0]]))

    @rule(a=tensors)
    def backward(self, a):
        assert a.real.requires_grad == a.model.requires_grad
        for tensor in (a.real, a.model) if a.model.requires_grad else ():
            tensor.backward(retain_graph=True)

    @rule(a=tensors)
    def clear_gradient(self, a):
        a.real.grad = a.model.grad = None

    @rule(target=tensors, a=tensors)
    def use_gradient(self, a):
        return self.pair(a.real.grad % 7, a.model.grad % 7) if a.model.grad else multiple()

    @rule(a=tensors, of_gradient=st.booleans())
    def export(self, a, of_gradient):
        real, model = (a.real.grad, a.model.grad) if of_gradient and a.model.grad else (a.real, a.model)
        self.shared.append((real.numpy(), model.numpy()))

    @rule(number=st.integers(0, 9), seed=st.integers(0, 99), then_drop=st.booleans())
    def write(self, number, seed, then_drop):
        if self.shared:
            number %= len(self.shared)
            assert_equal(*self.shared[number])
            for array in self.shared.pop(number) if then_drop else self.shared[number]:
                array[1:] = self.values(seed)[1:]

    @rule(a=consumes(tensors))
    def drop(self, a):
        """With fewer references to its memory, more can be overwritten."""
        self.jitted = {key: f for key, f in self.jitted.items() if not (isinstance(key, tuple) and id(a) in key)}
        self.pairs.remove(a)
        a.real = None

    @rule(a=tensors)
    def compare(self, a):
        assert_equal(a.real.numpy(force=True), a.model.value)
        assert (a.real.grad is None) == (a.model.grad is None)
        if a.model.grad:
            assert_equal(a.real.grad.numpy(force=True), a.model.grad.value)

    def teardown(self):
        with self.contexts:
            for pair in self.pairs:
                self.compare(pair)
            for real, model in self.shared:
                assert_equal(real, model)


def assert_equal(real, model):
    np.testing.assert_array_equal(real, model, strict=True)
