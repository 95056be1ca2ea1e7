"""Side effects on the Python state that a trace follows exactly: modules' attributes, and optimisers' dicts.

Each is an entry of some dict, its *holder*. While a function is traced, what it reads from an entry becomes a run-time
input if that is a tensor or a hyperparameter, and a guard otherwise. What it writes is held back, and written after
each call.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _tree
from .._tracing import Tensor
from .._tracing.floats import FloatLog
from .guards import ABSENT, Guard, entry

if TYPE_CHECKING:
    from .._tracing.trace import Trace

Holder = dict[Any, Any]
IsInput = Callable[[Any], bool]
Entry = tuple[int, Any]  # the id of a holder, and a key


def is_plain_tensor(value: Any) -> bool:
    """One whose identity does not matter. That of a parameter does, since optimisers look their state up by it."""
    return isinstance(value, Tensor) and not (value._is_parameter or value._node.is_leaf)


def is_plain_tensor_or_float(value: Any) -> bool:
    return isinstance(value, float | np.floating) or is_plain_tensor(value)


def _layout(get: Callable[..., Any], key: Any, is_input: IsInput) -> tuple[Any, ...]:
    """The look-up for all that an entry holds, apart from its inputs."""
    leaves, structure = _tree.flatten(get(key, ABSENT))
    return structure, *(Tensor if is_input(leaf) else leaf for leaf in leaves)


def _leaf(get: Callable[..., Any], key: Any, position: int) -> Any:
    return _tree.flatten(get(key, ABSENT))[0][position]


def _is_anonymous(recognisable: frozenset[int], is_input: IsInput, value: Any) -> bool:
    """A tensor that the function also knows by another source must stay itself, as in `module.mean in shadows`."""
    return is_input(value) and id(value) not in recognisable


@dataclass(slots=True)
class HeldTensor:
    """The source of a tensor that an entry holds: `find(*where)`."""

    find: Callable[..., Any]
    where: tuple[Any, ...]
    recognisable: frozenset[int]

    def __call__(self) -> Tensor | None:
        value = self.find(*self.where)
        return value if isinstance(value, Tensor) and id(value) not in self.recognisable else None


def _as_float(find: Callable[..., Any], *where: Any) -> float | None:
    value = find(*where)
    return float(value) if isinstance(value, float | np.floating) else None


class SideEffectLog(abc.ABC):
    """Where a trace's reads and writes go."""

    def __init__(self) -> None:
        self.local: dict[int, Holder] = {}  # by id, the holders that the function made itself, which are not logged

    @abc.abstractmethod
    def read(self, holder: Holder, key: Any, is_input: IsInput) -> Any: ...

    @abc.abstractmethod
    def write(self, holder: Holder, key: Any, value: Any, default: Any) -> None:
        """`default` is what the entry counts as holding while it is empty: the attribute of the class."""

    @abc.abstractmethod
    def keys(self, holder: Holder) -> list[Any]: ...

    @staticmethod
    def _keys_after(before: list[Any], written: dict[Any, Any]) -> list[Any]:
        return [key for key, value in {**dict.fromkeys(before), **written}.items() if value is not ABSENT]


class SideEffects(SideEffectLog):
    """The log of a jitted function."""

    def __init__(self, trace: Trace, floats: FloatLog, recognisable: frozenset[int]) -> None:
        super().__init__()
        self._trace, self._floats, self._recognisable = trace, floats, recognisable
        self.guards: list[Guard] = []
        self.found: list[Any] = []  # what the entries that were read really held
        self._getters: dict[int, Callable[..., Any]] = {}  # one for each holder, since every call goes through them
        self._read: dict[Entry, Any] = {}
        self._written: dict[Entry, tuple[Holder, Any, Any]] = {}
        self._copies: list[tuple[Any, list[Any], _tree.Structure]] = []

    def read(self, holder: Holder, key: Any, is_input: IsInput) -> Any:
        entry_id = id(holder), key
        if entry_id in self._written:
            return self._written[entry_id][2]
        if entry_id not in self._read:
            get = self._getters.setdefault(id(holder), dict.get.__get__(holder))
            self._read[entry_id] = self._first_read(get, key, is_input)
        return self._read[entry_id]

    def _first_read(self, get: Callable[..., Any], key: Any, is_input: IsInput) -> Any:
        is_input = functools.partial(_is_anonymous, self._recognisable, is_input)
        self.found.append(value := get(key, ABSENT))
        if is_input(value):
            return self._input(get, key)
        leaves, structure = _tree.flatten(value)
        if not any(map(is_input, leaves)):
            self.guards.append(Guard.of(entry, get, key))
            return value
        self.guards.append(Guard.of(_layout, get, key, is_input))
        leaves = [self._input(_leaf, get, key, n) if is_input(leaf) else leaf for n, leaf in enumerate(leaves)]
        copy = _tree.unflatten(structure, leaves)
        self._copies.append((copy, leaves, structure))
        return copy

    def _input(self, find: Callable[..., Any], *where: Any) -> Any:
        if isinstance(value := find(*where), Tensor):
            self._trace.sources.append(HeldTensor(find, where, self._recognisable))
            return self._trace.tracer_for(value)
        return self._floats.apply(functools.partial(_as_float, find, *where), (), is_seen=False)

    def write(self, holder: Holder, key: Any, value: Any, default: Any) -> None:
        self._written[id(holder), key] = holder, key, value

    def keys(self, holder: Holder) -> list[Any]:
        self.guards.append(Guard.of(lambda: tuple(dict.keys(holder))))
        written = {key: value for other, key, value in self._written.values() if other is holder}
        return self._keys_after(list(dict.keys(holder)), written)

    @property
    def writes(self) -> list[tuple[Holder, Any, Any]]:
        """(holder, key, value). `self.total += x` writes back the tensor that it read, which changes nothing."""
        return [
            write for entry_id, write in self._written.items() if write[2] is not self._read.get(entry_id, object())
        ]

    @property
    def replacements(self) -> list[tuple[Any, Any]]:
        """What was read from each entry that was then written, and what it now holds."""
        return [(self._read.get((id(holder), key)), value) for holder, key, value in self.writes]

    @property
    def changed_a_copy(self) -> bool:
        return any(_tree.has_changed(*copy) for copy in self._copies)


def writing(holder: Holder, key: Any, value: Any) -> tuple[Any, ...]:
    """A function, and then its arguments, that really writes to an entry."""
    return (dict.pop, holder, key, None) if value is ABSENT else (dict.__setitem__, holder, key, value)
