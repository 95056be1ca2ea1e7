"""A call from the middle of a program to a Python function on NumPy arrays."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from .. import primitives as p
from ..ir import TUPLE, Array, Kind, Node, Type
from ..primitives.tuples import Nodes

Function = Callable[..., Sequence[Array]]


def _batch(node: Node, *operands: Node) -> Nodes:
    """Calls the function once for each lane."""
    size, one_lane = p.batch_size(node, operands), node.params["function"]
    types = tuple(Type((size, *type.shape), type.dtype) for type in node.params["types"])
    if size == 0:
        return [p.full(type.shape, 0, type.dtype) for type in types]

    def function(*arrays: Array) -> list[Array]:
        lanes = (one_lane(*(x[lane, ...] for x in arrays)) for lane in range(len(arrays[0])))
        return list(map(np.stack, zip(*lanes, strict=True)))

    function.name = getattr(one_lane, "name", "")  # type: ignore[attr-defined]
    return p.results(callback(*p.lifted(node, operands), function=function, types=types))


def _call(
    *operands: Array, function: Function, types: Sequence[Type], are_pairs: Sequence[bool] = ()
) -> Sequence[Array]:
    """The function gets copies, since it may keep or change its arguments.

    `are_pairs` marks those of the operands and results that it knows as complex, and the program as pairs of reals.
    """
    flags = itertools.chain(are_pairs, itertools.repeat(False))
    given = [p.from_parts.numpy(x[..., 0], x[..., 1]) if next(flags) else np.array(x) for x in operands]
    results = [np.stack([x.real, x.imag], axis=-1) if next(flags) else x for x in function(*given)]
    if (shapes := [x.shape for x in results]) != (expected := [type.shape for type in types]):
        raise ValueError(f"{getattr(function, 'name', '')}: compute() gave shapes {shapes} instead of {expected}")
    return results


# It has no derivative of its own: a `custom` region around it supplies one.
callback: p.Region = p.Region(
    "callback",
    Kind.REGION,
    infer=lambda *operands, **params: TUPLE,
    numpy=_call,
    batch=_batch,
    types=lambda node: node.params["types"],
    reverse=lambda node, cotangents, wanted: [None] * len(wanted),
)
