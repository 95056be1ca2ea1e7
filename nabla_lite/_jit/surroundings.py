"""Finds the Python state that a trace relies on, so that a change in it is noticed.

Starting from the function, this follows globals, closure variables, attributes, the items of containers, and the user's
functions among those. It watches a place if the code names it, or if it leads to a tensor that the trace captured.
"""

import dis
import functools
import itertools
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._recording.cell import Cell
from .._recording.modes import PACKAGE
from .bindings import ABSENT, DATA, Binding, entry
from .places import LoggedAttributes, LoggedDict

_CONTAINERS = (list, dict, set, deque)
_CALLED_IMPLICITLY = {
    "__call__",
    "__wrapped__",
    "__getitem__",
    "__getattr__",
    "__iter__",
    "__len__",
    "__contains__",
    "forward",
    "gradient",
}
_LIBRARIES = (PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_MOST_OBJECTS = 20_000


def _items(container: Any) -> tuple[Any, ...]:
    return tuple(itertools.chain(container, container.values()) if isinstance(container, dict) else container)


def _filled(read: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """A slot or a closure's cell, which may be empty."""
    try:
        return (read(*arguments),)
    except (AttributeError, ValueError):
        return ()


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals that the code reads, and all of its names, which include the attributes."""
    codes = [code]
    for current in codes:
        codes += [constant for constant in current.co_consts if isinstance(constant, CodeType)]
    instructions = (instruction for current in codes for instruction in dis.get_instructions(current))
    read = {instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return read, {name for current in codes for name in current.co_names}


@functools.lru_cache(maxsize=1024)
def _namespace_getter(kind: type) -> Callable[..., Any]:
    """One for each class, so that what its instances share is checked once."""
    return vars(kind).get


def _is_library(thing: Any) -> bool:
    return isinstance(thing, ModuleType) and (getattr(thing, "__file__", None) or PACKAGE).startswith(_LIBRARIES)


class _Link(NamedTuple):
    values: tuple[Any, ...]
    binding: Binding | None = None  # None if the link cannot change
    name: str | None = None  # of an attribute
    matters: bool = True  # even if it leads to no tensor


def _watched(look_up: Callable[..., tuple[Any, ...]], *place: Any, name: str | None = None) -> _Link:
    binding = Binding.of(look_up, *place)
    return _Link(tuple(value for value in binding.held if value is not ABSENT), binding, name)


class Surroundings:
    """What a function can reach, as it is just before the function is traced."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._names = set(_CALLED_IMPLICITLY)
        self._home: Any = None  # the globals of the jitted function, which is the user's wherever it is installed
        self._links: dict[int, list[_Link]] = {}
        self._things: list[Any] = []

        # Named links come first, and the others only if the budget allows. A function met late may name attributes of
        # an object met early, hence the rounds.
        self._named = {id(root): root for root in roots}
        pending = list(self._named.values())
        while pending and len(self._things) < _MOST_OBJECTS:
            self._visit(pending)
            links = (link for key in self._named for link in self._links.get(key, ()) if self._is_named(link))
            pending = [value for link in links for value in link.values if id(value) not in self._named]
            self._named.update((id(value), value) for value in pending)
        for thing in self._things:  # grows on the way
            self._visit(value for link in self._links[id(thing)] for value in link.values)

    @property
    def recognisable(self) -> frozenset[int]:
        """The ids of the tensors that the function could tell from others, as in `state[p]` or `state[id(p)]`."""
        things = self._named.values()
        return frozenset(id(x) if isinstance(x, Cell) else x for x in things if isinstance(x, Cell) or type(x) is int)

    def bindings(self, captured: Iterable[Any]) -> list[Binding]:
        holders = defaultdict(list)
        for key, links in self._links.items():
            for value in (value for link in links for value in link.values):
                holders[id(value)].append(key)
        leading = list(map(id, captured))
        leads = set(leading)
        for key in leading:  # grows on the way
            leading += (fresh := set(holders[key]) - leads)
            leads |= fresh
        return [
            link.binding
            for key, links in self._links.items()
            for link in links
            if link.binding
            and (
                (key in self._named and link.matters and self._is_named(link))
                or not leads.isdisjoint(map(id, link.values))
            )
        ]

    def _is_named(self, link: _Link) -> bool:
        return link.name is None or link.name in self._names

    def _visit(self, things: Iterable[Any]) -> None:
        for thing in things:
            is_opaque = thing is None or isinstance(thing, (*DATA, Cell, np.ndarray)) or _is_library(thing)
            if not is_opaque and id(thing) not in self._links and len(self._things) < _MOST_OBJECTS:
                self._things.append(thing)
                self._links[id(thing)] = list(self._links_of(thing))

    def _links_of(self, thing: Any) -> Iterator[_Link]:
        if isinstance(thing, FunctionType):
            yield from self._named_by(thing)
        elif isinstance(thing, MethodType):
            yield _Link((thing.__func__, thing.__self__))
        elif isinstance(thing, functools.partial):
            yield _Link((thing.func, *thing.args, *thing.keywords.values()))
        elif isinstance(thing, property):
            yield _Link((thing.fget,))
        elif isinstance(thing, staticmethod | classmethod):
            yield _Link((thing.__func__,))
        elif isinstance(thing, LoggedDict):
            yield _Link(tuple(dict.values(thing)))
        elif type(thing).__module__.startswith(__package__ or ""):  # another jitted function
            yield _Link((getattr(thing, "__wrapped__", None),))
        else:
            if isinstance(thing, tuple | frozenset) and len(thing) < _MOST_OBJECTS:
                yield _Link(tuple(thing))
            elif isinstance(thing, _CONTAINERS) and len(thing) < _MOST_OBJECTS:
                # A list of numbers is data, such as a log, and is frozen like an array's contents.
                values = thing.values() if isinstance(thing, dict) else thing
                yield _watched(_items, thing)._replace(matters=not (thing and all(isinstance(x, DATA) for x in values)))
            yield from self._attributes(thing)

    def _named_by(self, function: FunctionType) -> Iterator[_Link]:
        file = function.__code__.co_filename
        if self._home is None and not file.startswith(PACKAGE):
            self._home = function.__globals__
        if file.startswith(_LIBRARIES) and function.__globals__ is not self._home:
            yield _Link((getattr(function, "__wrapped__", None),))
            return
        read, names = _names(function.__code__)
        if id(function) in self._named:
            self._names |= names
        yield from (_watched(entry, function.__globals__.get, name) for name in read & function.__globals__.keys())
        yield from (_watched(_filled, getattr, cell, "cell_contents") for cell in function.__closure__ or ())
        yield _Link((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))

    @staticmethod
    def _attributes(thing: Any) -> Iterator[_Link]:
        """Its own and its classes'. One that only the class has is also watched for on the instance."""
        is_class = isinstance(thing, type)
        own = next(iter(() if is_class else _filled(object.__getattribute__, thing, "__dict__")), None)
        names = set(own or ())
        for kind in (thing if is_class else type(thing)).__mro__:
            for name, value in vars(kind).items() if kind.__module__ not in ("builtins", "collections") else ():
                if isinstance(value, MemberDescriptorType) and not is_class:
                    yield _watched(_filled, value.__get__, thing, name=name)
                elif not name.startswith("__") or name in _CALLED_IMPLICITLY:
                    yield _watched(entry, _namespace_getter(kind), name, name=name)
                    names.add(name)
        if isinstance(thing, LoggedAttributes):  # the trace itself watches those that the function reads
            yield _Link(tuple(vars(thing).values()))
        elif own is not None:
            yield from (_watched(entry, own.get, name, name=name) for name in names)
