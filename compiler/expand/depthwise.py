"""Direct convolution, for groups with too few channels to make a matmul of.

    before:  y = conv(x, w), with a group for each channel
    after:   y[n, i, j, c] = sum(x[n, i + a, j + b, c] * w[a, b, c] over a, b)

The groups go last, where vectors run along them. The gradients are convolutions of the same kind.
"""

import math

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import Graph, Node, rewrite, typical
from ..primitives.convolution import SPACE
from ..primitives.windows import every


def convolve_directly(graph: Graph, job: Job) -> Graph:
    if not any(_is_thin(node, job.costs) for node in graph.nodes):
        return graph
    return rewrite(graph, lambda node: _direct(node, job.costs) if _is_thin(node, job.costs) else node)


def _is_thin(node: Node, costs: CostModel) -> bool:
    if node.op is not p.conv or not (node.size and node.inputs[1].size):
        return False
    groups, examples, outputs = map(typical, node.shape[:SPACE])
    return groups >= costs.vector_axis and outputs * min(examples, typical(node.inputs[1].shape[2])) <= costs.short_axis


def _direct(node: Node, costs: CostModel) -> Node:
    (x, w), steps, dilations, before = node.inputs, *(node.params[name] for name in ("steps", "dilations", "before"))
    groups, examples, outputs, *lengths = node.shape
    channels, *taps = w.shape[2:]
    space = range(SPACE, node.ndim)
    # In a weight's gradient, the examples and the positions are what is summed. Those stay outermost.
    is_deep = typical(channels * math.prod(taps)) > typical(examples * math.prod(lengths)) and typical(
        channels
    ) > typical(examples)
    outer, inner = (2, 1) if is_deep else (1, 2)

    spans = [(size - 1) * dilation + 1 for size, dilation in zip(taps, dilations, strict=True)]
    x = p.framed(x, SPACE, before, [(n - 1) * step + span for n, step, span in zip(lengths, steps, spans, strict=True)])
    x = p.permute(x, axes=(outer, *space, inner, 0))
    x = p.copy(x) if is_deep or steps[-1] > 1 else x  # otherwise vectors can run along whichever axis is last in memory
    for n in reversed(range(len(taps))):
        x = every(p.windows(x, axis=1 + n, size=spans[n], step=steps[n]), 2 + n, dilations[n])
    positions, offsets, last = range(1, x.ndim - 2, 2), range(2, x.ndim - 2, 2), x.ndim - 1
    kept, summed = (last - 1, 0) if is_deep else (0, last - 1)

    w = p.copy(p.permute(w, axes=(2, *space, 1, 0)))
    if is_deep:
        x = p.permute(x, axes=(summed, *offsets, kept, *positions, last))
        shape, axes = (channels, *taps, examples, *lengths, outputs, groups), range(1 + len(taps))
        w = p.reshape(w, shape=(channels, *taps, *[1] * (1 + len(taps)), outputs, groups))
    else:
        x = p.permute(x, axes=(kept, *positions, summed, *offsets, last))
        shape, axes = (examples, *lengths, channels, *taps, outputs, groups), range(1 + len(taps), 2 + 2 * len(taps))
    x = p.reshape(x, shape=(*shape[:-2], 1, groups))
    total = p.multiply(p.broadcast_to(x, shape), p.broadcast_to(w, shape))
    if is_deep:  # each tap goes over the same positions, so those are taken a cache's worth at a time
        counts = [typical(math.prod(shape[start : len(axes)])) for start in axes]
        fits = (
            n for n, count in enumerate(counts) if 2 * count * typical(groups) * x.dtype.itemsize <= costs.second_cache
        )
        first = next(fits, len(axes) - 1)
        while first and counts[first] < 2 * typical(math.prod(lengths)):
            first -= 1
        total = p.reduce_sum(total, axes=tuple(axes[first:]))
    total = p.reduce_sum(total, axes=tuple(axes))
    total = p.reshape(total, shape=(examples, *lengths, outputs, groups))
    return p.permute(total, axes=(total.ndim - 1, 0, total.ndim - 2, *range(1, total.ndim - 2)))
