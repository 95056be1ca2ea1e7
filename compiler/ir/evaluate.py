"""Run a graph op by op in NumPy. This defines what compiled code must give."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from .dtypes import BFLOAT16, Array
from .graph import Graph, Node

# Makes, for each graph that is run, a function that is shown every node with its operands and its value.
watch: ContextVar[Callable[[Graph], Callable[[Node, Sequence[Any], Any], None]] | None] = ContextVar(
    "watch", default=None
)


def evaluate(graph: Graph, arguments: Sequence[Array]) -> list[Array]:
    values: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
    last_reader = {operand: node for node in graph.nodes for operand in node.inputs}
    outputs, show = set(graph.outputs), (start := watch.get()) and start(graph)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            operands = [values[operand] for operand in node.inputs]
            values[node] = node.op.numpy(*operands, **node.params)
            if node.dtype == BFLOAT16:  # which older versions of NumPy widen beside a Python number
                values[node] = np.asarray(values[node], BFLOAT16.dtype)
            if show:
                show(node, operands, values[node])
            for operand in set(node.inputs) - outputs:
                if last_reader[operand] is node:
                    del values[operand]
    return [np.asarray(values[output]) for output in graph.outputs]
