"""The base class of layers and models."""

from __future__ import annotations

import enum
import itertools
import textwrap
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .._array.creation import tensor, zeros_like
from .._array.devices import cuda
from .._array.operands import TensorLike
from .._guards.logged import LoggedAttributes
from .._tracing import Tensor, here, no_grad
from .._tracing.updates import commit, repointing, revised
from ..compiler.ir.dtypes import kind_of
from . import _advice
from ._parameter import Parameter


class _Role(enum.Enum):
    PARAMETER = "a parameter"
    BUFFER = "a buffer"
    UNSAVED_BUFFER = "a buffer that is not saved"
    MODULE = "a module"


_BUFFERS = (_Role.BUFFER, _Role.UNSAVED_BUFFER)


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Hook:
    """What registering a hook returns. `remove()` takes the hook off again."""

    def __init__(self, module: Module, attribute: str, function: Callable[..., Any]) -> None:
        # The traces of a jitted method hold the module's hooks, and must not keep the module alive through them.
        self._module: Callable[[], Module | None] = weakref.ref(module)
        self._attribute, self.__wrapped__ = attribute, function
        setattr(module, attribute, (*getattr(module, attribute), self))

    def remove(self) -> None:
        if (module := self._module()) is not None:
            others = (hook for hook in getattr(module, self._attribute) if hook is not self)
            setattr(module, self._attribute, tuple(others))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_module": self._module()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        module = state["_module"]
        vars(self).update(state, _module=(lambda: None) if module is None else weakref.ref(module))


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen: dict[int, Any] = {}
    return ((name, seen.setdefault(id(value), value)) for name, value in pairs if id(value) not in seen)


