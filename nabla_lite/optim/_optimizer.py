"""The base class of optimisers: parameter groups, state, and saving both."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import tree
from .._array.creation import tensor
from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._guards.logged import LoggedAttributes, LoggedDict
from .._tracing import Tensor, require_untraced
from .._tracing.modes import untraced
from ..compiler.ir.dtypes import kind_of
from ..nn._module import clear_gradients

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]


def entry_of(
    holder: LoggedDict, key: Any, initial: Callable[[], Any], is_needed: Callable[[], bool] = lambda: True
) -> Any:
    """`holder[key]`, which is set to `initial()` when it is first needed. Until then, None.

    It is set outside any trace if it can be, so that the first step is the same program as all the others.
    """

    def settled() -> Any:
        if holder.get(key) is None and is_needed():
            holder[key] = initial()
        return holder.get(key)

    with untraced():
        settled()
    return settled()


class _State(LoggedDict):
    """For each parameter, a dict that starts empty."""

    def __getitem__(self, parameter: Tensor) -> Any:
        return entry_of(self, parameter, LoggedDict)


class _Parameters(list[Tensor]):
    """A trace sees these tensors themselves, and not tracers, so that it can look their state up."""


class Optimizer(LoggedAttributes):
    """A subclass gives its `defaults`, and a `step` that reads `param_groups` and keeps state in `state[parameter]`."""

    __module__ = "nabla_lite.optim"

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        require_untraced(f"making the optimiser {name}")
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError(f"{name}: expected tensors, such as `model.parameters()`, not one {type(params).__name__}")
        given: list[Any] = list(params)
        if not given:
            raise ValueError(
                f"{name}: got an empty parameter list. `model.parameters()` can be read only once, and "
                "finds only attributes that are an nn.Parameter, a module, or an nn.ModuleList."
            )
        self.defaults, self.state = defaults, _State()
        self.param_groups: list[dict[str, Any]] = []
        for group in (
            given if isinstance(given[0], dict) else [{"params": params if isinstance(params, set) else given}]
        ):
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Take on more parameters: a dict with "params", and any options in which they differ from the defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{name}: a parameter group must be a dict with the key 'params'")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{name}: a set of parameters has no fixed order, which its state needs; pass a list")
        items = [given] if isinstance(given, Tensor) else list(given)
        parameters = _Parameters(item[1] if isinstance(item, tuple) else item for item in items)
        taken = set(map(id, self._parameters()))
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name}: can only optimise tensors, not {type(parameter).__name__}")
            if parameter.requires_grad and not parameter._node.is_leaf:
                raise ValueError(f"{name}: cannot optimise a tensor that was computed from others; detach() it first")
            if id(parameter) in taken:
                raise ValueError(f"{name}: a parameter of shape {parameter.shape} is listed twice")
            taken.add(id(parameter))

        group = LoggedDict({"params": parameters, **self.defaults, **param_group})
        group["params"] = parameters
        if items and isinstance(items[0], tuple):
            group["param_names"] = [item[0] for item in items]
        self._check_group(group)
        self.param_groups.append(group)

    def _check_group(self, group: dict[str, Any]) -> None:
        """May also put the options in their usual form."""

    def _check_state(self, parameter: Tensor, state: Mapping[str, Any]) -> None:
        pass

    def _in_todays_form(self, group: dict[str, Any]) -> dict[str, Any]:
        """A group from a `state_dict`, which an older optimiser may have written."""
        return group

    def _loaded(self, parameter: Tensor, state: Mapping[str, Any]) -> dict[str, Any]:
        return copied(state, parameter.device, parameter.dtype)

    def _saved(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """The part of a parameter's state that goes into the `state_dict`."""
        return state

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient: to None, or unless `set_to_none`, to zeros."""
        clear_gradients(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. A subclass defines this."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def state_dict(self) -> dict[str, Any]:
        """The state and the options as they are now. Parameters are named by their positions."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        states = {number: self._saved(self.state.get(x, {})) for x, number in numbers.items()}
        return {
            "state": {number: copied(state) for number, state in states.items() if state},
            "param_groups": [
                {**copied({**group, "params": None}), "params": [numbers[x] for x in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on all that `state_dict` gave, or raise and change nothing."""
        try:
            groups, states = self._checked(state_dict)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}.load_state_dict: {error}") from None
        for own, loaded in (*zip(self.param_groups, groups, strict=True), *((self.state[x], s) for x, s in states)):
            own.clear()
            own.update(loaded)

    def _checked(self, state_dict: Mapping[str, Any]) -> tuple[list[dict[str, Any]], list[tuple[Tensor, Any]]]:
        require_keys("the state", state_dict, ["state", "param_groups"])
        saved_groups, groups = state_dict["param_groups"], []
        if len(saved_groups) != len(self.param_groups):
            raise ValueError(f"it has {len(saved_groups)} parameter groups, not {len(self.param_groups)}")
        parameters: dict[Any, Tensor] = {}
        for position, (own, saved) in enumerate(zip(self.param_groups, saved_groups, strict=True)):
            saved = self._in_todays_form(dict(saved)) if isinstance(saved, Mapping) else saved
            require_keys(f"group {position}", saved, ["params", *self.defaults])
            if len(saved["params"]) != len(own["params"]):
                raise ValueError(f"group {position} has {len(saved['params'])} parameters, not {len(own['params'])}")
            parameters.update(zip(saved["params"], own["params"], strict=True))
            groups.append({**copied(saved), "params": own["params"]})
            self._check_group(groups[-1])
        if strays := [number for number in state_dict["state"] if number not in parameters]:
            raise ValueError(f"it has state for parameter {strays[0]!r}, which is in no group")

        states = []
        for number, parameter in parameters.items():
            state = self._loaded(parameter, state_dict["state"].get(number, {}))
            try:
                self._check_state(parameter, state)
            except ValueError as error:
                raise ValueError(f"parameter {number}: {error}") from None
            states.append((parameter, state))
        return groups, states

    def __repr__(self) -> str:
        lines = []
        for position, group in enumerate(self.param_groups):
            options = (f"    {key}: {group[key]}" for key in sorted(group) if key != "params")
            lines += [f"Parameter Group {position}", *options]
        return "\n".join([f"{type(self).__name__} (", *lines, ")"])


def require_keys(what: str, given: Any, keys: Iterable[str]) -> None:
    if not isinstance(given, Mapping):
        raise ValueError(f"{what} must be a dict, not {type(given).__name__}")
    if missing := [key for key in keys if key not in given]:
        raise ValueError(f"{what} lacks {', '.join(map(repr, missing))}")


def copied(entries: Mapping[str, Any], device: DeviceLike = None, dtype: DTypeLike = None) -> dict[str, Any]:
    """With tensors of its own. Floating-point ones that have axes take `dtype`."""

    def copy(value: Any) -> Any:
        if not getattr(value, "ndim", False) and not isinstance(value, Tensor) and not hasattr(value, "__dlpack__"):
            return value
        own = tensor(value, device=device)
        return own.astype(dtype) if dtype is not None and own.ndim and kind_of(own.dtype) == "f" else own

    return {key: tree.map(copy, value) for key, value in entries.items()}
