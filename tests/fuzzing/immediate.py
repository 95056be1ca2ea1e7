"""Tensors as the docs describe them, in NumPy alone: nothing is lazy, and no memory is shared unless the user asks."""

import numpy as np

import nabla_lite as nb


class Immediate:
    """`pull` takes this value's gradient, and adds to that of each leaf behind it. It is None with no history."""

    def __init__(self, value, pull=None):
        self.value, self.pull, self.grad, self.is_leaf = value, pull, None, False

    @property
    def requires_grad(self):
        return self.pull is not None

    def requires_grad_(self):
        def accumulate(gradient):
            self.grad = Immediate(gradient + (self.grad.value if self.grad else 0))

        self.pull, self.is_leaf = accumulate, True
        return self

    def backward(self, retain_graph):
        self.pull(np.ones_like(self.value))

    def numpy(self, force=False):
        return self.value.copy() if force else self.value

    def realize(self):
        return self

    def detach(self):
        return Immediate(self.value.copy())

    def clone(self):
        return result(self.value, (self, lambda g: g))

    @property
    def mT(self):  # noqa: N802
        return result(self.value.T, (self, np.transpose))

    def __add__(self, other):
        return result(self.value + other.value, (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other):
        other = other if isinstance(other, Immediate) else Immediate(np.array(other))
        x, y = self.value.copy(), other.value.copy()
        return result(x * y, (self, lambda g: g * y), (other, lambda g: g * x))

    def __matmul__(self, other):
        x, y = self.value.copy(), other.value.copy()
        return result(x @ y, (self, lambda g: g @ y.T), (other, lambda g: x.T @ g))

    def __mod__(self, number):
        return result(self.value % number, (self, lambda g: g))

    def __getitem__(self, key):
        shape = self.value.shape

        def spread(gradient):
            whole = np.zeros(shape)
            np.add.at(whole, key, gradient)
            return whole

        return result(self.value[key], (self, spread))

    def __iadd__(self, other):
        self[...] = self + other
        return self

    def __setitem__(self, key, other):
        value, kept = self.value.copy(), np.ones_like(self.value)
        value[key], kept[key] = other.value, 0
        if nb.is_grad_enabled():
            earlier = [] if key is ... else [(self, lambda g: g * kept)]
            self.pull = result(value, *earlier, (other, lambda g: g[key])).pull
        self.value = value


def result(value, *rules):
    pulls = [(operand.pull, rule) for operand, rule in rules if operand.pull and nb.is_grad_enabled()]

    def pull(gradient):
        for onwards, rule in pulls:
            onwards(rule(gradient))

    return Immediate(value.copy(), pull if pulls else None)
