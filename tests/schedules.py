"""Schedules, each made from a module of schedulers (ours or PyTorch's) and an optimiser with two groups."""

import math

import numpy as np


def subclass(s, optimizer):
    class Halving(s.LRScheduler):
        def get_lr(self):
            return [base / 2**self.last_epoch for base in self.base_lrs]

    return Halving(optimizer)


def in_turn(s, optimizer, *names, milestones):
    return s.SequentialLR(optimizer, [SINGLE[name](s, optimizer) for name in names], milestones)


SINGLE = {
    "lambda": lambda s, o, **more: s.LambdaLR(o, lambda step: np.cos(step / 30), **more),
    "lambdas": lambda s, o, **more: s.LambdaLR(o, [lambda step: 0.9**step, lambda step: min(step / 4, 1)], **more),
    "step": lambda s, o, **more: s.StepLR(o, 3, **more),
    "multi-step": lambda s, o, **more: s.MultiStepLR(o, [9, 0, 3, 3], 0.5, **more),
    "exponential": lambda s, o, **more: s.ExponentialLR(o, 0.9, **more),
    "cosine": lambda s, o, **more: s.CosineAnnealingLR(o, 7, 1e-3, **more),
    "short cosine": lambda s, o, **more: s.CosineAnnealingLR(o, 1, **more),
    "linear": lambda s, o, **more: s.LinearLR(o, **more),
    "linear decay": lambda s, o, **more: s.LinearLR(o, 1.0, 0.0, 8, **more),
    "constant": lambda s, o, **more: s.ConstantLR(o, total_iters=3, **more),
}
OTHERS = {
    "subclass": subclass,
    "one cycle": lambda s, o: s.OneCycleLR(o, [1.0, 0.3], 40),
    "three phases": lambda s, o: s.OneCycleLR(o, 0.5, None, 5, 8, 0.25, "linear", False, three_phase=True),
    "warm-up": lambda s, o: in_turn(s, o, "linear", "cosine", milestones=[5]),
    "no warm-up": lambda s, o: in_turn(s, o, "linear", "cosine", milestones=[0]),
    "all in turn": lambda s, o: in_turn(s, o, *SINGLE, milestones=[2, 4, 8, 10, 13, 15, 15, 18, 21]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[0, 1e-3], threshold=0.1),
    "plateau max": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.2, "abs", eps=1e-3),
}
# Each of these gives a list of schedulers, which all step.
SCHEDULES = {name: lambda s, o, make=make: [make(s, o)] for name, make in (SINGLE | OTHERS).items()} | {
    "chained": lambda s, o: [SINGLE[name](s, o) for name in ("linear", "cosine", "step")]
}


def follow(optimizer, schedulers, steps):
    """The rates before each of `steps`, and those that the schedulers report. One is changed by hand on the way."""
    seen = []
    for step in steps:
        seen.append([group["lr"] for group in optimizer.param_groups])
        seen += [scheduler.get_last_lr() for scheduler in schedulers]
        for scheduler in schedulers:
            metric = math.nan if step == 4 else 2 + math.sin(step) - step / 20
            scheduler.step(*[metric] * hasattr(scheduler, "patience"))
        if step == 10:
            optimizer.param_groups[0]["lr"] = 0.07
    return seen
