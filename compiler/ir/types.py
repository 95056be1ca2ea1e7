"""The types of values: a shape and a dtype."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .dtypes import DType, short_name
from .sizes import is_symbolic, typical

# From which a shape is made. Here and everywhere, a length that is annotated as an int may be a `Size`.
Lengths: TypeAlias = tuple[int, ...]


class Shape(tuple[int, ...]):
    """The lengths of a value's axes, outermost first. Equal shapes are mostly one object."""

    size: int

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def of(lengths: Lengths) -> "Shape":
        checked = [n.as_length() if is_symbolic(n) else int(n) for n in lengths]  # type: ignore[attr-defined]
        shape = _SymbolicShape(checked) if any(map(is_symbolic, checked)) else Shape(checked)
        shape.size = math.prod(shape)
        return shape


class _SymbolicShape(Shape):
    """In a trace, finding two lengths equal adds a guard. So none are compared if the shapes differ elsewhere."""

    def __eq__(self, other: Any) -> bool:
        may_be_equal = isinstance(other, tuple) and list(map(typical, self)) == list(map(typical, other))
        return may_be_equal and tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Type(NamedTuple("Type", [("shape", Shape), ("dtype", DType)])):
    __slots__ = ()

    def __new__(cls, shape: Iterable[int], dtype: object) -> "Type":
        return _type(shape if isinstance(shape, Shape) else Shape.of(tuple(shape)), DType.of(dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return Type, (tuple(self.shape), self.dtype)

    @property
    def nbytes(self) -> int:
        return self.shape.size * self.dtype.itemsize

    def __str__(self) -> str:
        return "tuple" if self == TUPLE else f"{short_name(self.dtype)}[{','.join(map(str, self.shape))}]"


@functools.lru_cache(maxsize=4096)
def _type(shape: Shape, dtype: DType) -> Type:
    """Equal types are mostly one object too."""
    return tuple.__new__(Type, (shape, dtype))


# Of a node with several results, which `result` nodes pick from
TUPLE = Type((), DType("tuple", "O", 0, np.dtype(object)))
