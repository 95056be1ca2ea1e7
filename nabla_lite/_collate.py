"""Joins a data set's items into one batch. NumPy does the work, so no batch needs a kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _tree
from ._array.devices import placed
from ._array.dtypes import as_dtype, common_dtype
from ._array.operands import from_array, python_type
from ._tracing import Tensor, here, lazy, new_tensor, peek
from .compiler.ir import Array

_WAY_OUT = "Change the items, or pass a collate_fn."


def as_array(value: Any) -> Array:
    """For immediate use. A tensor is not exported, which would make its later operations copy it."""
    return peek(value, "DataLoader") if isinstance(value, Tensor) else np.asarray(value)


def collate(items: Sequence[Any]) -> Any:
    """A pytree like each of the items, whose leaves are theirs, stacked."""
    structure = _tree.flatten(items[0])[1]
    rows = [_leaves(item, structure) for item in items]
    lazy.realize([here(leaf)._node for row in rows for leaf in row if isinstance(leaf, Tensor)])
    return _tree.unflatten(structure, [_stacked(column) for column in zip(*rows, strict=True)])


def _leaves(item: Any, structure: _tree.Structure) -> list[Any]:
    leaves, own = _tree.flatten(item)
    try:
        return leaves if own == structure else _tree.flatten_up_to(structure, item)  # dicts may differ in order
    except ValueError as error:
        raise ValueError(f"DataLoader: a batch's items differ in their keys or lengths: {error}. {_WAY_OUT}") from None


def _stacked(values: Sequence[Any]) -> Any:
    if all(isinstance(value, str | bytes) for value in values):
        return list(values)
    kinds = list(map(python_type, values))
    arrays = [value if kind else _item_array(value) for value, kind in zip(values, kinds, strict=True)]
    shapes = {getattr(array, "shape", ()) for array in arrays}
    if len(shapes) > 1:
        first, second, *_ = sorted(shapes)
        raise ValueError(f"DataLoader: cannot stack items of shapes {first} and {second}. {_WAY_OUT}")
    dtypes = {array.dtype for array in arrays if isinstance(array, np.ndarray)}
    dtype = common_dtype(list(map(as_dtype, dtypes)), list(filter(None, kinds)))
    return new_tensor(placed("DataLoader", from_array(np.array(arrays, dtype)), None))


def _item_array(value: Any) -> Array:
    if not (hasattr(value, "__array__") or hasattr(value, "__array_interface__")):
        raise TypeError(f"DataLoader: cannot stack a {type(value).__name__} into a tensor. {_WAY_OUT}")
    return as_array(value)
