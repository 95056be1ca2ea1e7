"""Checks on the shapes and axes that users give."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._tracing.recording import MOST_AXES
from .._tracing.sizes import integer
from ..compiler.ir import Lengths, is_symbolic

Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = int | Sequence[int]

MOST_ELEMENTS = 2**56


def integers(name: str, what: str, given: Any) -> tuple[int, ...]:
    """An integer, a sequence of them, or a sequence of one such sequence, as `*args` gives for `f((2, 3))`."""
    is_several = isinstance(given, list | tuple | range) or (not isinstance(given, int) and np.ndim(given))
    items = list(given) if is_several else [given]
    if len(items) == 1 and (
        isinstance(items[0], list | tuple | range) or (isinstance(items[0], np.ndarray) and items[0].ndim)
    ):
        items = list(items[0])
    try:
        return tuple(map(integer, items))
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


def checked_axes(name: str, given: Any, shape: Lengths, new: int = 0, takes_scalars: bool = True) -> tuple[int, ...]:
    """Counted from the front, in the order given. `new` more axes are about to be added.

    As in PyTorch, a scalar has an axis 0 to reduce, flip or squeeze, which leaves it as it is.
    """
    if any(isinstance(axis, bool | np.bool) for axis in (given if isinstance(given, tuple | list) else [given])):
        flag = f"unbiased={given}" if name in ("var", "std") else "keepdims=True"
        raise TypeError(f"{name}: an axis must be an integer, not {given!r}. Pass a flag by its name, as in {flag}.")
    axes, rank = tuple(map(int, integers(name, "axes", given))), len(shape) + new
    if rank == 0 and axes in ((0,), (-1,)) and takes_scalars:
        return ()
    for axis in axes:
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(f"{name}: axis {axis} is out of range for shape {shape}")
    counted = tuple(axis % rank for axis in axes)
    if len(set(counted)) < len(counted):
        raise ValueError(f"{name}: axes {axes} name an axis of shape {shape} twice")
    return counted


def checked_axis(name: str, given: Any, shape: Lengths, new: int = 0, takes_scalars: bool = False) -> int:
    axes = checked_axes(name, given, shape, new, takes_scalars)
    if not shape and takes_scalars and not isinstance(given, tuple | list | None):
        return 0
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


def checked_integer(name: str, what: str, given: Any, least: float = -math.inf, is_size: bool = False) -> int:
    try:
        value = integer(given) if is_size else operator.index(given)
    except TypeError:
        raise TypeError(f"{name}: {what} must be an integer, not {given!r}") from None
    if least > -math.inf and value < least:
        raise ValueError(f"{name}: {what} must be at least {least}, not {value}")
    return value


def distinct_lengths(lengths: Iterable[int]) -> list[int]:
    """Each distinct one. A set would keep symbolic lengths apart, without asking whether they are equal."""
    distinct: list[int] = []
    for length in lengths:
        if length not in distinct:
            distinct.append(length)
    return distinct


class Span(NamedTuple):
    start: int
    length: int
    step: int = 1


def span_of(part: slice, length: int) -> Span:
    """`range(length)[part]`, for symbolic sizes too."""
    if not any(map(is_symbolic, (length, part.start, part.stop, part.step))):
        span = range(length)[part]
        return Span(span.start, len(span), span.step)
    step = 1 if part.step is None else integer(part.step)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(given: Any, default: int) -> int:
        bound = default if given is None else integer(given)
        return bound if given is None else max(bound + length, low) if bound < 0 else min(bound, high)

    start, stop = clamped(part.start, low if step > 0 else high), clamped(part.stop, high if step > 0 else low)
    return Span(start, max(-((start - stop) // step), 0), step)


def with_length(shape: Lengths, axis: int, length: int) -> Lengths:
    return (*shape[:axis], length, *shape[axis + 1 :])
