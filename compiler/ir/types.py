"""The types of values: a shape and a dtype."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from .dtypes import DType, short_name

Lengths: TypeAlias = tuple[int, ...]  # from which a shape is made


class Shape(tuple[int, ...]):
    """The lengths of a value's axes, outermost first. Equal shapes are mostly one object."""

    size: int

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def of(lengths: Lengths) -> "Shape":
        shape = Shape(map(int, lengths))
        shape.size = math.prod(shape)
        return shape


class Type(NamedTuple("Type", [("shape", Shape), ("dtype", DType)])):
    __slots__ = ()

    def __new__(cls, shape: Iterable[int], dtype: object) -> "Type":
        return tuple.__new__(cls, (shape if type(shape) is Shape else Shape.of(tuple(shape)), DType.of(dtype)))

    @property
    def nbytes(self) -> int:
        return self.shape.size * self.dtype.itemsize

    def __str__(self) -> str:
        return "tuple" if self == TUPLE else f"{short_name(self.dtype)}[{','.join(map(str, self.shape))}]"


# Of a node with several results, which `result` nodes pick from
TUPLE = Type((), DType("tuple", "O", 0, np.dtype(object)))
