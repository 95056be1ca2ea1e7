"""Finds the Python state that a trace relies on, so that a change in it is noticed.

Starting from the function, this follows globals, closure variables, attributes, the items of containers, and the user's
functions among those. It watches a place if the code names it, or if it leads to a tensor that the trace captured.
The attributes of modules and optimisers are watched by the trace itself, so here they only lead on to other things.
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

from .. import _tree
from .._recording.cell import Cell
from .._recording.origins import PACKAGE
from .._spellings.hints import is_method_call
from .bindings import ABSENT, DATA, Binding, entry
from .logged import LoggedAttributes, LoggedDict
from .places import is_plain_tensor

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
_READ_IMPLICITLY = {"_hooks_before", "_hooks_after", "param_groups"}
LIBRARIES = (PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_MOST_UNNAMED = 20_000  # objects that are searched for captured tensors, beyond those that the code names
_MOST_SETTINGS = 64  # a container with more numbers or strings than this is data


def _items(container: Any) -> tuple[Any, ...]:
    return tuple(itertools.chain(container, container.values()) if isinstance(container, dict) else container)


def _is_bulk_data(thing: Any) -> bool:
    """Such as a vocabulary: large, and with nothing but numbers, strings and arrays in it at any depth."""
    pending, seen = [thing], set()
    while pending and len(thing) > _MOST_SETTINGS:
        item = pending.pop()
        if isinstance(item, (*_CONTAINERS, tuple, frozenset)):
            pending += () if id(item) in seen else _items(item)
            seen.add(id(item))
        elif item is not None and not isinstance(item, (*DATA, np.ndarray)):
            return False
    return not pending


def _filled(read: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """A slot or a closure's cell, which may be empty."""
    try:
        return (read(*arguments),)
    except (AttributeError, ValueError):
        return ()


class _Names(NamedTuple):
    globals: set[str]
    attributes: set[str]
    methods: set[str]  # attributes that are fetched only to be called


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> _Names:
    codes = [code]
    for current in codes:
        codes += [constant for constant in current.co_consts if isinstance(constant, CodeType)]
    names = _Names(set(), set(), set())
    for instruction in (instruction for current in codes for instruction in dis.get_instructions(current)):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.globals.add(instruction.argval)
        elif instruction.opcode in dis.hasname:
            is_call = is_method_call(instruction.opname, instruction.arg or 0)
            (names.methods if is_call else names.attributes).add(instruction.argval)
    return names


@functools.lru_cache(maxsize=1024)
def _namespace_getter(kind: type) -> Callable[..., Any]:
    """One for each class, so that what its instances share is checked once."""
    return vars(kind).get


def _is_library(thing: Any) -> bool:
    return isinstance(thing, ModuleType) and (getattr(thing, "__file__", None) or PACKAGE).startswith(LIBRARIES)


class _Link(NamedTuple):
    values: tuple[Any, ...]
    binding: Binding | None = None  # None if the link cannot change
    name: str | None = None  # of an attribute
    matters: bool = True  # even if it leads to no tensor
    is_place: bool = False


def _watched(look_up: Callable[..., tuple[Any, ...]], *place: Any, name: str | None = None) -> _Link:
    binding = Binding.of(look_up, *place)
    return _Link(tuple(value for value in binding.held if value is not ABSENT), binding, name)


