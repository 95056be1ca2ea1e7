"""Python state that a trace follows exactly: the attributes of modules and optimisers, and an optimiser's dicts.

A place is one entry of a dict. While a function is traced, what it reads from a place becomes a run-time input if that
is a tensor or a hyperparameter, and a binding otherwise. What it writes is held back, and written after each call.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import _tree
from .._recording.cell import Cell
from .._recording.modes import modes
from .bindings import ABSENT, Binding, entry
from .floats import FloatLog

if TYPE_CHECKING:
    from .trace import Trace

Holder = dict[Any, Any]
IsInput = Callable[[Any], bool]
_Mixins: Any = MutableMapping


def _is_plain_tensor(value: Any) -> bool:
    """One whose identity does not matter. That of a parameter does, since optimisers look their state up by it."""
    return isinstance(value, Cell) and not (value._is_parameter or value._node.is_leaf)


def _is_plain_tensor_or_float(value: Any) -> bool:
    return isinstance(value, float | np.floating) or _is_plain_tensor(value)


def _layout(get: Callable[..., Any], key: Any, is_input: IsInput) -> tuple[Any, ...]:
    """The look-up for all that a place holds, apart from its inputs."""
    leaves, structure = _tree.flatten(get(key, ABSENT))
    return structure, *(Cell if is_input(leaf) else leaf for leaf in leaves)


def _leaf(get: Callable[..., Any], key: Any, position: int) -> Any:
    return _tree.flatten(get(key, ABSENT))[0][position]


def _as_tensor(find: Callable[[], Any]) -> Cell | None:
    value = find()
    return value if isinstance(value, Cell) else None


def _as_float(find: Callable[[], Any]) -> float | None:
    value = find()
    return float(value) if isinstance(value, float | np.floating) else None


class Places:
    def __init__(self, trace: Trace, floats: FloatLog) -> None:
        self._trace, self._floats = trace, floats
        self.bindings: list[Binding] = []
        self.local: set[int] = set()  # the ids of the holders that the function made itself
        self._read: dict[tuple[int, Any], Any] = {}
        self._written: dict[tuple[int, Any], tuple[Holder, Any, Any]] = {}
        self._copies: list[tuple[Any, list[Any], _tree.Structure]] = []

    def read(self, holder: Holder, key: Any, is_input: IsInput) -> Any:
        place = id(holder), key
        if place in self._written:
            return self._written[place][2]
        if place not in self._read:
            self._read[place] = self._first_read(dict.get.__get__(holder), key, is_input)
        return self._read[place]

    def _first_read(self, get: Callable[..., Any], key: Any, is_input: IsInput) -> Any:
        value = get(key, ABSENT)
        if is_input(value):
            return self._input(functools.partial(get, key))
        leaves, structure = _tree.flatten(value)
        if not any(map(is_input, leaves)):
            self.bindings.append(Binding.of(entry, get, key))
            return value
        self.bindings.append(Binding.of(_layout, get, key, is_input))
        leaves = [
            self._input(functools.partial(_leaf, get, key, position)) if is_input(leaf) else leaf
            for position, leaf in enumerate(leaves)
        ]
        copy = _tree.unflatten(structure, leaves)
        self._copies.append((copy, leaves, structure))
        return copy

    def _input(self, find: Callable[[], Any]) -> Any:
        if isinstance(value := find(), Cell):
            self._trace.routes.append(functools.partial(_as_tensor, find))
            return self._trace.stand_in_for(value)
        return self._floats.apply(functools.partial(_as_float, find), (), is_seen=False)

    def write(self, holder: Holder, key: Any, value: Any) -> None:
        self._written[id(holder), key] = holder, key, value

    def keys(self, holder: Holder) -> list[Any]:
        self.bindings.append(Binding.of(lambda: tuple(dict.keys(holder))))
        written = {key: value for other, key, value in self._written.values() if other is holder}
        return [key for key, value in {**dict.fromkeys(dict.keys(holder)), **written}.items() if value is not ABSENT]

    @property
    def writes(self) -> list[tuple[Holder, Any, Any]]:
        """(holder, key, value). `self.total += x` writes back the tensor that it read, which changes nothing."""
        return [write for place, write in self._written.items() if write[2] is not self._read.get(place, object())]

    @property
    def replacements(self) -> list[tuple[Any, Any]]:
        """What was read from each place that was then written, and what it now holds."""
        return [(self._read.get((id(holder), key)), value) for holder, key, value in self.writes]

    @property
    def changed_a_copy(self) -> bool:
        return any(_tree.has_changed(*copy) for copy in self._copies)


def _places(holder: Holder) -> Places | None:
    places = modes.trace and modes.trace.places
    return places if places and id(holder) not in places.local else None


def _read(holder: Holder, key: Any, is_input: IsInput) -> Any:
    places = _places(holder)
    return places.read(holder, key, is_input) if places else dict.get(holder, key, ABSENT)


def _write(holder: Holder, key: Any, value: Any) -> None:
    places = _places(holder)
    if places:
        places.write(holder, key, value)
    else:
        operator.call(*writing(holder, key, value))


def writing(holder: Holder, key: Any, value: Any) -> tuple[Any, ...]:
    """A function, and then its arguments, that really writes to a place."""
    return (dict.pop, holder, key, None) if value is ABSENT else (dict.__setitem__, holder, key, value)


def _is_managed(owner: object, name: str) -> bool:
    """Whether the class decides what the attribute means, as it does for a property."""
    return hasattr(type(getattr(type(owner), name, None)), "__set__") or name in ("__class__", "__dict__")


_own = object.__getattribute__


class LoggedAttributes:
    """An object whose attributes are places."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        if modes.trace and modes.trace.places:
            modes.trace.places.local.add(id(vars(made)))
        return made

    def __getattribute__(self, name: str) -> Any:
        if modes.trace is None or _is_managed(self, name):
            return _own(self, name)
        value = _read(_own(self, "__dict__"), name, _is_plain_tensor)
        if value is ABSENT and name in _own(self, "__dict__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return _own(self, name) if value is ABSENT else value

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_managed(self, name):
            object.__setattr__(self, name, value)
        else:
            _write(vars(self), name, value)

    def __delattr__(self, name: str) -> None:
        if _is_managed(self, name) or _read(vars(self), name, _is_plain_tensor) is ABSENT:
            object.__delattr__(self, name)
        else:
            _write(vars(self), name, ABSENT)


class LoggedDict(dict[Any, Any]):
    """A dict whose entries are places. Its floats are run-time inputs too."""

    def get(self, key: Any, default: Any = None) -> Any:
        value = _read(self, key, _is_plain_tensor_or_float)
        return default if value is ABSENT else value

    def __contains__(self, key: Any) -> bool:
        return self.get(key, ABSENT) is not ABSENT

    def __getitem__(self, key: Any) -> Any:
        if (value := self.get(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        _write(self, key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[Any]:
        places = _places(self)
        return iter(places.keys(self) if places else dict.keys(self))

    def __len__(self) -> int:
        places = _places(self)
        return len(places.keys(self)) if places else dict.__len__(self)

    # A dict's own methods would go round those above.
    keys, values, items, setdefault = _Mixins.keys, _Mixins.values, _Mixins.items, _Mixins.setdefault
    update, popitem, clear = _Mixins.update, _Mixins.popitem, _Mixins.clear

    def pop(self, key: Any, default: Any = ABSENT) -> Any:
        value = self[key] if default is ABSENT else self.get(key, default)
        _write(self, key, ABSENT)
        return value
