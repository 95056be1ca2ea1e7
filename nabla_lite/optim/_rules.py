"""The optimisers. Each is a rule for one parameter, written in tensor operations, which the compiler fuses.

No rule lets Python look at a float in a group, so under `jit` they can all change without a new trace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from .._array.creation import tensor, zeros, zeros_like
from .._array.elementwise import maximum, sqrt, where
from .._array.transcendental import expm1, log1p
from .._jit.floats import glimpse
from .._recording import lazy
from .._recording.cell import here
from .._recording.modes import enable_grad, modes, no_grad
from .._tensor import Tensor
from ..compiler.dtypes import FLOAT32, INT64
from ..compiler.interruptions import uninterrupted
from ._optimizer import Optimizer, Params, entry_of, require_keys

Group = dict[str, Any]
_IMPLEMENTATION_CHOICES = ("foreach", "fused", "capturable")  # PyTorch's, which change no result


class _Rule(Optimizer):
    _limits: ClassVar[dict[str, float]] = {}  # the float options beyond these two, which must lie from 0 up to this
    _always_kept: ClassVar[tuple[str, ...]] = ()
    _sometimes_kept: ClassVar[tuple[str, ...]] = ()

    def __init__(self, params: Params, choices: dict[str, Any], **defaults: Any) -> None:
        for name, value in choices.items():
            if name not in _IMPLEMENTATION_CHOICES and (name != "differentiable" or value):
                raise TypeError(
                    f"{type(self).__name__}: the argument {name}={value!r} is not supported"
                    + ". The learning rate is lr" * (name == "learning_rate")
                )
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        def checked(name: str, value: Any, limit: float) -> Any:
            if isinstance(value, str) or not hasattr(value, "__float__"):
                raise TypeError(f"{type(self).__name__}: {name} must be a number, not {value!r}")
            if not 0 <= value < limit:
                bound = "not be negative" if limit == math.inf else f"be from 0 up to but not including {limit}"
                raise ValueError(f"{type(self).__name__}: {name} must {bound}, and is {value}")
            return value if isinstance(value, Tensor) else float(value)

        for name, limit in {"lr": math.inf, "weight_decay": math.inf, **self._limits}.items():
            if name == "betas":
                first, second = group[name]
                group[name] = checked("betas[0]", first, limit), checked("betas[1]", second, limit)
            else:
                group[name] = checked(name, group[name], limit)

    def _check_state(self, parameter: Tensor, state: Mapping[str, Any]) -> None:
        require_keys("its state", state, self._always_kept if state else ())
        for name, value in state.items():
            shape = () if name == "step" else parameter.shape
            if name not in (*self._always_kept, *self._sometimes_kept):
                raise ValueError(f"{name!r} is no part of this optimiser's state")
            if value is not None and getattr(value, "shape", None) != shape:
                raise ValueError(f"{name!r} must be a tensor of shape {shape}, not {getattr(value, 'shape', value)}")

    def _saved(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Tracing makes the state ahead of the first step, which may then never run. Such state is all zeros."""
        if modes.trace or state.get("step", 1):
            return state
        return state if any(value is not None and tensor(value).any() for value in state.values()) else {}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A `closure` is called first, and its result returned."""
        with enable_grad():
            loss = closure() if closure else None
        lazy.run_what_may_fail([here(x.grad)._node for x in self._parameters() if x.grad is not None])
        with uninterrupted(), no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, -parameter.grad if group["maximize"] else parameter.grad, group)
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, group: Group) -> None:
        raise NotImplementedError

    def _kept(
        self,
        weight: Tensor,
        name: str,
        is_needed: Callable[[], bool] = lambda: True,
        initial: Callable[[Tensor], Tensor] = zeros_like,
    ) -> Any:
        """State that starts as zeros. It cannot be made ahead of a step that itself converts the weight."""
        kind = weight.dtype, weight.device
        return entry_of(
            self.state[weight],
            name,
            lambda: initial(weight),
            lambda: (weight.dtype, weight.device) == kind and is_needed(),
        )

    def _count_step(self, weight: Tensor) -> Any:
        return self._kept(weight, "step", initial=_no_steps).add_(1)


def _no_steps(weight: Tensor) -> Tensor:
    return zeros((), dtype=INT64, device=weight.device)


def _with_decay(gradient: Tensor, weight: Tensor, group: Group) -> Tensor:
    """A decay of 0 is selected and not multiplied by, since a weight may be infinite."""
    return where(tensor(group["weight_decay"]) != 0, gradient + weight * group["weight_decay"], gradient)


def _push(buffer: Tensor, push: Tensor, group: Group) -> Tensor:
    """Adds to a momentum buffer if momentum is on, and gives whether it is."""
    is_on = tensor(group["momentum"]) != 0
    buffer.copy_(where(is_on, buffer * group["momentum"] + push, buffer))
    return is_on


def _must_count_pushes(group: Group) -> bool:
    """The first push is not dampened, so a new buffer needs a count, unless it is pushed now with no dampening."""
    momentum, dampening = glimpse(group["momentum"]), glimpse(group["dampening"])
    if isinstance(momentum, Tensor) or isinstance(dampening, Tensor) or (modes.trace and modes.trace.is_region):
        return True
    return bool(momentum == 0 or dampening != 0)


class SGD(_Rule):
    """Stochastic gradient descent, with plain or Nesterov momentum."""

    __module__ = "nabla_lite.optim"
    _limits: ClassVar = {"momentum": math.inf, "dampening": math.inf}
    _sometimes_kept = ("momentum_buffer", "step")

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **choices: Any,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("SGD: nesterov needs a positive momentum and no dampening")
        options = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov}
        super().__init__(params, choices, lr=lr, **options, maximize=maximize)

    def _update(self, weight: Tensor, gradient: Tensor, group: Group) -> None:
        gradient, state = _with_decay(gradient, weight, group), self.state[weight]

        is_counted = _must_count_pushes(group)

        def new_buffer(weight: Tensor) -> Tensor:
            if is_counted or "step" in state:
                state["step"] = _no_steps(weight)
            return zeros_like(weight)

        buffer = self._kept(weight, "momentum_buffer", lambda: bool(group["momentum"] != 0), new_buffer)
        if buffer is not None:
            pushes, push = state.get("step"), gradient * (1 - group["dampening"])
            is_on = _push(buffer, push if pushes is None else where(pushes == 0, gradient, push), group)
            if pushes is not None:
                pushes += is_on
            gradient = where(is_on, gradient + buffer * group["momentum"] if group["nesterov"] else buffer, gradient)
        weight -= gradient * group["lr"]

    def _saved(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """As in PyTorch, which has no count."""
        has_begun = not modes.trace and state.get("step")
        return {"momentum_buffer": state.get("momentum_buffer")} if has_begun else super()._saved(state)


def _one_minus_power(base: Any, exponent: Tensor) -> Tensor:
    """Accurate for a base near 1, even in float32."""
    return -expm1(exponent * log1p(tensor(base - 1, dtype=exponent.dtype)))


class Adam(_Rule):
    """Adam. Its weight decay is added to the gradient, unless it is decoupled."""

    __module__ = "nabla_lite.optim"
    _limits: ClassVar = {"betas": 1, "eps": math.inf}
    _always_kept, _sometimes_kept = ("step", "exp_avg", "exp_avg_sq"), ("max_exp_avg_sq",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **choices: Any,
    ) -> None:
        flags = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, choices, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, **flags)

    def _update(self, weight: Tensor, gradient: Tensor, group: Group) -> None:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        step = self._count_step(weight).astype(np.promote_types(weight.dtype, FLOAT32))
        mean, square = self._kept(weight, "exp_avg"), self._kept(weight, "exp_avg_sq")
        if group["decoupled_weight_decay"]:
            weight *= 1 - lr * group["weight_decay"]
        else:
            gradient = _with_decay(gradient, weight, group)
        mean += (gradient - mean) * (1 - beta1)
        square.copy_(square * beta2 + gradient * (1 - beta2) * gradient)
        if group["amsgrad"]:
            largest = self._kept(weight, "max_exp_avg_sq")
            square = largest.copy_(maximum(largest, square))

        # Both averages start from 0, and these correct for that.
        rate, scale = lr / _one_minus_power(beta1, step), 1 / sqrt(_one_minus_power(beta2, step))
        weight -= rate * mean / (sqrt(square) * scale + group["eps"])


class AdamW(Adam):
    """Adam with decoupled weight decay."""

    __module__ = "nabla_lite.optim"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)


class RMSprop(_Rule):
    """Divides the gradient by the root of its mean square, or, if `centered`, by its deviation."""

    __module__ = "nabla_lite.optim"
    _limits: ClassVar = {"alpha": math.inf, "eps": math.inf, "momentum": math.inf}
    _always_kept, _sometimes_kept = ("step", "square_avg"), ("momentum_buffer", "grad_avg")

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **choices: Any,
    ) -> None:
        options = {"momentum": momentum, "alpha": alpha, "eps": eps, "centered": centered, "weight_decay": weight_decay}
        super().__init__(params, choices, lr=lr, **options, maximize=maximize)

    def _update(self, weight: Tensor, gradient: Tensor, group: Group) -> None:
        self._count_step(weight)
        gradient, alpha = _with_decay(gradient, weight, group), group["alpha"]
        square = self._kept(weight, "square_avg")
        square.copy_(square * alpha + gradient * (1 - alpha) * gradient)
        if group["centered"]:
            mean = self._kept(weight, "grad_avg")
            mean += (gradient - mean) * (1 - alpha)
            square = square - mean * mean
        direction = gradient / (sqrt(square) + group["eps"])
        buffer = self._kept(weight, "momentum_buffer", lambda: bool(group["momentum"] != 0))
        if buffer is not None:
            is_on = _push(buffer, direction, group)
            direction = where(is_on, buffer, direction)
        weight -= direction * group["lr"]
