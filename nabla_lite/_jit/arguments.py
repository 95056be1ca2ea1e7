"""Sorts the arguments of a jitted call into run-time inputs, and a key for all else that a trace can learn of them."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _tree
from .._array.creation import borrowed
from .._guards.guards import exactly
from .._guards.logged import LoggedAttributes
from .._tracing import Tensor, Trace, here, new_tensor
from .._tracing.floats import FloatLog
from .call import settings, signature, without_sizes


def static_key(value: Any) -> Hashable:
    if isinstance(value, LoggedAttributes):  # its traces do not keep it alive, and go when it does
        return LoggedAttributes, id(value)
    if isinstance(value, Tensor | np.ndarray) or not isinstance(value, Hashable):
        raise TypeError(
            f"jit: cannot tell when a static argument of type {type(value).__name__} changes. Static arguments must be "
            "hashable values; tensors and arrays may be passed as they are, or in tuples, lists, dicts and dataclasses."
        )
    return exactly(value)


def as_tensor(array: Any) -> Tensor:
    return new_tensor(borrowed(np.asarray(array)))


def fixed_key(fixed: dict[Any, Any]) -> tuple[Hashable, ...]:
    values, structure = _tree.flatten(fixed)
    return structure, *map(static_key, values)


def set_aside(
    args: Sequence[Any], kwargs: dict[str, Any], static: frozenset[int | str]
) -> tuple[tuple[Any, ...], dict[str, Any], dict[Any, Any]]:
    """The arguments with None for those that are listed as static, and then those, by position or name."""
    named: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    return (
        tuple([None if position in static else arg for position, arg in enumerate(args)]),
        {name: None if name in static else value for name, value in kwargs.items()},
        {name: value for name, value in named.items() if name in static},
    )


class Arguments:
    """The arguments of one call, sorted into tensors, floats and the rest."""

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], fixed: dict[Any, Any]) -> None:
        self.fixed = fixed
        self.leaves, self.structure = _tree.flatten((args, kwargs))
        self.cells: list[Tensor] = []
        self.floats: list[float] = []
        key: list[Hashable] = [self.structure, settings()]
        for leaf in self.leaves:
            if isinstance(leaf, Tensor):
                self.cells.append(here(leaf))
                key.append(signature(leaf))
            elif isinstance(leaf, np.ndarray | np.generic):
                self.cells.append(as_tensor(leaf))
                key.append((np.ndarray, signature(self.cells[-1])))
            elif type(leaf) is float:
                self.floats.append(leaf)
                key.append(float)
            else:
                key.append(static_key(leaf))
        self.key = (*key, *fixed_key(fixed))

    @property
    def integers(self) -> tuple[int, ...]:
        return tuple([leaf for leaf in self.leaves if type(leaf) is int])

    @property
    def key_without_sizes(self) -> Hashable:
        def general(leaf: Any, own: Any) -> Any:
            if is_data(leaf):
                return without_sizes(own) if isinstance(leaf, Tensor) else (np.ndarray, without_sizes(own[1]))
            return int if type(leaf) is int else own

        return "any sizes", *self.key[:2], *map(general, self.leaves, self.key[2:]), *self.key[2 + len(self.leaves) :]

    def traced(
        self, trace: Trace, floats: FloatLog, integers: Sequence[int], recognisable: frozenset[int]
    ) -> list[Any]:
        """The leaves, with tracers for floats and tensors. A tensor that the function may know keeps its identity.

        An array becomes a tensor of the function's own, so that returning or storing it makes a copy.
        """
        tracers = [trace.tracer_for(cell) for cell in self.cells]
        given = zip(tracers, filter(is_data, self.leaves), strict=True)
        tracers = [x if isinstance(leaf, Tensor) else new_tensor(x._node) for x, leaf in given]
        tensors = (cell if id(cell) in recognisable else other for cell, other in zip(self.cells, tracers, strict=True))
        numbers: dict[type, Iterator[Any]] = {float: iter(floats.arguments), int: iter(integers)}
        return [
            next(tensors) if is_data(x) else next(numbers[type(x)]) if type(x) in numbers else x for x in self.leaves
        ]

    def named(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Each argument by the name of its parameter, with tensors in place of arrays."""
        cells = iter(self.cells)
        args, kwargs = _tree.unflatten(self.structure, [next(cells) if is_data(x) else x for x in self.leaves])
        try:
            parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
        except (ValueError, TypeError):  # a built-in
            parameters = []
        names = {n: x.name for n, x in enumerate(parameters) if x.kind <= x.POSITIONAL_OR_KEYWORD}
        given = {**dict(enumerate(args)), **kwargs, **self.fixed}
        return {names.get(key, f"args[{key}]") if isinstance(key, int) else key: x for key, x in given.items()}

    def identities(self, recognisable: frozenset[int]) -> list[int]:
        return [id(cell) if id(cell) in recognisable else 0 for cell in self.cells]


def is_data(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | np.ndarray | np.generic)
