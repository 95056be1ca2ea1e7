"""Finds the guards that a trace needs on the rest of Python's state, so that a change in it is noticed.

Starting from the function, this follows globals, closure variables, attributes, the items of containers, and the
functions among those. Each such link gets a guard if the code names it, if the trace was seen to read it, or if it
leads to a tensor that the trace captured. The attributes of modules and optimisers are logged by the trace itself, so
here they only lead on to other things.
"""

import contextlib
import functools
import importlib.util
import itertools
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _tree
from .._tracing import Tensor
from .._tracing.origins import PACKAGE
from .attribute_reads import Reads, logging_reads, own_getattribute
from .bytecode import names_in
from .guards import ABSENT, DATA, Guard, contents, entry
from .logged import LoggedAttributes, LoggedDict
from .packages import CONTAINERS, INSTALLED, file_of, has_no_settings, is_logged, may_hold_settings, package
from .side_effects import is_plain_tensor

Outcome = TypeVar("Outcome")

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
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_READS_EVERYTHING = {"__dict__", "__reduce_ex__", "__getstate__"}
_MOST_FOREIGN = 200  # objects that are followed inside other packages, the nearest first
_MOST_UNNAMED = 20_000  # objects that are searched for captured tensors, beyond those that the code names
_MOST_SETTINGS = 64  # a container with more numbers or strings than this is data


def _items(container: Any) -> tuple[Any, ...]:
    return tuple(itertools.chain(container, container.values()) if isinstance(container, dict) else container)


def _is_bulk_data(thing: Any) -> bool:
    """Such as a vocabulary: large, and with nothing but numbers, strings and arrays in it at any depth."""
    pending, seen = [thing], set()
    while pending and len(thing) > _MOST_SETTINGS:
        item = pending.pop()
        if isinstance(item, (*CONTAINERS, tuple, frozenset)):
            pending += () if id(item) in seen else _items(item)
            seen.add(id(item))
        elif item is not None and not isinstance(item, (*DATA, np.ndarray)):
            return False
    return not pending


