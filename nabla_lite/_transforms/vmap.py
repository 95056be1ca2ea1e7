"""`vmap`: trace a function for one example, then run the batching pass over its graph."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _random, _tree
from .._array.axes import checked_axis, distinct_lengths
from .._tracing import new_tensor
from .._tracing.modes import modes
from ..compiler import primitives as p
from ..compiler.ir import INT64, Kind, Node, Type
from ..compiler.transforms.batching import batch
from .region import Pytree, RegionBuilder, placeholder


def _axis_for_each_leaf(name: str, axes: Any, tree: Any) -> list[Any]:
    """`axes` is a pytree that stops at or above the leaves of `tree`."""
    leaves, structure = _tree.flatten(axes)
    try:
        subtrees = _tree.flatten_up_to(structure, tree)
    except ValueError as error:
        raise ValueError(f"vmap: {name}={axes!r} does not match the nest that it is for: {error}") from None
    return [axis for axis, subtree in zip(leaves, subtrees, strict=True) for _ in _tree.flatten(subtree)[0]]


def _moved(x: Node, source: int, destination: int) -> Node:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return x if source == destination else p.permute(x, axes=tuple(axes))


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Make a function that maps `fun` over an axis of its arguments, as one batched program.

    `in_axes` is that axis, or None for an argument that every example shares; or a tuple, or a deeper pytree, with one
    for each positional argument. Keyword arguments are mapped along axis 0. `out_axes` is where results get the axis.
    `axis_size` gives the number of examples when no argument does.

    >>> nb.vmap(nb.vecdot, in_axes=(0, None))(nb.eye(2), nb.tensor([5.0, 7.0])).tolist()
    [5.0, 7.0]
    """

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = _tree.flatten((args, kwargs))
        axes = _axis_for_each_leaf(
            "in_axes", (tuple(in_axes) if isinstance(in_axes, list) else in_axes, 0), (args, kwargs)
        )
        places = [
            n for n, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)) if axis is not None and leaf is not None
        ]
        given = Pytree.of([leaves[n] for n in places]).nodes
        batches = [_moved(x, checked_axis("vmap", axes[n], x.shape), 0) for x, n in zip(given, places, strict=True)]
        sizes = distinct_lengths([*(x.shape[0] for x in batches), *([] if axis_size is None else [axis_size])])
        if len(sizes) != 1:
            found = ", ".join(f"axis {axes[n]} of {x.shape}" for x, n in zip(given, places, strict=True)) or "none"
            raise ValueError(
                f"vmap: needs mapped axes, all of one length, and has {found} (axis_size={axis_size}). "
                "For an argument that is shared, put None in in_axes, as in in_axes=(0, None)."
            )
        size = sizes.pop()

        builder = RegionBuilder("vmap")

        def one_example(lane: Any, *examples: Any) -> Any:
            builder.trace.lane, builder.trace.lanes = lane, size
            replaced = dict(zip(places, examples, strict=True))
            args, kwargs = _tree.unflatten(structure, [replaced.get(n, leaf) for n, leaf in enumerate(leaves)])
            return fun(*args, **kwargs)

        examples = [p.parameter(type=Type((), INT64)), *(placeholder(x, x.shape[1:]) for x in batches)]
        returned = builder.run(one_example, Pytree.of(tuple(map(new_tensor, examples))))

        def build() -> list[Node]:
            body = builder.body()
            copies = batch(body, [*builder.state, p.iota(shape=(size,)), *batches, *builder.constants])
            if modes.trace:
                modes.trace.effects += [copies[node] for node in body.effects if node.op.kind is Kind.EFFECT]

            updates = zip(builder.updated, body.outputs, strict=False)
            state = [_shared(builder, cell, copies[node], node) for cell, node in updates]
            outputs = body.outputs[len(state) :]
            placed = _axis_for_each_leaf("out_axes", out_axes, returned.holding(outputs))
            wanted = [axis for axis, filled in zip(placed, returned.layout[1], strict=True) if filled]
            results = [_placed(copies[node], node, axis, size) for node, axis in zip(outputs, wanted, strict=True)]
            return [*state, *results]

        return returned.results(builder.apply(build, keeps_effects=False))

    return mapped


def _shared(builder: RegionBuilder, cell: Any, new: Node, old: Node) -> Node:
    """The one value of an outside tensor that every lane has updated."""
    if new.shape == old.shape:
        return new
    if _random.is_counter(cell):  # lanes may have drawn different amounts
        return p.reshape(p.reduce_max(new, axes=(0,)), shape=old.shape)
    builder.assignments.require_unassigned(cell, "has a value that may differ from lane to lane")
    raise RuntimeError("vmap: the function updates an outside tensor with a value that may differ from lane to lane")


def _placed(new: Node, old: Node, axis: int | None, size: int) -> Node:
    if axis is not None:
        return _moved(p.lift(new, old, size), 0, checked_axis("vmap: out_axes", axis, old.shape, new=1))
    if new.shape != old.shape:
        raise ValueError(f"vmap: out_axes is None for a result of shape {old.shape} that depends on a mapped argument")
    return new