class Surroundings:
    """What a function can reach, as it is just before the function is traced."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._attribute_names, self._method_names = _CALLED_IMPLICITLY | _READ_IMPLICITLY, set[str]()
        self._home: Any = None  # the globals of the jitted function, which is the user's wherever it is installed
        self._links: dict[int, list[_Link]] = {}
        self._things: list[Any] = []
        self._named: dict[int, Any] = {}
        self._roots = list(roots)
        self._follow(self._roots)

    def _follow(self, roots: Iterable[Any]) -> None:
        """Follows every named link, and then others as far as the budget allows."""
        # A function met late may name attributes of an object met early, hence the rounds.
        pending = list(roots)
        while pending:
            self._named.update((id(thing), thing) for thing in pending)
            for thing in pending:
                self._visit(thing)
                if isinstance(thing, FunctionType) and self._is_users(thing):
                    self._attribute_names |= _names(thing.__code__).attributes
                    self._method_names |= _names(thing.__code__).methods
            links = (link for key in self._named for link in self._named_links(key))
            pending = [value for link in links for value in link.values if id(value) not in self._named]
        for thing in self._things:  # grows on the way
            for value in (value for link in self._links[id(thing)] if not link.is_place for value in link.values):
                if len(self._things) >= len(self._named) + _MOST_UNNAMED:
                    return
                self._visit(value)

    @property
    def recognisable(self) -> frozenset[int]:
        """The ids of the tensors that the function could tell from others, as in `state[p]` or `state[id(p)]`.

        A plain tensor in a place is not among them for that alone, since the function gets a stand-in there.
        """
        found, seen = set(), set()
        pending = [(root, False) for root in self._roots]
        for thing, is_placed in pending:  # grows on the way
            if type(thing) is int:
                found.add(thing)
            elif isinstance(thing, Cell) and not (is_placed and is_plain_tensor(thing)):
                found.add(id(thing))
            elif id(thing) in self._links and (id(thing), is_placed) not in seen:
                seen.add((id(thing), is_placed))
                is_placed = is_placed and _tree.is_nest(thing)
                for link in self._named_links(id(thing)):
                    pending += ((value, is_placed or link.is_place) for value in link.values)
                pending += ((key, False) for key in (dict.keys(thing) if isinstance(thing, dict) else ()))
        return frozenset(found)

    def bindings(self, captured: Iterable[Any], found_in_places: list[Any]) -> list[Binding]:
        """Given the tensors that the trace captured, and the values that it read from places."""
        self._follow(found_in_places)
        settings = self._small_containers(found_in_places)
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
                (key in self._named and (link.matters or key in settings) and self._is_named(link))
                or not leads.isdisjoint(map(id, link.values))
            )
        ]

    @staticmethod
    def _small_containers(things: list[Any]) -> set[int]:
        """The ids of those among `things`, or nested in them."""
        found, pending = set(), list(things)
        for thing in pending:  # grows on the way
            is_container = isinstance(thing, (*_CONTAINERS, tuple)) and not isinstance(thing, LoggedDict)
            if is_container and len(thing) <= _MOST_SETTINGS and id(thing) not in found:
                found.add(id(thing))
                pending += _items(thing)
        return found

    def _is_named(self, link: _Link) -> bool:
        """`optimizer.step()` does not name the `step` that counts in some other object."""
        if link.name is None or link.name in self._attribute_names:
            return True
        return link.name in self._method_names and all(callable(x) or hasattr(type(x), "__get__") for x in link.values)

    def _named_links(self, key: int) -> Iterator[_Link]:
        return filter(self._is_named, self._links.get(key, ()))

    def _visit(self, thing: Any) -> None:
        is_opaque = thing is None or isinstance(thing, (*DATA, Cell, np.ndarray)) or _is_library(thing)
        if not is_opaque and id(thing) not in self._links:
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
            yield _Link(tuple(dict.values(thing)), is_place=True)
        elif type(thing).__module__.startswith(__package__ or ""):  # another jitted function
            yield _Link((getattr(thing, "__wrapped__", None),))
        else:
            if isinstance(thing, (*_CONTAINERS, tuple, frozenset)):
                yield self._contents(thing)
            yield from self._attributes(thing)

    @staticmethod
    def _contents(container: Any) -> _Link:
        if _is_bulk_data(container):
            return _Link(tuple(item for item in _items(container) if type(item) is int))  # these may be tensors' ids
        if not isinstance(container, _CONTAINERS):
            return _Link(tuple(container))
        # A list of numbers is data, such as a log, and is frozen like an array's contents.
        link = _watched(_items, container)
        return link._replace(matters=not (link.values and all(isinstance(item, DATA) for item in link.values)))

    def _is_users(self, function: FunctionType) -> bool:
        file = function.__code__.co_filename
        if self._home is None and not file.startswith(PACKAGE):
            self._home = function.__globals__
        return not file.startswith(LIBRARIES) or function.__globals__ is self._home

    def _named_by(self, function: FunctionType) -> Iterator[_Link]:
        if not self._is_users(function):
            yield _Link((getattr(function, "__wrapped__", None),))
            return
        read = _names(function.__code__).globals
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
        if isinstance(thing, LoggedAttributes):
            for name, value in vars(thing).items():
                is_member = isinstance(value, LoggedAttributes | Cell)  # which library code reaches without a name
                yield _Link((value,), name=None if is_member else name, is_place=True)
        elif own is not None:
            yield from (_watched(entry, own.get, name, name=name) for name in names)
