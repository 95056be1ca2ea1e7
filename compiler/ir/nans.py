"""Finds the op that makes a NaN, by watching the NumPy evaluator.

Some of our own ops make a NaN on the way and then discard it. So one counts once it has left the call that made it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .dtypes import kind_of
from .graph import Graph, Kind, Node
from .text import called, source_code

_MASK_THE_INPUT = (
    "The derivative there is infinite or undefined, and stays so when it is multiplied by 0. Keep the input\n"
    "away from that point, as in sqrt(x + 1e-12) or sqrt(where(x > 0, x, 1))."
)


class _Cause(NamedTuple):
    node: Node
    computation: str  # of the first element that went wrong
    earlier: "_Cause | None" = None  # of an infinity among its operands


class NanWatch:
    """Is shown each value of one graph in turn."""

    def __init__(self, graph: Graph) -> None:
        self._leaving = {x for node in graph.nodes for x in node.inputs if _call_site(x) != _call_site(node)}
        self._leaving.update(graph.outputs)
        self._nans: dict[Node, _Cause] = {}
        self._infinities: dict[Node, _Cause] = {}

    def __call__(self, node: Node, operands: Sequence[Any], value: Any) -> None:
        if node.op.kind is Kind.SOURCE or all(np.isfinite(array).all() for array in _floats([value])):
            return
        for is_bad, causes in ((np.isinf, self._infinities), (np.isnan, self._nans)):
            if any(is_bad(array).any() for array in _floats([value])):
                cause = _first(causes, node.inputs) or self._made_here(is_bad, node, operands, value)
                causes.update({node: cause} if cause else {})
        if node in self._nans and node in self._leaving:
            raise FloatingPointError(_message(self._nans[node]))

    def _made_here(self, is_bad: np.ufunc, node: Node, operands: Sequence[Any], value: Any) -> _Cause | None:
        """None if it came in with the data."""
        earlier = _first(self._infinities, node.inputs)
        if node.op.kind is not Kind.MAP:
            if node.bodies or any(is_bad(array).any() for array in _floats(operands)):  # a body has its own watch
                return None
            return _Cause(node, f"{node.op}({', '.join(str(x.type) for x in node.inputs)})", earlier)
        is_new = functools.reduce(np.logical_and, (~is_bad(array) for array in _floats(operands)), is_bad(value))
        if not is_new.any():
            return None
        at = tuple(map(int, np.unravel_index(is_new.argmax(), node.shape)))
        numbers = [np.asarray(operand)[at] for operand in operands]
        where = f" for element {list(at)} of {node.type}" if at else ""
        computation = f"{node.op}({', '.join(map(str, numbers))}){where}"
        return _Cause(node, computation, earlier if np.isinf(numbers).any() else None)


def _call_site(node: Node) -> object:
    return node.origin and node.origin.site


def _floats(values: Sequence[Any]) -> list[Any]:
    """A region's value is a list of arrays."""
    arrays = (array for value in values for array in (value if isinstance(value, list | tuple) else [value]))
    return [array for array in map(np.asarray, arrays) if kind_of(array.dtype) in "fc"]


def _first(causes: dict[Node, _Cause], nodes: Sequence[Node]) -> _Cause | None:
    return min((causes[node] for node in nodes if node in causes), key=lambda cause: cause.node.serial, default=None)


def _subject(cause: _Cause) -> str:
    origin = cause.node.origin
    name = getattr(cause.node.params.get("function"), "name", called(cause.node))  # a user's own op has one
    return f"the gradient of {name}" if origin and origin.backward else name


def _line(cause: _Cause) -> str:
    origin = cause.node.origin
    return f" at {origin}\n    {source_code(origin)}".rstrip() if origin else ""


def _message(cause: _Cause) -> str:
    is_backward = bool(cause.node.origin and cause.node.origin.backward)
    during = "in the backward pass. The forward op is" if is_backward else "in the forward pass,"
    lines = [f"{_subject(cause)} made a NaN {during}{_line(cause)}", f"It computed {cause.computation}."]
    if earlier := cause.earlier:
        lines.append(f"The infinity came from {earlier.computation}, in {_subject(earlier)}{_line(earlier)}")
    if is_backward and cause.node.op.kind is Kind.MAP:
        lines.append(_MASK_THE_INPUT)
    return "\n".join(lines)
