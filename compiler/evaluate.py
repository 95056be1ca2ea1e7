"""Run a graph op by op in NumPy. This defines what compiled code must give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .dtypes import Array
from .graph import Graph, Node


def evaluate(graph: Graph, arguments: Sequence[Array]) -> list[Array]:
    values: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
    last_reader = {operand: node for node in graph.nodes for operand in node.inputs}
    outputs = set(graph.outputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            values[node] = node.op.numpy(*(values[operand] for operand in node.inputs), **node.params)
            for operand in set(node.inputs) - outputs:
                if last_reader[operand] is node:
                    del values[operand]
    return [np.asarray(values[output]) for output in graph.outputs]
