"""Reading a tensor for an operation, and making one for its result.

Everything reaches a cell through `here()`. While a function is traced, that swaps each outside cell for a tracer, so
the trace sees every read and write, and the cell itself is untouched until the program has run.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Array, Node, stamp
from ..runtime.cuda.memory import transferred
from . import backlog, lazy
from .modes import modes
from .origins import users_line
from .placement import gpu_in, require_one_device
from .tensor import Tensor, adopt

if TYPE_CHECKING:
    from .trace import Trace


MOST_AXES = 64
MOST_TRACED = 250_000  # tensors in one trace; compiling more would take minutes


def new_tensor(node: Node) -> Tensor:
    if len(node.shape) > MOST_AXES:
        raise ValueError(f"a tensor would have {node.ndim} axes, which is past the limit of {MOST_AXES}")
    if modes.trace and len(modes.trace.made) > MOST_TRACED:
        raise ValueError(
            f"a traced function is past the limit of {MOST_TRACED:,} operations. A Python loop is unrolled: "
            "use nb.scan or nb.while_loop, or jit one step and loop outside."
        )
    tensor = object.__new__(Tensor)
    adopt(tensor, node, modes.trace)
    if modes.unchecked and modes.trace is None:
        modes.unchecked.add(tensor)
    if node.value is None and modes.trace is None:
        backlog.add(node.tensor)
    return tensor


def record(node: Node) -> Tensor:
    """The tensor for an operation's result."""
    require_one_device(node)
    if node.tracked and (node.is_leaf or node.origin or node.value is not None or node.op is p.parameter):
        node = lazy.alias(p.identity, node)  # the operation did nothing, but its result has a history of its own
    stamp(node, users_line())
    if node.depth >= lazy.DEEPEST // 2:
        lazy.limit_depth([node])
    return new_tensor(node)


def here(cell: Tensor) -> Tensor:
    trace = modes.trace
    return cell if cell._trace is trace else _within(trace, cell)


def _within(trace: Trace | None, cell: Tensor) -> Tensor:
    if cell._trace is trace:
        return cell
    if trace is None:
        raise RuntimeError(
            "this tensor was made while a function was traced, and has no value outside that trace. "
            "Return it from the function instead of storing it."
        )
    return trace.capture(_within(trace.parent, cell))


def read(cell: Tensor) -> Node:
    """The node that an operation made now should use."""
    node = settled(here(cell)._node)
    return lazy.alias(p.stop_gradient, node) if node.tracked and not modes.grad_enabled else node


def settled(node: Node) -> Node:
    """`node`, or a copy of it if the user could still write to its memory."""
    if node.value is None or not node.value.is_exposed:
        return node
    copy = p.identity(node)
    lazy.set_value(copy, node.value.copy(node.type))
    return copy


def detached(node: Node) -> Node:
    return lazy.alias(p.stop_gradient, node) if node.tracked else node


def leaf(node: Node, owner: Tensor | None) -> Node:
    """The value of `node` as a start of history, whose gradient goes to `owner`."""
    if node.dtype.kind not in INEXACT:
        raise TypeError(f"only a floating-point tensor can require a gradient, and this one is {node.dtype}")
    start = lazy.alias(p.stop_gradient, node)
    start.tracked = start.is_leaf = True
    start.owner = None if owner is None else weakref.ref(owner)
    return start


def gradient_of(cell: Tensor) -> Tensor | None:
    cell = here(cell)
    gradient: Tensor | None = cell._grad if cell._trace is None else cell._trace.gradient_of(cell)
    return gradient


def unexported(node: Node) -> Node:
    """The node that every use of this value, before an export or after, has in its history."""
    while node.op is p.exported and node.inputs:
        node = node.inputs[0]
    return node


class NeedsValueError(RuntimeError):
    pass


def require_values(doing: str) -> None:
    if modes.trace is not None:
        raise NeedsValueError(
            f"{doing} needs a tensor's value at {users_line()}, but this function is traced without values. "
            "Choose between results with nb.where or nb.cond, use nb's functions in place of NumPy's, print with "
            "nb.debug_print, return the tensor and read it outside, or pass a Python value and list it in "
            "static_argnums."
        )


def peek(cell: Tensor, doing: str) -> Array:
    """The value, for immediate use."""
    require_values(doing)
    node = here(cell)._node
    lazy.realize([node])
    array: Array = node.value.peek(node.type)
    return array


def export(cell: Tensor, doing: str) -> Array:
    """The value as an array that the user may write to. Nothing but `cell` sees such writes."""
    node = unshared(cell, doing)
    array: Array = node.value.export(node.type)
    return array


def unshared(cell: Tensor, doing: str) -> Node:
    """The node of `cell`, computed, in memory that no other tensor or pending operation reads."""
    require_values(doing)
    if here(cell)._node.value is None:
        lazy.realize([cell._node])
    if cell._node.value.gpu != (gpu := gpu_in(cell._node.devices)):
        cell._node.value = transferred(cell._node.value, cell._node.type, gpu)
    is_known = cell._node.op is p.literal  # later operations may use its number and never look at its memory
    if not cell._node.value.is_exposed and (
        is_known or cell._node.inputs or lazy.references([cell._node, cell._node.value]) != [1, 1]
    ):
        old = cell._node
        private = leaf(old, cell) if old.is_leaf else p.exported(old)
        lazy.set_value(private, old.value.copy(old.type))
        cell._node = private
    return cell._node
