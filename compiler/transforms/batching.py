"""`vmap` as a pass: give a graph's values a new leading axis.

A value is batched if it has one more axis than the node that it stands for, and only values that depend on a batched
argument are. Each primitive's `batch` rule sees at least one batched operand. Without a rule, a primitive treats every
axis alike, and is applied to operands that have all been given the new axis.
"""

from collections.abc import Sequence
from typing import Any

from ..ir import Graph, Node, Type, stamp
from ..primitives import lift, lifted, parameter, result


def batch(graph: Graph, arguments: Sequence[Node]) -> dict[Node, Node]:
    """Build `graph` anew on top of `arguments`, and map each of its nodes to the new one."""
    copies: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes:
        operands = [copies[operand] for operand in node.inputs]
        if node.op is result and not isinstance(operands[0], Node):
            copy = operands[0][node.params["index"]]
        elif all(new.ndim == old.ndim for new, old in zip(operands, node.inputs, strict=True)):
            copy = node.with_inputs(operands)
        elif node.op.batch:
            copy = node.op.batch(node, *operands)
        else:
            copy = node.op(*lifted(node, operands), **node.params)
        copies[node] = stamp(copy, node.origin) if isinstance(copy, Node) else copy
    return copies


def batched_graph(graph: Graph, batched: Sequence[bool], size: int) -> Graph:
    """A graph that takes those inputs batched, and gives every output batched."""
    types = (Type((size,) * flag + node.shape, node.dtype) for node, flag in zip(graph.inputs, batched, strict=True))
    inputs = tuple(parameter(type=type) for type in types)
    copies = batch(graph, inputs)
    outputs = tuple(lift(copies[node], node, size) for node in graph.outputs)
    return Graph(inputs, outputs, tuple(copies[node] for node in graph.effects))
