"""A call from the middle of a program to a Python function on NumPy arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from .. import primitives as p
from ..ir import TUPLE, Array, Kind, Node, Type
from ..primitives.tuples import Nodes

Function = Callable[..., Sequence[Array]]


def _batch(node: Node, *operands: Node) -> Nodes:
    """Calls the function once for each lane."""
    size, one_lane = p.batch_size(node, operands), node.params["function"]

    def function(*arrays: Array) -> list[Array]:
        if size == 0:
            return [np.empty(*type) for type in types]
        return list(
            map(np.stack, zip(*(one_lane(*(x[lane, ...] for x in arrays)) for lane in range(size)), strict=True))
        )

    types = tuple(Type((size, *type.shape), type.dtype) for type in node.params["types"])
    return p.results(callback(*p.lifted(node, operands), function=function, types=types))


# It has no derivative of its own: a `custom` region around it supplies one.
# The function gets copies, since it may keep or change its arguments.
callback: p.Region = p.Region(
    "callback",
    Kind.REGION,
    infer=lambda *operands, function, types: TUPLE,
    numpy=lambda *operands, function, types: function(*map(np.array, operands)),
    batch=_batch,
    types=lambda node: node.params["types"],
    reverse=lambda node, cotangents, wanted: [None] * len(wanted),
)
