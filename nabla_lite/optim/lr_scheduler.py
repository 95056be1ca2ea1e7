"""Schedules for the learning rate. They only write floats into `param_groups`, so nothing is compiled again.

Most work out each rate from the one before. That lets two schedulers share an optimiser, and keeps a change by hand.
"""

import bisect
import copy
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

from .._tracing import require_untraced

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]  # fmt: skip


class LRScheduler:
    """The base of the schedules for an optimiser's learning rates.

    A subclass defines `get_lr`. `last_epoch` counts the calls of `step`, and `base_lrs` are the first rates.
    """

    def __init__(self, optimizer: Any, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        groups = optimizer.param_groups
        self._require(
            last_epoch == -1 or all("initial_lr" in group for group in groups),
            f"{last_epoch=} resumes a schedule, so load the optimiser's state first, which has 'initial_lr'",
        )
        self.base_lrs: list[float] = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        self.last_epoch = last_epoch
        self.step()

    def get_lr(self) -> list[float]:
        """The rate of each parameter group at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self) -> None:
        """Move on to the next rates. Call it after the optimiser's step, outside any jitted function."""
        require_untraced(f"{type(self).__name__}.step()")
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def get_last_lr(self) -> list[float]:
        """The rates that this scheduler last set."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimiser and functions, and the rates as they stand."""
        own = {name: value for name, value in vars(self).items() if _is_data(value) and value is not self.optimizer}
        return {"scheduler": type(self).__name__, "rates": self._rates(), "attributes": copy.deepcopy(own)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take on what `state_dict` gave.

        It sets the rates too, so it does not matter whether the optimiser was loaded before this was made.
        """
        self._check_state(state)
        self._set_rates(state["rates"])
        vars(self).update(copy.deepcopy(state["attributes"]))

    def _check_state(self, state: Mapping[str, Any]) -> None:
        own = self.state_dict()
        self._require(state.keys() == own.keys(), f"its state has the keys {list(own)}, and this has {list(state)}")
        self._require(state["scheduler"] == own["scheduler"], f"cannot load the state of a {state['scheduler']}")
        self._one_for_each_group("the saved rates", state["rates"])
        missing = sorted(own["attributes"].keys() - state["attributes"].keys())
        self._require(not missing, f"the state lacks the attributes {missing}")

    def _attach(self, optimizer: Any) -> None:
        require_untraced(f"{type(self).__name__}()")
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(f"{type(self).__name__}: needs an optimiser, not a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _restart(self) -> None:
        """Begin the schedule now, as when its turn comes in a `SequentialLR`."""
        self.last_epoch = 0
        self._set_rates(self.get_lr())

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        self._last_lr = list(map(float, self._one_for_each_group("the rates", list(rates))))
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def _one_for_each_group(self, name: str, given: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(given) if isinstance(given, list | tuple) else [given] * count
        self._require(len(values) == count, f"{name}: {len(values)} given, for {count} parameter groups")
        return values

    def _require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {complaint}")


def _is_data(value: Any) -> bool:
    """Functions and other schedulers are the program's to make again."""
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return not callable(value) and not isinstance(value, LRScheduler)


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`. It takes one function, or one for each parameter group."""

    def __init__(
        self,
        optimizer: Any,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._one_for_each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class _Stepwise(LRScheduler):
    """A schedule that works out each rate from the one before."""

    def __init__(self, optimizer: Any, last_epoch: int, *, holds_on_resume: bool) -> None:
        """With `last_epoch`, PyTorch takes a step on the way in for some schedules, and holds the rates for others."""
        self._attach(optimizer)
        found = self._rates()
        super().__init__(optimizer, last_epoch)
        if holds_on_resume and last_epoch != -1:
            self._set_rates(found)

    def get_lr(self) -> list[float]:
        return [rate * self._ratio(self.last_epoch) for rate in self._rates()]

    def _ratio(self, step: int) -> float:
        """Of the rate at `step` to the one before."""
        raise NotImplementedError

    def _restart(self) -> None:
        self._set_rates(self.base_lrs)
        super()._restart()


class StepLR(_Stepwise):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Any, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch, holds_on_resume=False)

    def _ratio(self, step: int) -> float:
        return self.gamma if step and step % self.step_size == 0 else 1


class MultiStepLR(_Stepwise):
    """Multiplies the rate by `gamma` at each of `milestones`."""

    def __init__(self, optimizer: Any, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        self._require(all(step % 1 == 0 for step in self.milestones), f"no step falls on some of {self.milestones}")
        super().__init__(optimizer, last_epoch, holds_on_resume=False)

    def _ratio(self, step: int) -> float:
        return self.gamma ** self.milestones.count(step)


class ExponentialLR(_Stepwise):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Any, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch, holds_on_resume=True)

    def _ratio(self, step: int) -> float:
        return self.gamma if step else 1


class ConstantLR(_Stepwise):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Any, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 <= factor <= 1, f"factor must be from 0 to 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch, holds_on_resume=False)

    def get_lr(self) -> list[float]:
        nothing_to_scale = self.factor == 0 and self.last_epoch == self.total_iters
        return self.base_lrs if nothing_to_scale else super().get_lr()

    def _ratio(self, step: int) -> float:
        return (self.factor if step == 0 else 1) / (self.factor if step == self.total_iters else 1)


class LinearLR(_Stepwise):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` in `total_iters` equal steps."""

    def __init__(
        self,
        optimizer: Any,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must be above 0 and at most 1, not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must be from 0 to 1, not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch, holds_on_resume=True)

    def _ratio(self, step: int) -> float:
        if step == 0:
            return self.start_factor
        if step > self.total_iters:
            return 1
        rise = self.end_factor - self.start_factor
        return 1 + rise / (self.total_iters * self.start_factor + (step - 1) * rise)


class CosineAnnealingLR(_Stepwise):
    """Follows half a cosine down to `eta_min` in `T_max` steps. After that, the cosine goes on and the rate rises."""

    def __init__(self, optimizer: Any, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:  # noqa: N803
        self._require(T_max > 0, f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch, holds_on_resume=True)

    def get_lr(self) -> list[float]:
        step, floor = self.last_epoch, self.eta_min
        if step == 0:
            return self._rates()
        if (step - 1) % (2 * self.T_max) == self.T_max:  # at the floor there is no height left to scale
            rises = [(base - floor) * (2 - self._height(1)) / 2 for base in self.base_lrs]
            return list(map(operator.add, self._rates(), rises))
        return [floor + (rate - floor) * self._ratio(step) for rate in self._rates()]

    def _ratio(self, step: int) -> float:
        return self._height(step) / self._height(step - 1)

    def _height(self, step: int) -> float:
        return 1 + math.cos(math.pi * step / self.T_max)


class OneCycleLR(LRScheduler):
    """Rises from `max_lr / div_factor` to `max_lr`, and falls to `final_div_factor` times less than it began.

    Step it after every batch. With `cycle_momentum`, the momentum or Adam's first beta goes the opposite way.
    """

    def __init__(
        self,
        optimizer: Any,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.total_steps = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(self.total_steps > 0, "needs a positive total_steps, or else epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, f"pct_start must be from 0 to 1, not {pct_start}")
        self._require(anneal_strategy in ("cos", "linear"), f"anneal_strategy cannot be {anneal_strategy!r}")
        has_momentum = not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
        self._require(has_momentum or not cycle_momentum, "this optimiser has no momentum: pass cycle_momentum=False")
        self.anneal_strategy, self.cycle_momentum, rise = anneal_strategy, cycle_momentum, pct_start * self.total_steps
        # Each phase's last step, and the options that hold the rate and the momentum there
        self.phases = [
            (0, "initial_lr", "max_momentum"),
            (rise - 1, "max_lr", "base_momentum"),
            *[(2 * rise - 2, "initial_lr", "max_momentum")] * three_phase,
            (self.total_steps - 1, "min_lr", "max_momentum"),
        ]
        given = {"max_lr": max_lr} | (
            {"max_momentum": max_momentum, "base_momentum": base_momentum} if cycle_momentum else {}
        )
        columns = {name: self._one_for_each_group(name, values) for name, values in given.items()}
        for number, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
            group.update({name: values[number] for name, values in columns.items()})
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [self._annealed(group, 1) for group in self.optimizer.param_groups]

    def step(self) -> None:
        self._require(self.last_epoch < self.total_steps, f"all of its {self.total_steps} steps have been taken")
        super().step()
        self._set_momenta()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._set_momenta()

    def _restart(self) -> None:
        super()._restart()
        self._set_momenta()

    def _set_momenta(self) -> None:
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = self._annealed(group, 2)
            group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})

    def _annealed(self, group: dict[str, Any], column: int) -> float:
        pairs: list[Any] = list(itertools.pairwise(self.phases))
        start, end = next((pair for pair in pairs if self.last_epoch <= pair[1][0]), pairs[-1])
        share = (self.last_epoch - start[0]) / (end[0] - start[0]) if end[0] != start[0] else 1
        first, last = group[start[column]], group[end[column]]
        if self.anneal_strategy == "linear":
            return float((last - first) * share + first)
        return float(last + (first - last) / 2 * (math.cos(math.pi * share) + 1))


class SequentialLR(LRScheduler):
    """Runs `schedulers` in turn. At each of `milestones` the next one starts, from its own step 0."""

    def __init__(
        self, optimizer: Any, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        self._require(
            len(milestones) == len(schedulers) - 1 and self._milestones == sorted(milestones),
            f"needs one milestone between each two of its {len(schedulers)} schedulers, in order, not {milestones}",
        )
        for position, part in enumerate(schedulers):
            self._require(
                getattr(part, "optimizer", None) is optimizer, f"schedulers[{position}] is not for this optimiser"
            )
            self._require(not isinstance(part, ReduceLROnPlateau), "cannot pass a metric on to ReduceLROnPlateau")
        self._restart()
        for _ in range(last_epoch + 1):
            self.step()

    def step(self) -> None:
        require_untraced("SequentialLR.step()")
        self.last_epoch += 1
        self._advance(is_new_turn=self.last_epoch in self._milestones)

    def _restart(self) -> None:
        self.last_epoch = 0
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])  # each part set its own first
        self._advance(is_new_turn=True)

    def _advance(self, is_new_turn: bool) -> None:
        part = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        (part._restart if is_new_turn else part.step)()
        self._last_lr = part.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"parts": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for part, saved in zip(self._schedulers, state["parts"], strict=True):
            part.load_state_dict(saved)

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        count = len(self._schedulers)
        self._require(len(state["parts"]) == count, f"has {count} schedulers, and the state {len(state['parts'])}")
        for part, saved in zip(self._schedulers, state["parts"], strict=True):
            part._check_state(saved)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has gone more than `patience` steps without a new best.

    A new best must be better by `threshold`: a fraction of the old one, or with `threshold_mode="abs"` a difference.
    The `cooldown` steps after a cut do not count. A cut stops at `min_lr`, and is skipped unless it exceeds `eps`.
    """

    def __init__(
        self,
        optimizer: Any,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        self._require(
            threshold_mode in ("rel", "abs"), f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}"
        )
        self._require(0 <= factor < 1, f"factor must be at least 0 and below 1, not {factor}")
        self._one_for_each_group("min_lr", min_lr)
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.min_lr, self.eps = factor, patience, cooldown, min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Note the latest metric, a number or a tensor with one element, and lower the rates if it is time."""
        require_untraced("ReduceLROnPlateau.step()")
        metric, rates = float(metrics), self._rates()
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._is_new_best(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        elif self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            rates = list(map(self._cut, rates, self._one_for_each_group("min_lr", self.min_lr)))
        self._set_rates(rates)

    def _is_new_best(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def _cut(self, rate: float, floor: float) -> float:
        lower = max(rate * self.factor, floor)
        return lower if rate - lower > self.eps else rate
