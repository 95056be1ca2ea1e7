"""A running combination in logarithmic depth."""

from collections.abc import Callable
from typing import Any

from .. import _tree
from .._array import namespace as xp
from .._array.axes import distinct_lengths
from .._tracing import Tensor
from .region import Pytree


def _interleaved(even: Tensor, odd: Tensor) -> Tensor:
    count = odd.shape[0]
    pairs = xp.stack([even[:count], odd], 1).reshape(2 * count, *odd.shape[1:])
    return xp.concat([pairs, even[count:]]) if even.shape[0] > count else pairs


def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """`[a, fn(a, b), fn(fn(a, b), c), ...]` along `axis` of a pytree, for a `fn` that is associative.

    `fn` is given many elements at once, along that axis. With `reverse`, it runs from the last element to the first.

    >>> nb.associative_scan(nb.maximum, nb.tensor([2, 1, 5, 3])).tolist()
    [2, 2, 5, 5]
    """
    given = Pytree.of(elems)
    leaves = [xp.moveaxis(x, axis, 0) for x in _tree.flatten(given.results(given.nodes))[0] if x is not None]
    if len(distinct_lengths(x.shape[0] for x in leaves)) != 1:
        raise ValueError(f"associative_scan: needs one length along axis {axis}, and has {given}")

    def combined(*sides: list[Tensor]) -> list[Tensor]:
        found = fn(*(given.holding([xp.moveaxis(x, 0, axis) for x in side]) for side in sides))
        if Pytree.of(given.ordered(found)).layout != given.layout:
            raise TypeError(f"associative_scan: the function must return a pytree like {given}, not {Pytree.of(found)}")
        return [xp.moveaxis(x, axis, 0) for x in _tree.flatten(given.ordered(found))[0] if x is not None]

    def scanned(xs: list[Tensor]) -> list[Tensor]:
        """Neighbours are combined, and a scan of those gives every other result. One more step gives the rest."""
        length = int(xs[0].shape[0])
        if length < 2:
            return xs
        odd = scanned(combined([x[:-1:2] for x in xs], [x[1::2] for x in xs]))
        even = (
            combined([x[: (length - 1) // 2] for x in odd], [x[2::2] for x in xs])
            if length > 2
            else [x[:0] for x in odd]
        )
        return [_interleaved(xp.concat([x[:1], a]), b) for x, a, b in zip(xs, even, odd, strict=True)]

    step = -1 if reverse else 1
    return given.holding([xp.moveaxis(x[::step], 0, axis) for x in scanned([x[::step] for x in leaves])])
