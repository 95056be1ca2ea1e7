"""Implicit im2col: writes each convolution as a matmul whose left operand is the windows of the input.

    before:  y = conv(x, w)
    after:   y = windows(x).reshape(pixels, k) @ w.reshape(channels, k).T

The windows are a view, which the matmul reads where it lies, so no matrix of patches is built. The exception is a
small image with many channels. Its patches are smaller than the weights, so they are stored and go on the right, and it
is the weights, or their gradient, that stay where they lie.
"""

import math

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel, at_most
from ..ir import Graph, Node, rewrite, typical
from ..primitives.convolution import SPACE
from ..primitives.matmul import swapped


def im2col(graph: Graph, job: Job) -> Graph:
    if not any(node.op is p.conv for node in graph.nodes):
        return graph
    return rewrite(graph, lambda node: as_matmul(node, swaps=node.op is p.conv and _has_few_pixels(node, job.costs)))


def _has_few_pixels(node: Node, costs: CostModel) -> bool:
    """In a weight's gradient, the taps are the pixels and the positions are the taps."""
    (_, examples, outputs, *lengths), (channels, *taps) = node.shape, node.inputs[1].shape[2:]
    positions, window = typical(math.prod(lengths)), typical(math.prod(taps))
    pixels = at_most(channels * math.prod(taps) if window > positions else examples * math.prod(lengths))
    return min(positions, window) > 1 and typical(outputs) >= max(2 * pixels, costs.many_channels)


def as_matmul(node: Node, channels_last: bool = False, swaps: bool = False) -> Node:
    """With `channels_last` along the inner axis, images are read in order, but the weights are not."""
    if node.op is not p.conv:
        return node
    x, w = node.inputs
    if not (node.size and w.size):
        return p.full_like(node, 0)
    groups, examples, outputs, *lengths = node.shape
    inner = math.prod(w.shape[2:])

    patches = p.sliding(x, w.shape[SPACE:], **node.params)
    taps = tuple(range(SPACE + 1, patches.ndim, 2))
    patches = p.permute(
        patches, axes=(0, 1, *range(SPACE, patches.ndim, 2), *((*taps, 2) if channels_last else (2, *taps)))
    )
    left = p.reshape_to(patches, (groups, examples * math.prod(lengths), inner))
    w = p.permute(w, axes=(0, 1, *range(SPACE, w.ndim), 2)) if channels_last else w
    right = p.permute(p.reshape_to(w, (groups, outputs, inner)), axes=(0, 2, 1))
    product = swapped(p.matmul(swapped(right), p.copy(swapped(left)))) if swaps else p.matmul(left, right)
    product = p.reshape_to(product, (groups, examples, *lengths, outputs))
    return p.permute(product, axes=(0, 1, node.ndim - 1, *range(2, node.ndim - 1)))
