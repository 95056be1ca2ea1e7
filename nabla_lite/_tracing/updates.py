"""Pointing a cell at a new value, and writing that through to the tensors that it is a view of."""

import itertools
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..compiler import primitives as p
from ..compiler.ir import Node, stamp
from . import backlog, lazy
from .modes import modes
from .origins import users_line
from .placement import CPU, gpu_in, require_one_device
from .recording import detached, here, leaf, read, record, settled, unexported
from .tensor import Tensor, View
from .turns import updates_in_place

Assignment = tuple[object, str, object]  # the arguments of a `setattr`


def commit(assignments: Iterable[Assignment], calls: Sequence[tuple[Any, ...]] = ()) -> None:
    """Make the assignments, and the calls of built-ins. This loop runs in C, where no Ctrl-C can cut it short."""
    deque(itertools.chain(itertools.starmap(setattr, list(assignments)), itertools.starmap(operator.call, calls)), 0)


def take_view(
    part: Tensor,
    whole: Tensor,
    take: Callable[[Node], Node] | None = None,
    put_back: Callable[[Node, Node], Node] | None = None,
) -> None:
    """A view does not keep the original alive, but while that lives it does keep the views in between."""
    whole = here(whole)
    parent = (lambda: whole) if any(lineage(whole)) else weakref.ref(whole)
    part._view = View(parent, whole._version, take, put_back)


def severed_view(whole: Tensor) -> View:
    """For a part of `whole` that has lost its way back: an update of it raises, instead of being lost."""
    return View(weakref.ref(whole), -1)


def lineage(cell: Tensor) -> Iterator[tuple[Tensor, View]]:
    """The living tensors that `cell` is a view of, nearest first, each with the link that leads to it."""
    while (view := cell._view) and (parent := view.parent()) is not None:
        yield parent, view
        cell = parent


def require_alone(name: str, cell: Tensor, others: Sequence[object]) -> None:
    """A trace sees `cell` alone, so its update can go through to what it views only if that changes nothing else."""
    for parent, view in lineage(cell):
        if view.put_back or any(parent is other for other in others):
            raise RuntimeError(
                f"{name}: the function updates a slice that was taken outside it, or the `.data` of another tensor "
                "that it uses. Pass the whole tensor, and take the slice inside the function."
            )


def _is_stale(cell: Tensor, parent: Tensor, view: View) -> bool:
    if parent._version != view.version:
        return True
    if modes.trace or parent._node.value is None or not parent._node.value.was_exposed:
        return False
    # A write through an array leaves no mark, so compare the values.
    now, then = p.identity(view.take(parent._node) if view.take else parent._node), cell._node
    lazy.realize([now, then])
    return bool(now.value.peek(now.type).tobytes() != then.value.peek(then.type).tobytes())


def revised(cell: Tensor, node: Node, *, by_tracked: bool, unseen: bool = False) -> Node:
    """What `cell` should point at to have the value of `node`. An `unseen` update leaves its history as it is."""
    old = cell._node
    require_one_device(node)
    lazy.run_what_may_fail([node])
    if lazy.may_not_fit(node) and not lazy.may_not_fit(old):
        lazy.realize([node])
    node = lazy.moved(node, node.devices or old.devices)
    new = _with_history(cell, node, by_tracked, unseen)
    if not new.devices or (new.devices == CPU and not (old.devices or new.shape)):  # such as the count of random draws
        new.devices = old.devices
    return new


def _with_history(cell: Tensor, node: Node, by_tracked: bool, unseen: bool) -> Node:
    old = cell._node
    if not unseen and modes.grad_enabled:
        if not old.is_leaf:
            return record(node)._node
        if by_tracked:
            raise RuntimeError(
                "a leaf tensor that requires a gradient cannot be updated from a value that has history. "
                "Update it under `with nb.no_grad():`, or make a new tensor, as in `x = x + y`."
            )
    # A leaf made inside a region would be out of reach, so there the gradient goes on to the old one.
    if old.is_leaf and not (old.op is p.parameter and cell._trace and cell._trace.is_region):
        new = leaf(node, cell)
    elif old.tracked and old.type == node.type:
        history = old.inputs[1] if old.op is p.overwrite and lazy.has_history(old) else old
        new = lazy.alias(p.overwrite, detached(node), history)
        new.devices = node.devices
    else:
        new = detached(node)
    stamp(new, users_line())
    lazy.limit_depth([new])
    return new


def _pointing(cell: Tensor, node: Node) -> list[Assignment]:
    old = cell._node
    assignments: list[Assignment] = [(cell, "_node", node), (cell, "_version", cell._version + 1)]
    if node.type != old.type or gpu_in(node.devices) != gpu_in(old.devices):
        assignments.append((cell, "_grad", None))
    retained = unexported(old)
    if not retained.is_leaf and retained.owner and retained.owner() is cell and node.tracked:
        assignments += [(retained, "owner", None), (node, "owner", retained.owner)]
    return assignments


def repointing(cell: Tensor, node: Node, unseen: bool = False) -> list[Assignment]:
    """The assignments that point `cell` at `node`, and write that through to whatever it is a view of."""
    assignments = _pointing(cell, node)
    for parent, view in lineage(cell):
        if _is_stale(cell, parent, view):
            raise RuntimeError(
                "an update of this slice, or `.data`, cannot be written through to its tensor, which has changed since "
                "or was sliced inside a jitted function. Take the slice again, or update a `.clone()`."
            )
        unseen |= view.put_back is None
        if parent._node.tracked and not cell._node.tracked and modes.grad_enabled and not unseen:
            raise RuntimeError("this slice was taken under no_grad, so it can be updated only under no_grad")
        whole = node if view.put_back is None else view.put_back(read(parent), settled(node))
        node = revised(parent, whole, by_tracked=node.tracked, unseen=unseen)
        assignments += [(cell, "_view", view._replace(version=view.version + 1)), *_pointing(parent, node)]
        cell = parent
    return assignments


@updates_in_place
def update(cell: Tensor, node: Node, *, by_tracked: bool, unseen: bool = False) -> None:
    cell = here(cell)
    commit(repointing(cell, revised(cell, node, by_tracked=by_tracked, unseen=unseen), unseen))
    if modes.trace is None:
        for changed in (cell, *(parent for parent, _ in lineage(cell))):
            backlog.add(weakref.ref(changed))
