"""Names for tensors, from the variables and attributes through which the user's code reaches them."""

import contextlib
import inspect
import itertools
from collections.abc import Hashable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .. import _random
from .._guards.logged import LoggedAttributes
from .._guards.packages import LIBRARIES
from .._tracing import Tensor
from ..compiler.ir import Node
from ..compiler.ir.text import printable

_MOST_SEARCHED = 50_000
_LONGEST_CONTAINER = 2_000


def _key(node: Node) -> Hashable:
    """Aliases of a computed value share its buffer."""
    return node if node.value is None else id(node.value)


class Names:
    """The shortest path wins, and of equal ones the first. A tensor's own `name` goes before any."""

    def __init__(self, *namespaces: Mapping[str, Any]) -> None:
        self._names: dict[Hashable, str] = {_key(cell._node): name for name, cell in _random.STATE.items()}
        seen: set[int] = set()
        for namespace in namespaces:
            pending = [(name, thing) for name, thing in namespace.items() if name[:1].isalpha()]
            for path, thing in itertools.islice(pending, _MOST_SEARCHED):  # grows on the way
                if id(thing) not in seen:
                    seen.add(id(thing))
                    pending += self._visit(path, thing)

    def of(self, node: Node) -> str | None:
        tensor = node.tensor and node.tensor()
        name = getattr(tensor, "name", None) or self._names.get(_key(node)) or (node.origin and node.origin.name)
        return printable(str(name).removeprefix("self.")) if name else None

    def _visit(self, path: str, thing: Any) -> Iterator[tuple[str, Any]]:
        """Names a tensor, or gives the parts of anything else."""
        kind = type(thing)
        if issubclass(kind, Tensor):
            name = self._names.setdefault(_key(thing._node), vars(thing).get("name") or path)
            yield f"{name}.grad", thing._grad
        elif issubclass(kind, dict) and len(thing) <= _LONGEST_CONTAINER:
            yield from ((self._item(path, key), value) for key, value in dict.items(thing))
        elif issubclass(kind, list | tuple) and len(thing) <= _LONGEST_CONTAINER:
            fields = getattr(kind, "_fields", range(len(thing)))
            yield from ((self._item(path, field), value) for field, value in zip(fields, thing, strict=False))
        elif issubclass(kind, FunctionType | MethodType):
            yield from variables_of(thing, skips_libraries=True).items()
        elif "__wrapped__" in _attributes(thing):  # such as a jitted function
            yield path, _attributes(thing)["__wrapped__"]
        elif not issubclass(kind, ModuleType | type):
            if issubclass(kind, LoggedAttributes) and hasattr(kind, "named_parameters"):  # before an optimiser's list
                for named in (*thing.named_parameters(path), *thing.named_buffers(path)):
                    yield from self._visit(*named)
            yield from ((f"{path}.{name}", value) for name, value in _attributes(thing).items())

    def _item(self, path: str, key: Any) -> str:
        if isinstance(key, Tensor):  # an optimiser's state goes by its parameter
            return self._names.get(_key(key._node), path)
        return f"{path}.{key}" if isinstance(key, str) and key.isidentifier() else f"{path}[{key!r}]"


def _attributes(thing: Any) -> dict[str, Any]:
    """Without running any code of its own."""
    try:
        return dict(object.__getattribute__(thing, "__dict__"))
    except AttributeError:
        return {}


def variables_of(function: Any, skips_libraries: bool = False) -> dict[str, Any]:
    """The instance, closure variables and globals that a function uses."""
    found = {"self": function.__self__} if isinstance(function, MethodType) else {}
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType):
        return found or {"self": function}
    if skips_libraries and function.__code__.co_filename.startswith(LIBRARIES):
        return found
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found | {
        name: function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__
    }
