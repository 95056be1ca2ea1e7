"""`register_hook`: functions that see a gradient on its way back, and may replace it.

A leaf's hooks are kept on its tensor, which outlasts its values. Others' are on the node, which outlasts the tensor.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from ..compiler.ir import Graph, Node
from .modes import modes
from .recording import detached, here, new_tensor, settled, unexported
from .tensor import Tensor

Hook = Callable[[Tensor], Tensor | None]
_numbers = itertools.count()


class _Hooks(dict[int, Hook]):
    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()  # as in PyTorch, a copy has none


class Handle:
    """`remove()` takes the hook off."""

    def __init__(self, holder: Tensor | Node, hook: Hook) -> None:
        self._holder, self._number = holder, next(_numbers)
        self._change(lambda hooks: hooks | {self._number: hook})

    def remove(self) -> None:
        self._change(lambda hooks: {number: hook for number, hook in hooks.items() if number != self._number})

    def _change(self, change: Callable[[dict[int, Hook]], dict[int, Hook]]) -> None:
        if isinstance(self._holder, Node):
            self._holder.hooks = change(self._holder.hooks or {})
        else:  # a jitted function notices the new number, and is traced again
            notes = vars(self._holder)
            notes.update(_hooks=_Hooks(change(notes.get("_hooks", {}))), _hooks_changed=next(_numbers))

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def register(tensor: Tensor, hook: Hook) -> Handle:
    if modes.trace is not None and modes.trace.is_region:
        raise RuntimeError("register_hook() cannot be used inside vmap, checkpoint or control flow. Use nb.custom_vjp.")
    return Handle(tensor if tensor._node.is_leaf else unexported(tensor._node), hook)


def _through(hooks: dict[int, Hook], keeps_history: bool, gradient: Node) -> Node:
    for hook in hooks.values():
        given = new_tensor(gradient if keeps_history else detached(gradient))
        returned = hook(given)
        if not isinstance(returned, Tensor | None):
            raise TypeError(f"a hook must return a tensor or None, not {type(returned).__name__}")
        changed = settled(here(given if returned is None else returned)._node)
        if changed.type != gradient.type:
            raise ValueError(f"a hook turned a gradient of type {gradient.type} into one of type {changed.type}")
        gradient = changed
    return gradient


def hooks_in(graph: Graph, keeps_history: bool) -> dict[Node, Callable[[Node], Node]]:
    return {node: functools.partial(_through, node.hooks, keeps_history) for node in graph.nodes if node.hooks}


def through_hooks_of(leaf: Tensor, gradient: Node, keeps_history: bool) -> Node:
    return _through(vars(leaf).get("_hooks", {}), keeps_history, gradient)


def hooked(start: Node, gradient: Node) -> Node:
    """For an argument of `grad`, where history starts though it is no leaf."""
    return _through(start.hooks or {}, True, gradient)