def _filled(read: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """A slot, which may be empty."""
    try:
        return (read(*arguments),)
    except AttributeError:
        return ()


@functools.lru_cache(maxsize=1024)
def _namespace_getter(kind: type) -> Callable[..., Any]:
    """One for each class, so that what its instances share is checked once."""
    return vars(kind).get


class _Link(NamedTuple):
    values: tuple[Any, ...]
    guard: Guard | None = None  # None if the link cannot change
    name: str | None = None  # of an attribute
    matters: bool = True  # even if it leads to no tensor
    is_inherited: bool = False  # from the class
    is_entry: bool = False


def _watched(look_up: Callable[..., tuple[Any, ...]], *where: Any, name: str | None = None) -> _Link:
    guard = Guard.of(look_up, *where)
    return _Link(tuple(value for value in guard.held if value is not ABSENT), guard, name)


class _Members:
    """What a class and its bases give to each instance."""

    __slots__ = ("kind", "links", "names", "slots")

    def __init__(self, kind: type, is_for_itself: bool) -> None:
        self.kind, self.links, self.names, self.slots = kind, list[_Link](), set[str](), list[tuple[str, Any]]()
        for base in kind.__mro__:
            for name, value in list(vars(base).items()) if base.__module__ not in ("builtins", "collections") else ():
                is_operator = isinstance(value, FunctionType) and not has_no_settings(value.__code__.co_filename)
                is_ordinary = not name.startswith("__") or name in _CALLED_IMPLICITLY
                if isinstance(value, MemberDescriptorType) and not is_for_itself:
                    self.slots.append((name, value))
                elif name == "__getattribute__":
                    self.links.append(_Link((own_getattribute(base),)))
                elif is_ordinary or is_operator:
                    self.links.append(
                        _watched(entry, _namespace_getter(base), name, name=name)._replace(is_inherited=True)
                    )
                    self.names.update([name] * is_ordinary)


class GuardFinder:
    """What a function can reach, as it is just before the function is traced."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._attribute_names, self._method_names = _CALLED_IMPLICITLY | _READ_IMPLICITLY, set[str]()
        # Modules, classes and namespaces cannot log their reads. For those, any name that may be read has to count.
        self._possible_names, self._strings, self._is_reflective = set[str](), set[str](), False
        self._reads: Reads = defaultdict(set)
        self._is_logged = functools.cache(is_logged)
        self._home: str | None = None  # the jitted function's package, which is the user's wherever it is installed
        self._foreign: set[int] = set()  # what was reached through another package's functions and modules
        self._imports: set[str] = set()
        self._links: dict[int, list[_Link]] = {}
        self._members: dict[tuple[int, bool, bool], _Members] = {}
        self._things: list[Any] = []
        self._named: dict[int, Any] = {}
        self._roots = list(roots)
        self._follow(self._roots)

    def observing(self, trace: Callable[[], Outcome]) -> Outcome:
        """`trace()`, with a note of the attributes that it reads."""
        return logging_reads(set(filter(self._is_logged, map(type, self._things))), self._reads, trace)

    def _may_be_settings(self, thing: Any) -> bool:
        """Of what a module holds. The trace follows the rest by itself, but these must be known before it begins."""
        return not isinstance(thing, Tensor | LoggedDict | list | tuple)

    def _follow(self, roots: Iterable[Any]) -> None:
        """Follows every named link, and then others as far as the budget allows."""
        self._name_all(list(roots))
        while reached := [x for key in self._named for x in self._reached_from(key)]:
            self._name_all(reached)  # a function met late may name attributes of an object met early
        for thing in self._things:  # grows on the way
            links = () if id(thing) in self._foreign or self._is_installed(thing) else self._links[id(thing)]
            for value in (x for link in links for x in link.values if not link.is_entry or self._may_be_settings(x)):
                if len(self._things) >= len(self._named) + _MOST_UNNAMED:
                    return
                if not self._is_installed(value):
                    self._visit(value)
                elif type(value) is FunctionType:
                    self._visit(getattr(value, "__wrapped__", None))

    def _name_all(self, pending: list[Any]) -> None:
        """Breadth first."""
        while pending:
            fresh = {id(thing): thing for thing in pending if id(thing) not in self._named}
            for key, thing in fresh.items():
                self._named[key] = thing
                self._visit(thing)
                self._learn_names(thing)
            pending = [module for module in map(sys.modules.get, self._imports) if id(module) not in self._named]
            pending += (x for key in fresh for x in self._reached_from(key))

    def _reached_from(self, key: int) -> list[Any]:
        """What is not named yet, and is one named link away."""
        reached = [x for link in self._named_links(key) for x in link.values if id(x) not in self._named]
        if reached and (key in self._foreign or self._is_installed(self._named[key])):
            reached = [x for x in reached if may_hold_settings(type(x))]
            reached = reached[: max(0, _MOST_FOREIGN - len(self._foreign))]
            self._foreign.update(map(id, reached))
        return reached

    def _learn_names(self, thing: Any) -> None:
        self._is_reflective |= isinstance(thing, operator.attrgetter | operator.methodcaller)
        if not isinstance(thing, FunctionType) or has_no_settings(thing.__code__.co_filename):
            return
        names, name = names_in(thing.__code__), thing.__code__.co_name
        self._possible_names |= names.attributes | names.methods | names.strings
        if self._is_installed(thing):
            return
        self._is_reflective |= names.is_reflective
        self._strings |= names.strings
        if not name.startswith("__") or name in _CALLED_IMPLICITLY:  # the others may well never run
            self._attribute_names |= names.attributes
            self._method_names |= names.methods
        for module, dots in names.imports:
            with contextlib.suppress(ImportError):
                whole = importlib.util.resolve_name("." * dots + module, thing.__globals__.get("__package__"))
                self._imports |= {whole, whole.partition(".")[0]}

    @property
    def recognisable(self) -> frozenset[int]:
        """The ids of the tensors that the function could tell from others, as in `state[p]` or `state[id(p)]`.

        A plain tensor in an entry is not among them for that alone, since the function gets a tracer there.
        """
        found, seen = set(), set()
        pending = [(root, False) for root in self._roots]
        for thing, is_in_entry in pending:  # grows on the way
            if type(thing) is int:
                found.add(thing)
            elif isinstance(thing, Tensor) and not (is_in_entry and is_plain_tensor(thing)):
                found.add(id(thing))
            elif id(thing) in self._links and (id(thing), is_in_entry) not in seen:
                seen.add((id(thing), is_in_entry))
                is_in_entry = is_in_entry and _tree.is_pytree(thing)
                for link in self._named_links(id(thing)):
                    pending += ((value, is_in_entry or link.is_entry) for value in link.values)
                pending += ((key, False) for key in (dict.keys(thing) if isinstance(thing, dict) else ()))
        return frozenset(found)

    def guards(self, captured: Iterable[Any], found_in_entries: list[Any]) -> list[Guard]:
        """Given the tensors that the trace captured, and the values that it read from entries."""
        self._follow([*found_in_entries, *(thing for thing in self._things if id(thing) in self._reads)])
        settings = self._small_containers(found_in_entries)
        holders = defaultdict(list)
        for key, links in self._links.items():
            for value in (value for link in links for value in link.values):
                holders[id(value)].append(key)
        leading = list(map(id, captured))
        leads = set(leading)
        for key in leading:  # grows on the way
            leading += (fresh := set(holders[key]) - leads)
            leads |= fresh
        watched = [
            link.guard
            for key, links in self._links.items()
            for link in links
            if link.guard
            and (
                (key in self._named and (link.matters or key in settings) and self._is_named(key, link))
                or not leads.isdisjoint(map(id, link.values))
            )
        ]
        return [*watched, *(guard for thing in self._named.values() for guard in self._absences(thing))]

    @staticmethod
    def _small_containers(things: list[Any]) -> set[int]:
        """The ids of those among `things`, or nested in them."""
        found, pending = set(), list(things)
        for thing in pending:  # grows on the way
            is_container = isinstance(thing, (*CONTAINERS, tuple)) and not isinstance(thing, LoggedDict)
            if is_container and len(thing) <= _MOST_SETTINGS and id(thing) not in found:
                found.add(id(thing))
                pending += _items(thing)
        return found

    def _absences(self, thing: Any) -> Iterator[Guard]:
        """What was looked for and not found, as by `getattr(config, "name", default)`, must stay away."""
        if id(thing) not in self._links or isinstance(thing, LoggedAttributes) or self._is_installed(thing):
            return
        own = vars(thing) if isinstance(thing, type) else _own_attributes(thing)
        if own is None or isinstance(thing, FunctionType):
            return
        reads = self._reads.get(id(thing), set())
        if reads & _READS_EVERYTHING or (self._is_reflective and self._cannot_log(thing)):
            yield Guard.of(tuple, own)
        looked_for = self._strings if self._cannot_log(thing) else reads
        missing = (name for name in looked_for if name not in own and not name.startswith("__"))
        yield from (Guard.of(entry, own.get, name) for name in missing)

    def _cannot_log(self, thing: Any) -> bool:
        """Of the things that hold users' settings. The attributes of other built-in objects are their own affair."""
        kind = type(thing)
        return issubclass(kind, ModuleType | SimpleNamespace | FunctionType) or (
            issubclass(kind, type) and self._is_logged(thing)
        )

    def _is_named(self, key: int, link: _Link) -> bool:
        if link.name is None or link.name in self._attribute_names:
            return True
        # `optimizer.step()` does not name the `step` that counts in some other object.
        if link.name in self._method_names and all(callable(x) or hasattr(type(x), "__get__") for x in link.values):
            return True
        thing, reads = self._named[key], self._reads.get(key, ())
        if link.name.startswith("__") and any(isinstance(x, FunctionType | staticmethod) for x in link.values):
            return link.name not in _CONSTRUCTORS or isinstance(thing, type)  # an operator, which needs no name
        if self._cannot_log(thing):
            is_any = self._is_reflective and not link.name.startswith("__") and not self._is_installed(thing)
            return is_any or link.name in self._possible_names
        return link.name in reads or (not _READS_EVERYTHING.isdisjoint(reads) and not link.is_inherited)

    def _named_links(self, key: int) -> Iterator[_Link]:
        return (link for link in self._links.get(key, ()) if key in self._named and self._is_named(key, link))

    def _visit(self, thing: Any) -> None:
        is_opaque = thing is None or isinstance(thing, (*DATA, Tensor, np.ndarray))
        is_opaque = is_opaque or (isinstance(thing, ModuleType) and has_no_settings(file_of(thing)))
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
        elif isinstance(thing, property | functools.cached_property):
            yield _Link((thing.fget if isinstance(thing, property) else thing.func,))
        elif isinstance(thing, staticmethod | classmethod):
            yield _Link((thing.__func__,))
        elif isinstance(thing, _Members):
            yield from thing.links
        elif isinstance(thing, LoggedDict):
            yield _Link(tuple(dict.values(thing)), is_entry=True)
        elif type(thing).__module__.startswith(("nabla_lite._jit", "nabla_lite._guards")):  # another jitted function
            yield _Link((getattr(thing, "__wrapped__", None),))
        else:
            if isinstance(thing, (*CONTAINERS, tuple, frozenset)):
                yield self._contents(thing)
            yield from self._attributes(thing)

    @staticmethod
    def _contents(container: Any) -> _Link:
        if _is_bulk_data(container):
            return _Link(tuple(item for item in _items(container) if type(item) is int))  # these may be tensors' ids
        if not isinstance(container, CONTAINERS):
            return _Link(tuple(container))
        # A dict holds settings. A list of numbers is data, such as a log, and is frozen like an array's contents.
        link = _watched(_items, container)
        is_data = not isinstance(container, dict) and link.values and all(isinstance(x, DATA) for x in link.values)
        return link._replace(matters=not is_data)

    def _is_installed(self, thing: Any) -> bool:
        """Whether it is a function or a module of an installed package, other than the jitted function's own."""
        if isinstance(thing, FunctionType):
            file, namespace = thing.__code__.co_filename, thing.__globals__
            if self._home is None and not file.startswith(PACKAGE):
                self._home = package(namespace)
        elif isinstance(thing, ModuleType):
            file, namespace = file_of(thing), vars(thing)
        else:
            return False
        return file.startswith(INSTALLED) and package(namespace) != self._home

    def _named_by(self, function: FunctionType) -> Iterator[_Link]:
        is_installed = self._is_installed(function)
        if has_no_settings(function.__code__.co_filename):
            yield _Link((getattr(function, "__wrapped__", None),))
            return
        names, namespace = names_in(function.__code__), function.__globals__
        read = names.globals & namespace.keys()
        if "globals" in names.globals or "eval" in names.globals:
            read |= {name for name in namespace if not name.startswith("__") and not is_installed}
        yield from [
            *(_watched(entry, namespace.get, name) for name in read),
            *(_watched(contents, cell) for cell in function.__closure__ or ()),
            *(_watched(entry, vars(function).get, name, name=name) for name in vars(function)),
            _Link((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())),
        ]

    def _attributes(self, thing: Any) -> Iterator[_Link]:
        """Its own and its classes'. One that only the class has is also watched for on the instance."""
        is_class = isinstance(thing, type)
        own, kind = (None, thing) if is_class else (_own_attributes(thing), type(thing))
        if (key := (id(kind), is_class, id(thing) in self._foreign)) not in self._members:
            self._members[key] = _Members(kind, is_class)
        members = self._members[key]
        # No read of a module is logged here, so the same links of its class are named for every instance.
        yield from [_Link((members,))] if isinstance(thing, LoggedAttributes) else members.links
        yield from (_watched(_filled, slot.__get__, thing, name=name) for name, slot in members.slots)
        if isinstance(thing, LoggedAttributes):
            for name, value in vars(thing).items():
                is_member = isinstance(value, LoggedAttributes | Tensor)  # which library code reaches without a name
                yield _Link((value,), name=None if is_member else name, is_entry=True)
        elif own is not None:
            yield from (
                _watched(entry, own.get, name, name=name) for name in members.names | own.keys() if type(name) is str
            )


def _own_attributes(thing: Any) -> Any:
    return next(iter(_filled(object.__getattribute__, thing, "__dict__")), None)
