"""What a jitted call checks, and what it leaves behind, said once.

Each fact is a Python expression. `replay.py` evaluates it as a function, for any call. `fast_path.py` pastes it into
straight-line code, for a call that comes again and again.
"""

import os
import sys
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from .._array.dtypes import PYTHON_DEFAULTS
from .._tracing import Tensor
from .._tracing.modes import modes
from .._tracing.tape import TapeNode
from .._tracing.trace import Source
from ..compiler.ir.graph import Node, serials


def _notes(tensor: Tensor) -> tuple[Any, ...]:
    return tuple([(name, value if isinstance(value, str | int) else id(value)) for name, value in vars(tensor).items()])


_probe = SimpleNamespace(value=object())  # in no local variable, which a debugger would count
NAMES: dict[str, Any] = {
    **{"modes": modes, "defaults": PYTHON_DEFAULTS, "notes": _notes, "serials": serials, "weakref": weakref.ref},
    **{"references": sys.getrefcount, "ALONE": sys.getrefcount(_probe.value)},
    **{"new": object.__new__, "TapeNode": TapeNode},
    "environment": os.environ._data.get,  # type: ignore[attr-defined]  # `os.environ.get` would double a call's time
}


def variable(name: str) -> str:
    return f"environment({os.environ.encodekey(name)!r})"


# The settings that a trace depends on
SETTINGS = ("modes.grad_enabled", "modes.autocast", "defaults[float]", variable("NABLA_LITE_BACKEND"))

# All that a trace can learn about an outside tensor, down to its name and the user's other attributes
SIGNATURE = (
    *("{node}.type", "{node}.tracked", "{node}.is_leaf", "{node}.batch_mark", "{node}.devices >> 1"),
    *("type({tensor})", "(notes({tensor}) if {tensor}.__dict__ else None)"),
)

# Whether nothing can see a tensor's memory but itself, so that the call may donate it. The caller holds the node once.
IS_DONATABLE = (
    "references({tensor}._node) - 1 == references({tensor}._node.value) == ALONE"
    " and {tensor}._node.value.gpu == {gpu} and not {tensor}._node.value.was_exposed"
)


def new_node(field: Callable[[str], str], value: str, tensor: str) -> str:
    """Statements that make `x` a result's node, from the `field`s of its template. A constructor is half as fast."""
    own = {"value": value, "serial": "next(serials)", "tensor": f"weakref({tensor})"}
    own["owner"] = f"x.tensor if {field('is_leaf')} else None"
    names = [name for name in (*Node.__slots__, *TapeNode.__slots__) if name not in own]
    return "; ".join(["x = new(TapeNode)", *(f"x.{name} = {own.get(name) or field(name)}" for name in (*names, *own))])


def defined(parameters: str, *lines: str, names: dict[str, Any] = NAMES) -> Any:
    found: dict[str, Any] = {}
    exec("\n    ".join([f"def call({parameters}):", *lines]), names, found)
    return found["call"]


settings = defined("", f"return {', '.join(SETTINGS)}")
signature_with = defined("tensor, node", f"return {', '.join(SIGNATURE).format(tensor='tensor', node='node')}")
is_donatable = defined("tensor, gpu", f"return {IS_DONATABLE.format(tensor='tensor', gpu='gpu')}")
result_node = defined("template, value, tensor", new_node("template.{}".format, "value", "tensor"), "return x")


def signature(tensor: Tensor | None) -> Any:
    return None if tensor is None else signature_with(tensor, tensor._node)


def without_sizes(signature: Any) -> Any:
    return signature and (len(signature[0].shape), signature[0].dtype, *signature[1:])


def follow(sources: Sequence[Source], arguments: list[Any]) -> list[Any]:
    """The outside tensors that the function would meet if it were called now."""
    cells = list(arguments)
    for source in sources:
        if isinstance(source, int):
            cells.append(getattr(cells[source], "_grad", None))
        else:
            cells.append(source if isinstance(source, Tensor) else source())
    return cells


def situation(cells: Sequence[Tensor | None]) -> tuple[tuple[Any, int], ...]:
    """The signature of each tensor, and which of them are one and the same."""
    first: dict[int, int] = {}
    return tuple([(signature(cell), first.setdefault(id(cell), position)) for position, cell in enumerate(cells)])
