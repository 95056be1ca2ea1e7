"""A kernel's cache key: a structural hash of all that code generation can read.

It walks every field of every object that the kernel reaches, so a new field is in the key without anybody's adding it.
A field stays out only if it is declared `OUTSIDE_THE_CODE`. Objects are numbered as they are met, which tells one
buffer that is used twice from two equal ones.
"""

import dataclasses
import enum
import functools
import hashlib
from typing import Any

import numpy as np

from ..ir import DType, Primitive
from ..ir.sizes import Size
from .index import Expr, Index
from .ir import OUTSIDE_THE_CODE, Kernel


@functools.cache
def _fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.metadata != OUTSIDE_THE_CODE]


def fingerprint(kernel: Kernel) -> str:
    """Equal only for kernels that compile to the same code, in this process or in any other."""
    objects: list[Any] = [kernel]
    numbers = {id(kernel): 0}

    def encoded(value: Any) -> object:
        if value is None or type(value) in (int, bool, str):
            return value
        if type(value) is Size:
            return value.key
        if isinstance(value, Primitive | enum.Enum | DType):
            return value.name
        if isinstance(value, tuple | dict):
            return list(map(encoded, value.items() if isinstance(value, dict) else value))
        if isinstance(value, np.generic | float):  # by its bits: its text depends on NumPy's print options
            return np.asarray(value).dtype.name, np.asarray(value).tobytes()
        if isinstance(value, Index):
            return [encoded(getattr(value, name)) for name in Index.__slots__]
        if id(value) not in numbers:
            numbers[id(value)] = len(objects)
            objects.append(value)
        return (numbers[id(value)],)

    records = []
    for thing in objects:  # grows on the way
        # An expression's set of variables follows from its operands, and has no order.
        kind: Any = type(thing)
        names = [name for name in vars(thing) if name != "variables"] if isinstance(thing, Expr) else _fields(kind)
        records.append((kind.__name__, [encoded(getattr(thing, name)) for name in names]))
    return hashlib.sha256(repr(records).encode()).hexdigest()
