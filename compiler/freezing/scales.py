"""Batch-norm folding: moves a constant factor for each channel into the weights that made that channel.

before:  y = (conv(x, w) - mean) * scale + bias
after:   y = conv(x, w * scale) + (bias - mean * scale)
"""

import itertools
from collections import Counter
from collections.abc import Collection
from functools import reduce

from .. import primitives as p
from ..ir import FLOAT32, FLOAT64, Graph, Node, Type, ancestry, stamp
from ..loops.elements import probe
from ..loops.index import Index
from ..primitives.convolution import SPACE
from .constants import constants_in, is_constant


def fold_scales(graph: Graph, frozen: Collection[int]) -> Graph:
    readers = Counter(itertools.chain(graph.outputs, *(node.inputs for node in graph.nodes)))
    folder, copies = _Folder(constants_in(graph, frozen) & set(graph.inputs)), {node: node for node in graph.inputs}
    for node in graph.nodes:
        copy = node.with_inputs(map(copies.__getitem__, node.inputs))
        copies[node] = stamp(folder.folded(copy) or copy, node.origin)
        for made in ancestry([copies[node]], lambda x: x.serial < copy.serial)[0]:  # noqa: B023
            folder.constants.update([made] * is_constant(made, folder.constants))
        folder.shared.update([copies[node]] * (readers[node] > 1))
    return graph.copied_as(copies)


class _Folder:
    def __init__(self, constants: set[Node]) -> None:
        self.constants, self.shared = constants, set[Node]()

    def _split(self, node: Node) -> tuple[Node, Node] | None:
        """The operand that varies and has no other reader, and the other one before its broadcast, in the same rank."""
        for x, other in (node.inputs, node.inputs[::-1])[: 1 + (node.op is not p.subtract)]:
            small = other.inputs[0] if other.op is p.broadcast else other
            if small in self.constants and x not in self.constants and x not in self.shared:
                return x, p.reshape_to(small, (1,) * (node.ndim - small.ndim) + small.shape)
        return None

    def _shifted(self, node: Node) -> tuple[Node, Node] | None:
        pair = self._split(node) if node.op in (p.add, p.subtract) else None
        return pair and (pair[0], pair[1] if node.op is p.add else p.negative(pair[1]))

    def folded(self, node: Node) -> Node | None:
        if node.dtype not in (FLOAT32, FLOAT64):
            return None
        if (outer := self._shifted(node)) and (inner := self._shifted(outer[0])) and inner[1].shape == outer[1].shape:
            return p.add(inner[0], p.broadcast_to(p.add(inner[1], outer[1]), node.shape))
        if node.op is not p.multiply or not (pair := self._split(node)):
            return None
        (x, scale), inner = pair, self._shifted(pair[0])
        if (inner and inner[1].shape != scale.shape) or not (scaled := self._scaled(inner[0] if inner else x, scale)):
            return None
        return p.add(scaled, p.broadcast_to(p.multiply(inner[1], scale), node.shape)) if inner else scaled

    def _scaled(self, x: Node, scale: Node) -> Node | None:
        views: list[Node] = []
        while x.op in (p.reshape, p.permute) and x.inputs[0] not in self.shared:
            views.insert(0, x)
            x = x.inputs[0]
        if x.op not in (p.conv, p.matmul) or (weight := x.inputs[1]) not in self.constants or not x.size:
            return None

        def viewed(product: Node) -> Node:
            return reduce(lambda inner, view: view.with_inputs([inner]), views, product)

        # Seen through the views, the number of the channel must be the index that the scale varies with.
        in_result = in_weight = weight.shape[-1:]
        if x.op is p.conv:
            space = (1,) * (x.ndim - SPACE)
            in_result, in_weight = (x.shape[0], 1, x.shape[2], *space), (*weight.shape[:2], 1, *space)
        channels = p.parameter(type=Type(in_result, x.dtype))
        if not 1 < channels.size == scale.size in scale.shape:
            return None
        variables, _, ((_, offset),) = probe(viewed(p.broadcast_to(channels, x.shape)), {channels})
        if offset != Index.of(variables[scale.shape.index(scale.size)]):
            return None
        return viewed(
            x.with_inputs(
                [x.inputs[0], p.multiply(weight, p.broadcast_to(p.reshape_to(scale, in_weight), weight.shape))]
            )
        )