class Module(LoggedAttributes):
    """Holds parameters, buffers and other modules as attributes. A subclass defines `forward`, and callers call it."""

    __module__ = "nabla_lite.nn"

    training = True
    # These three are replaced and never mutated, so that a trace notices a change.
    _roles: Mapping[str, _Role] = {}
    _hooks_before: tuple[Hook, ...] = ()
    _hooks_after: tuple[Hook, ...] = ()

    forward: Callable[..., Any]

    def forward(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[no-redef]
        """Compute the module's result. A subclass defines this, and callers call the module itself."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for hook in self._hooks_before:
            if (changed := hook.__wrapped__(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook in self._hooks_after:
            if (changed := hook.__wrapped__(self, args, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        """`hook(module, args)` runs before `forward`, and may return other arguments."""
        return Hook(self, "_hooks_before", hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> Hook:
        """`hook(module, args, output)` runs after `forward`, and may return another output."""
        return Hook(self, "_hooks_after", hook)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        role = self._roles.get(name)
        if isinstance(value, Module) or (isinstance(value, Parameter) and role is not _Role.MODULE):
            role = _Role.MODULE if isinstance(value, Module) else _Role.PARAMETER
        self._set(name, value, role)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._roles:
            self._roles = {other: role for other, role in self._roles.items() if other != name}

    def _set(self, name: str, value: Any, role: _Role | None) -> None:
        kind = Tensor if role in _BUFFERS else Module if role is _Role.MODULE else Parameter
        if role and value is not None and not isinstance(value, kind):
            way_out = _advice.for_a_module(value) if kind is Module else _advice.FOR_A_PARAMETER * (kind is Parameter)
            raise TypeError(
                f"{type(self).__name__}.{name} is {role.value}, so it takes a {kind.__name__} or None, not "
                f"{type(value).__name__}{way_out}"
            )
        super().__setattr__(name, value)
        if role and self._roles.get(name) is not role:
            self._roles = {**self._roles, name: role}

    def _register(self, name: str, value: Any, role: _Role) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"the name of {role.value} must be a string that is not empty and has no dot, not {name!r}")
        if name not in self._roles and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        self._set(name, value, role)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or a place for one, as the attribute `name`."""
        self._register(name, param, _Role.PARAMETER)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. It follows `to`, and is in the `state_dict` if `persistent`."""
        self._register(name, tensor, _Role.BUFFER if persistent else _Role.UNSAVED_BUFFER)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child module as the attribute `name`."""
        self._register(name, module, _Role.MODULE)

    register_module = add_module

    def _members(self, *roles: _Role) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name, role in self._roles.items() if role in roles]

    def _child_items(self) -> list[tuple[str, Module | None]]:
        return self._members(_Role.MODULE)

    # Walking the tree. What is shared, such as a tied weight, comes once.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child, once, with its name."""
        return _distinct(pair for pair in self._child_items() if pair[1] is not None)

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with dotted names after `prefix`. By default a shared one comes once."""
        pending, seen = [(prefix, self)], set()
        while pending:
            path, module = pending.pop()
            if not remove_duplicate or id(module) not in seen:
                seen.add(id(module))
                yield path, module
                children = reversed(module._child_items())
                pending += ((_joined(path, name), child) for name, child in children if child is not None)

    def _tensors(self, roles: Iterable[_Role], prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix, once) if recurse else [(prefix, self)]
        pairs = (
            (_joined(path, name), value)
            for path, module in modules
            for name, value in module._members(*roles)
            if value is not None
        )
        return _distinct(pairs) if once else pairs

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its dotted name. Unless `recurse`, only this module's own."""
        return self._tensors([_Role.PARAMETER], prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer with its dotted name. Unless `recurse`, only this module's own."""
        return self._tensors(_BUFFERS, prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        """Each direct child, once."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and all below it, once each."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter, once. Unless `recurse`, only this module's own."""
        if recurse:
            _advice.warn_of_hidden_layers(self)
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer, once. Unless `recurse`, only this module's own."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _find(self, target: str, *roles: _Role) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if owner._roles.get(name) not in roles:
            raise AttributeError(f"{target!r} is not {roles[0].value} of this {type(self).__name__}")
        return getattr(owner, name)

    def get_submodule(self, target: str) -> Any:
        """The module at the dotted name `target`."""
        return self._find(target, _Role.MODULE) if target else self

    def get_parameter(self, target: str) -> Any:
        """The parameter at the dotted name `target`."""
        return self._find(target, _Role.PARAMETER)

    def get_buffer(self, target: str) -> Any:
        """The buffer at the dotted name `target`."""
        return self._find(target, *_BUFFERS)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes, gradients and dtypes

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, or with `mode=False` in evaluation mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`, in which dropout is off and batch norms use their running statistics."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient: to None, or unless `set_to_none`, to zeros."""
        clear_gradients(self.parameters(), set_to_none)

    def to(self, *target: Any, non_blocking: bool = False, **options: Any) -> Self:
        """Move to a device, or convert the floating-point tensors to a dtype. Each stays the same object."""
        example = tensor(0.0).to(*target, **options)
        if kind_of(example.dtype) != "f":
            raise TypeError(f"to: a module can be converted only to a floating-point dtype, not {example.dtype}")
        for member in itertools.chain(self.parameters(), self.buffers()):
            converted = member.to(*target, **options)
            member._move_to(converted if kind_of(member.dtype) == "f" else member.to(converted.device))
        return self

    def cuda(self, device: int = 0) -> Self:
        """Move the parameters and buffers to the GPU numbered `device`."""
        return self.to(cuda(device))

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return self.to("cpu")

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self.to("bfloat16")

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self.to("float16")

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self.to("float32")

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self.to("float64")

    # State

    def _saved(self, prefix: str = "") -> dict[str, Tensor]:
        return {
            _joined(path, name): value
            for path, module in self.named_modules(prefix.removesuffix("."), remove_duplicate=False)
            for name, value in (*module._members(_Role.PARAMETER), *module._members(_Role.BUFFER))
            if value is not None
        }

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and buffers as they are now, by name. Later training does not change them."""
        for path, module in self.named_modules():
            if module is not self and type(module).state_dict is not Module.state_dict:
                raise NotImplementedError(
                    f"state_dict: {path!r}, a {type(module).__name__}, overrides state_dict, which only the outermost "
                    "module may do. Keep its state in buffers, with `persistent=False` for those that are not saved."
                )
        return OrderedDict((key, value if keep_vars else value.data) for key, value in self._saved(prefix).items())

    def load_state_dict(self, state_dict: Mapping[str, TensorLike], strict: bool = True) -> IncompatibleKeys:
        """Copy the values in, all of them or none. Unless `strict`, keys may be missing or left over."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict of tensors, not {type(state_dict).__name__}")
        own = self._saved()
        filled = {id(value) for key, value in own.items() if key in state_dict}  # a tied weight needs only one name
        missing = [key for key, value in own.items() if id(value) not in filled]
        keys = IncompatibleKeys(missing, [key for key in state_dict if key not in own])
        faults = [
            f"{kind} keys: {', '.join(map(repr, found))}"
            for kind, found in zip(("missing", "unexpected"), keys, strict=True)
            if strict and found
        ]
        given = {key: state_dict[key] for key in own if key in state_dict}
        for key, value in given.items():
            if not hasattr(value, "__array__") or (
                isinstance(value, np.ndarray) and kind_of(value.dtype) not in "biufc"
            ):
                faults.append(f"{key!r} is a {type(value).__name__}, not a tensor")
            elif tuple(value.shape) != own[key].shape:
                faults.append(f"size mismatch for {key!r}: it has shape {tuple(value.shape)}, not {own[key].shape}")
        if faults:
            raise RuntimeError("\n  ".join([f"load_state_dict: this does not fit {type(self).__name__}:", *faults]))

        assignments = []
        with no_grad():
            for key, value in given.items():
                cell, node = here(own[key]), tensor(value, dtype=own[key].dtype, device=own[key].device)._node
                assignments += repointing(cell, revised(cell, node, by_tracked=False))
        commit(assignments)
        return keys

    # Printing

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._child_items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._child_lines()
        if not children and len(settings) <= 1:
            return f"{type(self).__name__}({''.join(settings)})"
        body = textwrap.indent("\n".join([*settings, *children]), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        keeps_zeros = not set_to_none and parameter.grad is not None
        parameter.grad = zeros_like(parameter) if keeps_zeros else None
