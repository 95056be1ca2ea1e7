"""Implicit im2col: writes each convolution as a matmul whose left operand is the windows of the input.

    before:  y = conv(x, w)
    after:   y = windows(x).reshape(pixels, k) @ w.reshape(channels, k).T

The windows are a view, which the matmul reads where it lies, so no matrix of patches is ever built.
"""

import math

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Node, rewrite
from ..primitives.convolution import SPACE


def im2col(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, as_matmul) if any(node.op is p.conv for node in graph.nodes) else graph


def as_matmul(node: Node, channels_last: bool = False) -> Node:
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
    product = p.reshape_to(p.matmul(left, right), (groups, examples, *lengths, outputs))
    return p.permute(product, axes=(0, 1, node.ndim - 1, *range(2, node.ndim - 1)))
