"""Modules' attributes and optimisers' dicts. While a function is traced, each read and write of theirs is logged."""

import operator
from collections.abc import Iterator, MutableMapping
from typing import Any, Self

from .. import _tree
from .._tracing.modes import modes
from .guards import ABSENT
from .side_effects import Holder, IsInput, SideEffectLog, is_plain_tensor, is_plain_tensor_or_float, writing

_Mixins: Any = MutableMapping
_own = object.__getattribute__


def _log_for(holder: Holder) -> SideEffectLog | None:
    log = modes.trace and modes.trace.side_effects
    return log if log and id(holder) not in log.local else None


def read_entry(holder: Holder, key: Any, is_input: IsInput) -> Any:
    log = _log_for(holder)
    return log.read(holder, key, is_input) if log else dict.get(holder, key, ABSENT)


def write_entry(holder: Holder, key: Any, value: Any, default: Any = ABSENT) -> None:
    if log := _log_for(holder):
        log.write(holder, key, value, default)
    else:
        operator.call(*writing(holder, key, value))


def keys_of(holder: Holder) -> list[Any]:
    log = _log_for(holder)
    return log.keys(holder) if log else list(dict.keys(holder))


def _is_managed(owner: object, name: str) -> bool:
    """Whether the class decides what the attribute means, as it does for a property."""
    return hasattr(type(getattr(type(owner), name, None)), "__set__") or name in ("__class__", "__dict__")


class _AttributeView(MutableMapping[str, Any]):
    """What `vars()` gives while a function is traced."""

    def __init__(self, holder: Holder) -> None:
        self._holder = holder

    def __getitem__(self, name: str) -> Any:
        if (value := read_entry(self._holder, name, is_plain_tensor)) is ABSENT:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        write_entry(self._holder, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        write_entry(self._holder, name, ABSENT)

    def __iter__(self) -> Iterator[str]:
        return iter(keys_of(self._holder))

    def __len__(self) -> int:
        return len(keys_of(self._holder))

    def copy(self) -> dict[str, Any]:
        return dict(self)


class LoggedAttributes(_tree.Leaf):
    """An object whose attributes are entries."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        trace, holder = modes.trace, _own(made, "__dict__")
        while trace and trace.side_effects:
            trace.side_effects.local[id(holder)] = holder
            trace = trace.parent
        return made

    def __getattribute__(self, name: str) -> Any:
        if modes.trace is None:
            return _own(self, name)
        holder = _own(self, "__dict__")
        if _is_managed(self, name):
            return _AttributeView(holder) if name == "__dict__" and _log_for(holder) else _own(self, name)
        value = read_entry(holder, name, is_plain_tensor)
        if value is ABSENT and name in holder:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return _own(self, name) if value is ABSENT else value

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_managed(self, name):
            object.__setattr__(self, name, value)
        else:
            write_entry(_own(self, "__dict__"), name, value, getattr(type(self), name, ABSENT))

    def __delattr__(self, name: str) -> None:
        if _is_managed(self, name) or name not in vars(self):
            object.__delattr__(self, name)
        else:
            del vars(self)[name]

    def __getstate__(self) -> Any:
        """Python's own would go round the log. It is a pair if there are slots too."""
        state = super().__getstate__()
        return (dict(vars(self)), state[1]) if isinstance(state, tuple) else dict(vars(self))


class LoggedDict(dict[Any, Any]):
    """A dict whose entries are entries. Its floats are run-time inputs too."""

    def get(self, key: Any, default: Any = None) -> Any:
        value = read_entry(self, key, is_plain_tensor_or_float)
        return default if value is ABSENT else value

    def __contains__(self, key: Any) -> bool:
        return self.get(key, ABSENT) is not ABSENT

    def __getitem__(self, key: Any) -> Any:
        if (value := self.get(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        write_entry(self, key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(keys_of(self))

    def __len__(self) -> int:
        return len(keys_of(self)) if modes.trace else dict.__len__(self)

    # A dict's own methods would go round those above.
    keys, values, items, setdefault = _Mixins.keys, _Mixins.values, _Mixins.items, _Mixins.setdefault
    update, popitem, clear = _Mixins.update, _Mixins.popitem, _Mixins.clear

    def pop(self, key: Any, default: Any = ABSENT) -> Any:
        value = self[key] if default is ABSENT else self.get(key, default)
        write_entry(self, key, ABSENT)
        return value
