"""Pytrees of tuples, lists, dicts, named tuples and dataclasses."""

from collections.abc import Callable
from typing import Any

from . import _tree

__all__ = ["map"]


def map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """A pytree like `tree`, with `f` of each leaf and of what stands in its place in the others. A None stays None.

    >>> nb.tree.map(lambda a, b: a + b, {"w": [1, 2]}, {"w": [10, 20]})
    {'w': [11, 22]}
    """
    leaves, structure = _tree.flatten(tree)
    others = [_tree.flatten_up_to(structure, other) for other in rest]
    return _tree.unflatten(
        structure, [None if row[0] is None else f(*row) for row in zip(leaves, *others, strict=True)]
    )
