"""Turns a mask into positions. How many there are depends on data, so the count is computed and read at once."""

from .._tracing import lazy, users_line
from .._tracing.modes import modes
from ..compiler import primitives as p
from ..compiler.ir import INT64, Graph, Node, ancestry, substitute
from ..compiler.ir.resizing import Resizer


def _with_plain_sizes(graph: Graph) -> Node:
    plain = Resizer(int).graph(graph)
    return substitute(plain, graph.inputs)[plain.outputs[0]]


def true_positions(name: str, mask: Node) -> Node:
    """Those in the flattened mask. While tracing, the mask must not depend on any traced tensor."""
    if modes.trace is not None and any(node.value is None for node in ancestry([mask], modes.trace.is_input)[1]):
        raise RuntimeError(
            f"{name} at {users_line()} gives a shape that depends on data, which a traced function cannot have. "
            "Keep the shape with nb.where(mask, x, 0), or do this step outside the function."
        )
    if modes.trace is not None:  # the count depends on every size behind the mask
        graph = Graph(tuple(ancestry([mask], modes.trace.is_input)[1]), (mask,))
        mask = _with_plain_sizes(graph)
    flat = p.reshape_to(mask, (mask.size,))
    count = p.reduce_sum(p.convert(flat, INT64), axes=(0,))
    lazy.realize([count])
    found = int(count.value.peek(count.type)[0])
    # Each true element goes to the place of its rank, and all the others to one spare place at the end.
    places = p.where(flat, p.subtract(p.cumsum(p.convert(flat, INT64), axis=0), 1), found)
    packed = p.scatter(p.full((found + 1,), 0, INT64), p.iota(shape=flat.shape), places, accumulate=False)
    return p.slice_(packed, p.offset(0), shape=(found,), steps=(1,))


def true_coordinates(name: str, mask: Node) -> list[Node]:
    """One vector of indices for each axis."""
    rest, coordinates = true_positions(name, mask), []
    for length in reversed(mask.shape[1:]):
        coordinates.append(p.remainder(rest, length))
        rest = p.floor_divide(rest, length)
    return [rest, *reversed(coordinates)]
