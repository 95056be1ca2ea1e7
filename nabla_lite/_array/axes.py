"""Checks on the shapes and axes that users give."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._tracing.recording import MOST_AXES
from ..compiler.ir import Lengths

Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = int | Sequence[int]

MOST_ELEMENTS = 2**56


def integers(name: str, what: str, given: Any) -> tuple[int, ...]:
    """An integer, a sequence of them, or a sequence of one such sequence, as `*args` gives for `f((2, 3))`."""
    items = list(given) if isinstance(given, list | tuple | range) or np.ndim(given) else [given]
    if len(items) == 1 and isinstance(items[0], list | tuple | range | np.ndarray) and np.ndim(items[0]):
        items = list(items[0])
    try:
        return tuple(map(operator.index, items))
    except TypeError:
        if name in ("concat", "stack") and np.ndim(given) > 0:
            raise TypeError(f"{name}: the tensors go in one list, as in nb.{name}([a, b], axis=0)") from None
        raise TypeError(f"{name}: {what} must be given as integers, not {given!r}") from None


def checked_shape(name: str, given: Any) -> Lengths:
    shape = integers(name, "a shape", given)
    if any(length < 0 for length in shape):
        raise ValueError(f"{name}: shape {shape} has a negative length")
    if len(shape) > MOST_AXES or math.prod(shape) > MOST_ELEMENTS:
        raise ValueError(f"{name}: shape {shape} is past the limit of {MOST_AXES} axes and 2**56 elements")
    return shape


def checked_axes(name: str, given: Any, shape: Lengths, new: int = 0) -> tuple[int, ...]:
    """Counted from the front, in the order given. `new` more axes are about to be added."""
    if any(isinstance(axis, bool | np.bool) for axis in (given if isinstance(given, tuple | list) else [given])):
        flag = f"unbiased={given}" if name in ("var", "std") else "keepdims=True"
        raise TypeError(f"{name}: an axis must be an integer, not {given!r}. Pass a flag by its name, as in {flag}.")
    axes, rank = integers(name, "axes", given), len(shape) + new
    for axis in axes:
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(f"{name}: axis {axis} is out of range for shape {shape}")
    counted = tuple(axis % rank for axis in axes)
    if len(set(counted)) < len(counted):
        raise ValueError(f"{name}: axes {axes} name an axis of shape {shape} twice")
    return counted


def checked_axis(name: str, given: Any, shape: Lengths, new: int = 0) -> int:
    axes = checked_axes(name, given, shape, new)
    if len(axes) != 1:
        raise TypeError(f"{name}: takes one axis of shape {shape}, not {given!r}")
    return axes[0]


def one_spelling(name: str, value: Any, default: Any, others: dict[str, Any], *spellings: str) -> Any:
    """An argument that other libraries call by other names. Takes those out of `others`."""
    given = [others.pop(spelling) for spelling in spellings if spelling in others]
    if len(given) + (value is not default) > 1:
        raise TypeError(f"{name}: one argument was given under two of its names, such as {' or '.join(spellings)}")
    return given[0] if given else value


def no_more(name: str, others: dict[str, Any]) -> None:
    if others:
        raise TypeError(f"{name}() got an unexpected keyword argument {next(iter(others))!r}")


def checked_integer(name: str, what: str, given: Any, least: float = -math.inf) -> int:
    try:
        value = operator.index(given)
    except TypeError:
        raise TypeError(f"{name}: {what} must be an integer, not {given!r}") from None
    if value < least:
        raise ValueError(f"{name}: {what} must be at least {least}, not {value}")
    return value


def with_length(shape: Lengths, axis: int, length: int) -> Lengths:
    return (*shape[:axis], length, *shape[axis + 1 :])
