"""What to tell someone who has put a model together wrongly."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from .._tracing import warn
from .._tracing.modes import modes

if TYPE_CHECKING:
    from ._module import Module

FOR_A_PARAMETER = ". To change its value, assign to its `.data`."

_inspected: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()


def for_a_module(given: Any) -> str:
    if isinstance(given, type):
        return f". Make an instance, as in {given.__name__}()."
    if isinstance(given, list | tuple):
        return ". Unpack it, as in nn.Sequential(*layers)."
    return ". Use a layer, such as nn.ReLU(), or call the function in forward." * callable(given)


def warn_of_hidden_layers(model: Module) -> None:
    """Once for each model."""
    if modes.trace is not None or id(model) in _inspected:
        return
    from ._module import Module  # noqa: PLC0415 - it imports this module

    _inspected[id(model)], known = model, set(map(id, model.modules()))
    for module in model.modules():
        for name, value in vars(module).items():
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
            if any(isinstance(x, Module) and id(x) not in known and any(x.named_parameters()) for x in items):
                container = "ModuleDict" if isinstance(value, dict) else "ModuleList"
                warn(
                    f"{type(module).__name__}.{name} is a plain {type(value).__name__}, so parameters() leaves out the "
                    f"layers in it, and they will not be trained or saved. Use nn.{container}."
                )
