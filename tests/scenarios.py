"""Runs one story with `jit` and without it."""

import numpy as np
from helpers import assert_same, counting

import nabla_lite as nb


def same_with_and_without_jit(scenario):
    """`scenario(wrap)` yields tensors or numbers. Returns the number of traces."""

    def values(wrap):
        nb.manual_seed(0)
        return [np.array(value) for value in scenario(wrap)]

    plain = values(lambda function: function)
    with counting() as grown:
        jitted = values(nb.jit)
    assert len(plain) == len(jitted) > 0
    for got, wanted in zip(jitted, plain, strict=True):
        assert_same(got, wanted, slack=10)
    return grown["traces"]


def training_step(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        loss = (model(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss

    return step
