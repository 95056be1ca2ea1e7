"""A guard is a look-up in Python's state, and what a trace found there. The trace is good while its guards hold."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

ABSENT: Any = object()
_FEW = 64
DATA = (bool, int, float, complex, str, bytes, np.generic)


class Guard(NamedTuple):
    look_up: Callable[..., tuple[Any, ...]]
    where: tuple[Any, ...]  # its arguments
    held: tuple[Any, ...]  # what it gave when the function was traced

    @staticmethod
    def of(look_up: Callable[..., tuple[Any, ...]], *where: Any) -> "Guard":
        return Guard(look_up, where, look_up(*where))

    def still_holds(self) -> bool:
        return same(self.look_up(*self.where), self.held)

    def holds(self, *kinds: type) -> bool:
        return any(isinstance(value, kinds) for value in self.held)


def same(new: Any, old: Any) -> bool:
    if new is old or type(new) is not type(old):
        return new is old
    if type(new) is tuple:
        return len(new) == len(old) and (all(map(operator.is_, new, old)) or all(map(same, new, old)))
    return isinstance(new, DATA) and exactly(new) == exactly(old)


def exactly(value: Any) -> tuple[Any, ...]:
    """Tells 1 from True from 1.0, and 0.0 from -0.0, and finds NaN equal to NaN. Text would follow print options."""
    if isinstance(value, float | complex | np.generic):
        return type(value), (array := np.asarray(value)).dtype, array.tobytes()
    if isinstance(value, frozenset | tuple):
        return type(value), (frozenset if isinstance(value, frozenset) else tuple)(map(exactly, value))
    return type(value), value


def entry(get: Callable[[Any, Any], Any], key: Any) -> tuple[Any, ...]:
    """The look-up for one entry of a mapping, given its `get`."""
    return (get(key, ABSENT),)


def contents(cell: CellType) -> tuple[Any, ...]:
    """The look-up for a closure's variable."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


class Guards:
    """A large model has thousands, nearly all of them entries that are never replaced. Those are checked in C."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        others = (guard for guard in guards if guard.look_up is not entry)
        self._others = list({(guard.look_up, *map(id, guard.where)): guard for guard in others}.values())
        entries = {(guard.where[0], id(guard.where[1])): guard for guard in guards if guard.look_up is entry}.values()
        self._getters, self._keys = ([guard.where[n] for guard in entries] for n in range(2))
        self._held = [guard.held[0] for guard in entries]

    def __len__(self) -> int:
        return len(self._held) + len(self._others)

    def __iter__(self) -> Iterator[Guard]:
        return itertools.chain(map(self._entry, range(len(self._held))), self._others)

    def _entry(self, number: int) -> Guard:
        return Guard(entry, (self._getters[number], self._keys[number]), (self._held[number],))

    def still_hold(self) -> bool:
        now = map(operator.call, self._getters, self._keys, itertools.repeat(ABSENT))
        replaced = itertools.compress(range(len(self._held)), map(operator.is_not, now, self._held))
        return all(map(Guard.still_holds, itertools.chain(map(self._entry, replaced), self._others)))

    def as_source(self, name: Callable[[Any], str]) -> str:
        """An expression that says the same as `still_hold`, and sooner if they are few. It may raise ValueError."""
        if not 0 < len(self) <= _FEW:
            return f"{name(self.still_hold)}()"
        tests = [
            f"{name(x.where[0])}.cell_contents is {name(x.held[0])}"
            if x.look_up is contents and x.held
            else f"{name(x.still_holds)}()"
            for x in self._others
        ]
        entries = zip(self._getters, self._keys, self._held, strict=True)
        tests += (f"{name(get)}({name(key)}, {name(ABSENT)}) is {name(held)}" for get, key, held in entries)
        return f"{' and '.join(tests)} or {name(self.still_hold)}()"
