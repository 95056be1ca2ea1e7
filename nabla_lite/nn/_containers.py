"""Modules that hold other modules, or parameters, as a list or a dict does. Each item is an ordinary attribute."""

import itertools
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from .._tracing import Tensor
from ._module import Module
from ._parameter import Parameter


class _Container(Module):
    def _entries(self) -> dict[str, Any]:
        return dict(self._child_items())

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._entries())


class _OfParameters(_Container):
    """A plain tensor that is put in becomes a `Parameter`."""

    def _entries(self) -> dict[str, Any]:
        return dict(self.named_parameters(recurse=False, remove_duplicate=False))

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, item if isinstance(item, Parameter) else Parameter(item))

    def _child_lines(self) -> list[str]:
        entries: dict[str, Tensor] = self._entries()
        return [f"({name}): Parameter containing: [{x.dtype} of shape {x.shape}]" for name, x in entries.items()]


class _List(_Container):
    def _name_at(self, index: int) -> str:
        names = list(self._entries())
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"{type(self).__name__}: index {index} is out of range for {len(names)} items")
        return names[index]

    def _renumber(self, items: list[Any]) -> None:
        for name in self._entries():
            delattr(self, name)
        self.extend(items)

    def _part(self, entries: list[tuple[str, Any]]) -> Any:
        """What a slice gives."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(list(self._entries().items())[index])
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def append(self, item: Any) -> Self:
        """Add `item` at the end."""
        taken = self._entries()
        self._put(next(str(n) for n in itertools.count(len(taken)) if str(n) not in taken), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Add each of `items` at the end."""
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend

    def insert(self, index: int, item: Any) -> Self:
        """Add `item` before position `index`."""
        *items, added = self.append(item)  # appending first refuses a bad item before anything has moved
        self._renumber([*items[:index], added, *items[index:]])
        return self

    def pop(self, index: int | slice = -1) -> Any:
        """Remove the item at `index`, and return it."""
        item = self[index]
        del self[index]
        return item

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._part([]).extend([*self, *other])


class Sequential(_List):
    """Calls its modules in order. They are given one by one, or as one dict that names them.

    >>> model = nb.nn.Sequential(nb.nn.Linear(4, 8), nb.nn.ReLU(), nb.nn.Linear(8, 2))
    >>> model(nb.ones(5, 4)).shape
    (5, 2)
    """

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if is_named else enumerate(modules):
            self._put(str(name), module)

    def _part(self, entries: list[tuple[str, Any]]) -> Any:
        return Sequential(dict(entries))

    def forward(self, input: Any) -> Any:
        """Give `input` to the first module, and each result to the next."""
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list of modules, whose parameters count as those of the module that holds it."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _part(self, entries: list[tuple[str, Any]]) -> Any:
        return ModuleList(module for _, module in entries)

    def _child_lines(self) -> list[str]:
        """A run of modules that print alike takes one line."""
        lines = []
        for text, run in itertools.groupby(self._child_items(), key=lambda entry: repr(entry[1])):
            first, *rest = (name for name, _ in run)
            lines.append(f"({first}-{rest[-1]}): {len(rest) + 1} x {text}" if rest else f"({first}): {text}")
        return lines


class ParameterList(_OfParameters, _List):
    """A list of parameters, which count as those of the module that holds it."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _part(self, entries: list[tuple[str, Any]]) -> Any:
        return ParameterList(parameter for _, parameter in entries)


Pairs = Mapping[str, Any] | Iterable[tuple[str, Any]]


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __contains__(self, key: str) -> bool:
        return key in self._entries()

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        """The names, in order."""
        return self._entries().keys()

    def values(self) -> ValuesView[Any]:
        """The items, in order."""
        return self._entries().values()

    def items(self) -> ItemsView[str, Any]:
        """The pairs of a name and an item, in order."""
        return self._entries().items()

    def pop(self, key: str) -> Any:
        """Remove the item at `key`, and return it."""
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Remove every item."""
        for key in self:
            delattr(self, key)

    def update(self, pairs: Pairs) -> None:
        """Add or replace the items of a mapping, or of a sequence of pairs."""
        for key, item in dict(pairs).items():
            self._put(key, item)


class ModuleDict(_Dict):
    """A dict of modules, whose parameters count as those of the module that holds it."""

    def __init__(self, modules: Pairs | None = None) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterDict(_OfParameters, _Dict):
    """A dict of parameters, which count as those of the module that holds it."""

    def __init__(self, parameters: Pairs | None = None) -> None:
        super().__init__()
        self.update(parameters or ())

    def update(self, pairs: Pairs) -> None:
        """Add or replace parameters.

        A plain dict goes in sorted by key, as in PyTorch, so that an optimiser's state lines up with that one's.
        """
        super().update(sorted(pairs.items()) if type(pairs) is dict else pairs)
