"""`grad` and `value_and_grad`: gradients as functions, which leave every `.grad` alone."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import _tree
from ._array.operands import as_node
from ._recording import lazy
from ._recording.backward import history
from ._recording.cell import Cell, detached, here, leaf, new_tensor, read, record
from ._recording.modes import enable_grad, modes
from .compiler import primitives as p
from .compiler.autodiff import gradients
from .compiler.graph import Node, ancestry


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Make a function that gives `fun`'s scalar result, and its gradient with respect to the arguments at `argnums`.

    Those arguments may be nests of tensors. With `has_aux`, `fun` returns (scalar, anything), which is the value.
    """

    @functools.wraps(fun, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        positions = _positions(argnums, len(args))
        leaves, structure = _tree.flatten(tuple(args[position] for position in positions))
        variables = _Variables(leaves)
        replaced = dict(zip(positions, _tree.unflatten(structure, map(new_tensor, variables.starts)), strict=True))
        with enable_grad():
            returned = fun(*(replaced.get(position, arg) for position, arg in enumerate(args)), **kwargs)
            root = _scalar(returned, has_aux)
            others, returned_structure = _tree.flatten(returned)
            values = [read(other) for other in others if isinstance(other, Cell)]

        results = iter(variables.released([*values, *variables.gradients(root)]))
        value = _tree.unflatten(returned_structure, [next(results) if isinstance(x, Cell) else x for x in others])
        found = _tree.unflatten(structure, results)
        return value, found[0] if isinstance(argnums, int) else found

    return differentiated


def grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `value_and_grad`, for the gradient alone; with `has_aux`, for (gradient, the second result of `fun`)."""
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    asked = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-count <= n < count for n in asked) or len({n % count for n in asked}) < len(asked):
        raise TypeError(f"grad: argnums={argnums} must name different ones of the {count} positional arguments")
    return [n % count for n in asked]


def _scalar(returned: Any, has_aux: bool) -> Node:
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError(f"grad: with has_aux=True the function must return a pair, not {type(returned).__name__}")
    value = returned[0] if has_aux else returned
    if not isinstance(value, Cell | float):
        raise TypeError(f"grad: the function must return a scalar tensor, not {type(value).__name__}; see has_aux")
    node = here(value)._node if isinstance(value, Cell) else as_node(value)
    if node.shape or node.dtype.kind != "f":
        raise TypeError(
            f"grad: the function must return a floating-point scalar, not {node.dtype} of shape {node.shape}"
        )
    return node


class _Variables:
    """The arguments of one call, each behind a new node where its history starts for the purposes of this gradient."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        nodes = list(map(as_node, arguments))
        for node in nodes:
            if node.dtype.kind != "f":
                raise TypeError(f"grad: cannot differentiate with respect to {node.dtype} of shape {node.shape}")
        if modes.trace is None:
            lazy.realize([node for node in nodes if not node.tracked])  # as in `backward()`, to cut loops evenly
        self._first_serial = p.offset(0).serial
        sources = [node if node.tracked else leaf(node, None) for node in nodes]
        self._own_leaves = set(sources) - set(nodes)
        self.starts = [lazy.alias(p.identity, source) for source in sources]

    def _is_older(self, node: Node) -> bool:
        return node.serial < self._first_serial

    def gradients(self, root: Node) -> list[Node]:
        starts = set(self.starts)
        graph = history(root, lambda node: node in starts or self._is_older(node))
        reached, derivative = gradients(graph, self.starts, [p.full_like(root, 1)])
        found = dict(zip(reached, derivative.outputs, strict=True))
        return [found.get(start) or p.full_like(start, 0) for start in self.starts]

    def released(self, results: list[Node]) -> list[Any]:
        """The results as tensors. They keep their history only if it leads to something beyond this call."""
        inner, boundary = ancestry(results, lambda node: self._is_older(node) or not lazy.has_history(node))
        outward = {node for node in boundary if node.tracked and node not in self._own_leaves and modes.grad_enabled}
        for node in inner:
            if not outward.isdisjoint(node.inputs):
                outward.add(node)
        released = [node if node in outward else detached(node) for node in results]
        lazy.limit_depth(released)
        return list(map(record, released))
