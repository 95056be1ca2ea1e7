"""Store each large temporary with the axis last along which it reads its operands.

A convolution's result has its channels last in memory, whatever its shape says. With this pass so do the activations,
pooling and padding that follow it, and data is transposed only where a result or a matmul needs that.
"""

from collections import Counter
from collections.abc import Container

from .. import primitives as p
from ..graph import Graph, Kind, Node, stamp
from ..limits import Limits
from ..loops.elements import probe
from .algebra import simplify
from .storage import behind_reshapes, choose_stored, is_assembled

_LARGE = 2**14
_SHORTEST = 8  # an axis that is worth running along


def choose_layouts(graph: Graph, limits: Limits) -> Graph:
    if not any(map(_reads_transposed, graph.nodes)):
        return graph
    stored, fixed = choose_stored(graph, limits), set(map(behind_reshapes, graph.outputs))
    fixed.update(behind_reshapes(x) for node in graph.nodes if node.op.kind is Kind.REGION for x in node.inputs)
    copies, in_memory = {node: node for node in graph.inputs}, set(graph.inputs)
    for node in graph.nodes:
        copy = held = node.with_inputs(map(copies.__getitem__, node.inputs))
        is_free = node.op.kind in (Kind.MAP, Kind.SELECT, Kind.REDUCE) and not is_assembled(node) and node not in fixed
        if node in stored and is_free and (order := _order(copy, in_memory)):
            held = _in_order(copy, order)
            copy = stamp(p.permute(held, axes=p.inverse_order(order)), node.origin)
        copies[node] = copy
        if node in stored:
            in_memory.add(held)
    return simplify(Graph(graph.inputs, *(tuple(map(copies.__getitem__, x)) for x in (graph.outputs, graph.effects))))


def _reads_transposed(node: Node) -> bool:
    for operand in node.inputs if node.op.kind in (Kind.MAP, Kind.SELECT, Kind.REDUCE) else ():
        while operand.op.kind is Kind.VIEW and operand.size >= _LARGE:
            if operand.op is p.permute and operand.params["axes"][-1] != operand.ndim - 1:
                return True
            operand = operand.inputs[0]
    return False


def _order(node: Node, in_memory: Container[Node]) -> tuple[int, ...] | None:
    """Of the axes, if another one than now should be last."""
    domain = node.inputs[0] if node.op.kind is Kind.REDUCE else node
    if domain.size < _LARGE:
        return None
    variables, _, loads = probe(domain, in_memory)
    axes = [axis for axis, length in enumerate(domain.shape) if length > 1]
    votes = Counter({axes[-1]: 0})
    for source, offset in loads:
        votes.update({axis: min(source.size, domain.size) for axis in axes if offset.stride(variables[axis]) == 1})
    ((best, _),) = votes.most_common(1)
    if best == axes[-1] or domain.shape[best] < _SHORTEST:
        return None
    return (*(axis for axis in range(domain.ndim) if axis != best), best)


def _in_order(node: Node, order: tuple[int, ...]) -> Node:
    if node.op.kind is not Kind.REDUCE:
        return p.copy(p.permute(node, axes=order))
    return node.op(p.permute(node.inputs[0], axes=order), axes=tuple(sorted(map(order.index, node.params["axes"]))))
