"""Weight prepacking: stores a matmul's constant right operand in the panels that its inner loop reads.

before:  y = x @ w                              each tile copies its part of w, at every call
after:   y = x @ view(panels(w))                panels(w) is [n / 16, k, 16], and is read where it lies
"""

from collections.abc import Collection

from .. import primitives as p
from ..backend import Job
from ..expand.im2col import as_matmul
from ..expand.winograd import with_frozen_kernel
from ..ir import Graph, Node, stamp, typical
from ..primitives.decoding import decoding
from .constants import constants_in


def pack_weights(graph: Graph, frozen: Collection[int], job: Job) -> Graph:
    constants, copies = constants_in(graph, frozen), {node: node for node in graph.inputs}
    for node in graph.nodes:
        operands = list(map(copies.__getitem__, node.inputs))
        if node.op is p.matmul and node not in constants and node.inputs[1] in constants and _gains(node, job):
            width = job.backend.register_tile(node.dtype, *node.shape[-2:])[1]
            operands[1] = stamp(_in_panels(operands[1], width), node.origin)
        copies[node] = node.with_inputs(operands)
    return graph.copied_as(copies)


def expand_convolutions(graph: Graph, frozen: Collection[int], job: Job) -> Graph:
    """A constant kernel costs nothing to reorder, so it takes the order that suits the images."""
    constants, copies = constants_in(graph, frozen), {node: node for node in graph.inputs}
    for node in graph.nodes:
        copies[node] = node.with_inputs(map(copies.__getitem__, node.inputs))
        if node.op is p.conv and (kernel := node.inputs[1]) in constants:
            is_deep, copy = kernel.shape[2] >= job.costs.vector_axis, copies[node]
            copies[node] = stamp(with_frozen_kernel(copy, job) or as_matmul(copy, is_deep), node.origin)
    return graph.copied_as(copies)


def _gains(product: Node, job: Job) -> bool:
    """One row reads the weights in order as they are. A matrix that is broadcast would be stored many times."""
    right = product.inputs[1]
    is_wide = min(right.shape[-2:]) > job.costs.short_axis and typical(product.shape[-2]) > 1
    is_narrow = right.dtype.itemsize < 4 or decoding(right)
    return is_wide and not job.backend.calls_blas and not is_narrow and right.op is not p.broadcast


def _in_panels(right: Node, width: int) -> Node:
    *batch, depth, columns = right.shape
    count, axis = -(-columns // width), len(batch)
    order = (*range(axis), axis + 1, axis, axis + 2)
    split = p.reshape(p.framed(right, axis + 1, [0], [count * width]), shape=(*batch, depth, count, width))
    panels = p.copy(p.permute(split, axes=order))
    joined = p.reshape(p.permute(panels, axes=order), shape=(*batch, depth, count * width))
    return p.framed(joined, axis + 1, [0], [columns])
