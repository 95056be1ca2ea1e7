"""Pytrees: tuples, lists, dicts, named tuples and dataclasses, taken apart into their leaves and put together again."""

import dataclasses
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, and else (type, what else it takes to rebuild it, the children's structures). Hashable.
Structure: TypeAlias = tuple[type, Any, tuple["Structure", ...]] | None


class Leaf:
    """A base for objects that have an identity, and so are never taken apart, even as dataclasses."""


def is_pytree(thing: Any) -> bool:
    """Whether `flatten` takes it apart."""
    kind = type(thing)
    is_record = hasattr(kind, "__dataclass_fields__") or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    return kind in (tuple, list, dict, OrderedDict, defaultdict) or (is_record and not issubclass(kind, Leaf))


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _flatten(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    children: Iterable[Any]
    labels: Any
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        children, labels = tree, None
    elif kind is dict or kind is OrderedDict or kind is defaultdict:
        children = tree.values()
        labels = tuple(tree), tuple(map(type, tree)), getattr(tree, "default_factory", None)
    elif hasattr(kind, "__dataclass_fields__") and not issubclass(kind, Leaf):
        labels = tuple(getattr(tree, "__dict__", None) or (field.name for field in dataclasses.fields(tree)))
        children = [*(getattr(tree, name) for name in labels), *([dict(tree)] if isinstance(tree, dict) else ())]
    else:
        leaves.append(tree)
        return None
    return kind, labels, tuple([_flatten(child, leaves) for child in children])


def flatten_up_to(structure: Structure, tree: Any) -> list[Any]:
    """The parts of `tree` that stand where `structure` has its leaves."""
    if structure is None:
        return [tree]
    if type(tree) is dict is structure[0] and tree.keys() == set(structure[1][0]):
        tree = {key: tree[key] for key in structure[1][0]}
    leaves, own = flatten(tree)
    if own is None or own[:2] != structure[:2] or len(own[2]) != len(structure[2]):
        found = type(tree).__name__ + (f" of {len(own[2])}" if own else "")
        raise ValueError(f"expected a {structure[0].__name__} of {len(structure[2])}, and found a {found}")
    remaining = iter(leaves)
    children = [_unflatten(child, remaining) for child in own[2]]
    return [part for pair in zip(structure[2], children, strict=True) for part in flatten_up_to(*pair)]


def count_leaves(structure: Structure) -> int:
    return 1 if structure is None else sum(map(count_leaves, structure[2]))


def paths(structure: Structure, root: str) -> list[str]:
    """How each leaf is reached from a pytree called `root`."""
    if structure is None:
        return [root]
    kind, labels, children = structure
    if issubclass(kind, dict):
        steps = [f"[{key!r}]" for key in labels[0]]
    else:
        steps = [f".{name}" for name in labels or getattr(kind, "_fields", ())] or [
            f"[{n}]" for n in range(len(children))
        ]
    return [path for step, child in zip(steps, children, strict=True) for path in paths(child, root + step)]


def has_changed(tree: Any, leaves: list[Any], structure: Structure) -> bool:
    """Whether `tree` has been mutated since it was made of these."""
    now, own = flatten(tree)
    return own != structure or any(map(operator.is_not, leaves, now))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind: Any
    kind, labels, inner = structure
    children = [_unflatten(child, leaves) for child in inner]
    if labels is None:
        return kind(children) if kind is tuple or kind is list else kind._make(children)
    if kind in (dict, OrderedDict, defaultdict):
        keys, _, factory = labels
        items = zip(keys, children, strict=True)
        return defaultdict(factory, items) if kind is defaultdict else kind(items)
    base: Any = next(base for base in (OrderedDict, dict, object) if issubclass(kind, base))
    rebuilt = base.__new__(kind)  # its `__post_init__` has already had its say
    for key, value in children.pop().items() if base is not object else ():  # as the transformers library's outputs are
        base.__setitem__(rebuilt, key, value)
    for name, child in zip(labels, children, strict=True):
        object.__setattr__(rebuilt, name, child)
    return rebuilt
