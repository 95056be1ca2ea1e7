"""Notices when a name that a traced function uses has been bound to something else.

Starting from the function, this follows the globals, closure variables and attributes that its code names, the user's
functions and methods among those, and the items of containers that hold more than plain data.
"""

import dis
import functools
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._recording.cell import Cell
from .._recording.modes import PACKAGE

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_LIBRARIES = (PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_MOST_OBJECTS = 20_000
_MISSING = object()

Binding = tuple[Callable[..., Any], tuple[Any, ...], Any]  # a look-up, its arguments, and what it gave


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _item(items: list[Any], position: int) -> Any:
    return items[position] if position < len(items) else _MISSING


def still_holds(binding: Binding) -> bool:
    look_up, arguments, old = binding
    new = look_up(*arguments)
    return new is old or (type(new) is type(old) and isinstance(new, _PLAIN) and repr(new) == repr(old))


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals that the code reads, and all of its names, which include the attributes."""
    codes = [code]
    for current in codes:
        codes += [constant for constant in current.co_consts if isinstance(constant, CodeType)]
    instructions = (instruction for current in codes for instruction in dis.get_instructions(current))
    read = {instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return read, {name for current in codes for name in current.co_names}


def find_bindings(roots: Iterable[Any]) -> list[Binding]:
    finder = _Finder()
    finder.explore(roots)
    return list(finder.bindings.values())


class _Finder:
    def __init__(self) -> None:
        self.bindings: dict[tuple[int, Any], Binding] = {}
        self._names = {"__call__", "__wrapped__"}
        self._seen: dict[int, Any] = {}
        self._objects: list[Any] = []
        self._home: Any = None  # the globals of the jitted function, which is the user's wherever it is installed

    def explore(self, roots: Iterable[Any]) -> None:
        pending = list(roots)
        while pending and len(self._seen) < _MOST_OBJECTS:
            for thing in pending:  # grows on the way
                if id(thing) not in self._seen and len(self._seen) < _MOST_OBJECTS:
                    self._seen[id(thing)] = thing
                    pending += self._inside(thing)
            # The functions just met may name attributes of objects met earlier.
            found = [value for thing in self._objects for value in self._attributes(thing)]
            pending = [value for value in found if id(value) not in self._seen]

    def _watch(self, look_up: Callable[..., Any], holder: Any, *key: Any) -> Any:
        value = look_up(holder, *key)
        self.bindings[id(holder), key] = look_up, (holder, *key), value
        return value

    def _inside(self, thing: Any) -> Iterator[Any]:
        if isinstance(thing, (*_PLAIN, Cell, np.ndarray)):
            return
        if isinstance(thing, FunctionType):
            yield from self._named_by(thing)
        elif isinstance(thing, MethodType):
            yield from (thing.__func__, thing.__self__)
        elif isinstance(thing, functools.partial):
            yield from (thing.func, *thing.args, *thing.keywords.values())
        elif isinstance(thing, property):
            yield thing.fget
        elif isinstance(thing, tuple):
            yield from thing
        elif isinstance(thing, list | dict):
            yield from self._items(thing)
        elif not (
            isinstance(thing, ModuleType) and (getattr(thing, "__file__", None) or PACKAGE).startswith(_LIBRARIES)
        ):
            self._objects.append(thing)

    def _named_by(self, function: FunctionType) -> Iterator[Any]:
        file = function.__code__.co_filename
        if self._home is None and not file.startswith(PACKAGE):
            self._home = function.__globals__
        if file.startswith(_LIBRARIES) and function.__globals__ is not self._home:
            yield getattr(function, "__wrapped__", None)
            return
        read, names = _names(function.__code__)
        self._names |= names
        yield from (self._watch(dict.get, function.__globals__, name) for name in read & function.__globals__.keys())
        yield from (self._watch(_contents, cell) for cell in function.__closure__ or ())
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())

    def _items(self, items: list[Any] | dict[Any, Any]) -> Iterator[Any]:
        values = items.values() if isinstance(items, dict) else items
        if len(items) > _MOST_OBJECTS or all(isinstance(value, _PLAIN) for value in values):
            return
        self._watch(len, items)
        if isinstance(items, dict):
            yield from (self._watch(dict.get, items, key) for key in items)
        else:
            yield from (self._watch(_item, items, position) for position in range(len(items)))

    def _attributes(self, thing: Any) -> Iterator[Any]:
        with suppress(AttributeError):
            own = object.__getattribute__(thing, "__dict__")
            if isinstance(own, dict):
                yield from (self._watch(dict.get, own, name) for name in self._names & own.keys())
        for kind in thing.__mro__ if isinstance(thing, type) else type(thing).__mro__:
            yield from (vars(kind)[name] for name in self._names & vars(kind).keys())
