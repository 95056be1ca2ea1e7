"""Layout assignment: stores each large temporary with the axis last along which it reads its operands.

    before:  y = relu(conv(x))                       conv writes NHWC, and y is stored NCHW: a transpose
    after:   y = permute(copy(permute(relu(...))))   y is stored NHWC, and its readers see a view

So the activations, pooling and padding after a convolution stay channels-last, and data is transposed only where a
result or a matmul needs that.
"""

from collections import Counter
from collections.abc import Container

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import (
    Graph,
    Kind,
    Node,
    stamp,
    typical,
)
from ..loops.elements import probe
from ..primitives.shapes import behind_reshapes
from ..simplify.algebra import simplify
from .definitions import is_assembled
from .storage import stored_nodes


def choose_layouts(graph: Graph, job: Job) -> Graph:
    if not any(_reads_transposed(node, job.costs) for node in graph.nodes):
        return graph
    stored, fixed = stored_nodes(graph, job), set(map(behind_reshapes, graph.outputs))
    fixed.update(behind_reshapes(x) for node in graph.nodes if node.op.kind is Kind.REGION for x in node.inputs)
    copies, in_memory = {node: node for node in graph.inputs}, set(graph.inputs)
    for node in graph.nodes:
        copy = held = node.with_inputs(map(copies.__getitem__, node.inputs))
        is_free = node.op.kind in (Kind.MAP, Kind.SELECT, Kind.REDUCE) and not is_assembled(node)
        is_free &= node.op is not p.copy and (node not in fixed or _is_a_vector(node))
        if node in stored and is_free and (order := _order(copy, in_memory, job.costs)):
            held = _in_order(copy, order)
            copy = stamp(p.permute(held, axes=p.inverse_order(order)), node.origin)
        copies[node] = copy
        if node in stored:
            in_memory.add(held)
    return simplify(graph.copied_as(copies), job)


def _is_a_vector(node: Node) -> bool:
    """It then lies alike in any order."""
    return node.op.kind is Kind.REDUCE and node.size in node.shape


def _reads_transposed(node: Node, costs: CostModel) -> bool:
    for operand in node.inputs if node.op.kind in (Kind.MAP, Kind.SELECT, Kind.REDUCE) else ():
        while operand.op.kind is Kind.VIEW and typical(operand.size) >= costs.large:
            if operand.op is p.permute and operand.params["axes"][-1] != operand.ndim - 1:
                return True
            operand = operand.inputs[0]
    return False


def _order(node: Node, in_memory: Container[Node], costs: CostModel) -> tuple[int, ...] | None:
    """Of the axes, if another one than now should be last."""
    domain = node.inputs[0] if node.op.kind is Kind.REDUCE else node
    if typical(domain.size) < costs.worth_a_layout:
        return None
    variables, _, loads = probe(domain, in_memory)
    axes = [axis for axis, length in enumerate(domain.shape) if length != 1]
    votes = Counter({axes[-1]: 0})
    for source, offset in loads:
        weight = min(typical(source.size), typical(domain.size))
        votes.update({axis: weight for axis in axes if offset.stride(variables[axis]) == 1})
    ((best, _),) = votes.most_common(1)
    if best == axes[-1] or typical(domain.shape[best]) < costs.vector_axis:
        return None
    return (*(axis for axis in range(domain.ndim) if axis != best), best)


def _in_order(node: Node, order: tuple[int, ...]) -> Node:
    if node.op.kind is not Kind.REDUCE:
        return p.copy(p.permute(node, axes=order))
    return node.op(p.permute(node.inputs[0], axes=order), axes=tuple(sorted(map(order.index, node.params["axes"]))))
