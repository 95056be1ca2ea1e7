"""The optimisers. Each is a rule for one parameter, written in tensor operations, which the compiler fuses.

No rule lets Python look at a float in a group, so under `jit` they can all change without a new trace.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from .._array.creation import tensor, zeros, zeros_like
from .._array.dtypes import at_least_float32
from .._array.elementwise import maximum, multiply, sqrt, where
from .._array.transcendental import expm1, log1p
from .._tracing import Tensor, here, lazy, read, record, update
from .._tracing.floats import glimpse
from .._tracing.modes import enable_grad, modes, no_grad
from .._tracing.turns import in_turn
from ..compiler import primitives as p
from ..compiler.interruptions import uninterrupted
from ..compiler.ir import FLOAT16, INT64
from ..nn._operands import widened
from ._optimizer import Optimizer, Params, copied, entry_of, require_keys

Group = dict[str, Any]
_IMPLEMENTATION_CHOICES = ("foreach", "fused", "capturable")  # PyTorch's, which change no result


def _no_state(weight: Tensor) -> Tensor:
    return zeros_like(weight, dtype=at_least_float32(weight.dtype))


class _Rule(Optimizer):
    _limits: ClassVar[dict[str, float]] = {}  # the float options beyond these two, which must lie from 0 up to this
    _always_kept: ClassVar[tuple[str, ...]] = ()
    _sometimes_kept: ClassVar[tuple[str, ...]] = ()
    _options_added_later: ClassVar[Group] = {}  # by PyTorch, with the values that its older checkpoints imply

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
        if modes.trace:
            self._update_all()
        else:
            in_turn(self._parameters(), self._update_all)
        return loss

    def _update_all(self) -> None:
        with uninterrupted(), no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        gradient = widened(-weight.grad if group["maximize"] else weight.grad)
                        updated = self._updated(weight, widened(weight), gradient, group)
                        update(weight, p.convert(read(updated), weight.dtype), by_tracked=False)

    def _updated(self, weight: Tensor, value: Tensor, gradient: Tensor, group: Group) -> Tensor:
        """The new value of `weight`. `value` and `gradient` are float32 at least: in float16, a square underflows."""
        raise NotImplementedError

    def _in_todays_form(self, group: Group) -> Group:
        return self._options_added_later | group

    def _loaded(self, parameter: Tensor, state: Mapping[str, Any]) -> dict[str, Any]:
        """PyTorch counts steps in a float tensor, and used to in an int."""
        loaded = copied(state, parameter.device, at_least_float32(parameter.dtype))
        if isinstance(loaded.get("step"), int | float | Tensor):
            loaded["step"] = tensor(loaded["step"], dtype=INT64, device=parameter.device)
        return loaded

    def _kept(
        self,
        weight: Tensor,
        name: str,
        is_needed: Callable[[], bool] = lambda: True,
        initial: Callable[[Tensor], Tensor] = _no_state,
    ) -> Any:
        """State that starts as zeros. It cannot be made ahead of a step that itself converts the weight."""
        kind = weight.dtype, weight.device
        kept = entry_of(
            self.state[weight],
            name,
            lambda: initial(weight),
            lambda: (weight.dtype, weight.device) == kind and is_needed(),
        )
        if kept is not None and kept.dtype == FLOAT16:  # from a pickle that is older than float32 state
            kept = self.state[weight][name] = widened(kept)
        return kept

    def _count_step(self, weight: Tensor) -> Any:
        return self._kept(weight, "step", initial=_no_steps).add_(1)


def _no_steps(weight: Tensor) -> Tensor:
    return zeros((), dtype=INT64, device=weight.device)


def _by_parts(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """As in PyTorch, the two parts of a complex weight are two weights."""
    if operands[0].dtype.kind != "c":
        return function(*operands)
    real, imag = function(*(x.real for x in operands)), function(*(x.imag for x in operands))
    return record(p.from_parts(read(real), read(imag)))


def _over_root(gradient: Tensor, square: Tensor, group: Group) -> Tensor:
    return _by_parts(lambda x, y: x / (sqrt(y) + group["eps"]), gradient, square)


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
    _options_added_later: ClassVar = {"nesterov": False, "maximize": False}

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

    def _updated(self, weight: Tensor, value: Tensor, gradient: Tensor, group: Group) -> Tensor:
        gradient, state = _with_decay(gradient, value, group), self.state[weight]

        is_counted = _must_count_pushes(group)

        def new_buffer(weight: Tensor) -> Tensor:
            if is_counted or "step" in state:
                state["step"] = _no_steps(weight)
            return _no_state(weight)

        buffer = self._kept(weight, "momentum_buffer", lambda: bool(group["momentum"] != 0), new_buffer)
        if buffer is not None:
            pushes, push = state.get("step"), gradient * (1 - group["dampening"])
            is_on = _push(buffer, push if pushes is None else where(pushes == 0, gradient, push), group)
            if pushes is not None:
                pushes += is_on
            gradient = where(is_on, gradient + buffer * group["momentum"] if group["nesterov"] else buffer, gradient)
        return value.sub(gradient * group["lr"])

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
    _options_added_later: ClassVar = {"amsgrad": False, "maximize": False, "decoupled_weight_decay": False}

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

    def _updated(self, weight: Tensor, value: Tensor, gradient: Tensor, group: Group) -> Tensor:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        step = self._count_step(weight).astype(read(value).dtype.real)
        mean, square = self._kept(weight, "exp_avg"), self._kept(weight, "exp_avg_sq")
        if group["decoupled_weight_decay"]:
            value = value * (1 - lr * group["weight_decay"])
        else:
            gradient = _with_decay(gradient, value, group)
        mean += (gradient - mean) * (1 - beta1)
        square.copy_(square * beta2 + _by_parts(multiply, gradient * (1 - beta2), gradient))
        if group["amsgrad"]:
            largest = self._kept(weight, "max_exp_avg_sq")
            square = largest.copy_(_by_parts(maximum, largest, square))

        # Both averages start from 0, and these correct for that.
        rate, scale = lr / _one_minus_power(beta1, step), 1 / sqrt(_one_minus_power(beta2, step))
        return value.sub(_by_parts(lambda x, y: rate * x / (sqrt(y) * scale + group["eps"]), mean, square))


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

    def _in_todays_form(self, group: Group) -> Group:
        """It stays AdamW, whichever Adam the state came from."""
        return super()._in_todays_form(group) | {"decoupled_weight_decay": True}


class RMSprop(_Rule):
    """Divides the gradient by the root of its mean square, or, if `centered`, by its deviation."""

    __module__ = "nabla_lite.optim"
    _limits: ClassVar = {"alpha": math.inf, "eps": math.inf, "momentum": math.inf}
    _always_kept, _sometimes_kept = ("step", "square_avg"), ("momentum_buffer", "grad_avg")
    _options_added_later: ClassVar = {"momentum": 0, "centered": False, "maximize": False}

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

    def _updated(self, weight: Tensor, value: Tensor, gradient: Tensor, group: Group) -> Tensor:
        self._count_step(weight)
        gradient, alpha = _with_decay(gradient, value, group), group["alpha"]
        square = self._kept(weight, "square_avg")
        square.copy_(square * alpha + _by_parts(multiply, gradient * (1 - alpha), gradient))
        if group["centered"]:
            mean = self._kept(weight, "grad_avg")
            mean += (gradient - mean) * (1 - alpha)
            square = square - _by_parts(multiply, mean, mean)
        direction = _over_root(gradient, square, group)
        buffer = self._kept(weight, "momentum_buffer", lambda: bool(group["momentum"] != 0))
        if buffer is not None:
            is_on = _push(buffer, direction, group)
            direction = where(is_on, buffer, direction)
        return value.sub(direction * group["lr"])


class Adagrad(_Rule):
    """Divides the gradient by the root of the sum of all its squares so far."""

    __module__ = "nabla_lite.optim"
    _limits: ClassVar = {"lr_decay": math.inf, "initial_accumulator_value": math.inf, "eps": math.inf}
    _always_kept = ("step", "sum")
    _options_added_later: ClassVar = {"maximize": False}

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **choices: Any,
    ) -> None:
        options = {"lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        start = {"initial_accumulator_value": initial_accumulator_value}
        super().__init__(params, choices, lr=lr, **options, **start, maximize=maximize)

    def _updated(self, weight: Tensor, value: Tensor, gradient: Tensor, group: Group) -> Tensor:
        earlier, gradient = self._count_step(weight) - 1, _with_decay(gradient, value, group)
        squares = self._kept(weight, "sum")
        start = group["initial_accumulator_value"]
        squares.copy_(_by_parts(lambda x, y: where(earlier == 0, start, x) + y * y, squares, gradient))
        rate = group["lr"] / (1 + earlier.astype(value.dtype) * group["lr_decay"])
        return value.sub(_over_root(gradient, squares, group) * rate)
