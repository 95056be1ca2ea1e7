"""Chooses the definitions that compute each stored node."""

import math

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Kind, Node
from .definitions import Along, Copy, Definition, Opaque, Product, Reduce, Scatter, Stack, is_assembled, is_stack
from .flash_attention import Attention, find_attention
from .padding import padded_in_place


def define(graph: Graph, stored: set[Node], job: Job) -> list[Definition]:
    attentions = {} if job.backend.calls_blas else find_attention(graph, job.costs)
    nodes = (node for node in graph.nodes if node in stored and node.size)
    definitions = [found for node in nodes for found in _definitions(node, attentions.get(node), stored, job)]
    for definition in definitions:
        definition.attention = attentions.get(definition.node)
    return definitions


def _definitions(node: Node, attention: Attention | None, stored: set[Node], job: Job) -> list[Definition]:
    if node.op.kind is Kind.REGION:
        return [Opaque(node)]
    if node.op.kind is Kind.REDUCE:
        return [Reduce(node, job.costs.split_axes(node))]
    if node.op.kind is Kind.ORDERED:
        return [Along(node)]
    if node.op is p.matmul:
        return [Product(node, job, attention)]
    if node.op is p.scatter:
        return [Copy(node, node.inputs[0]), Scatter(node, is_parallel=job.backend.has_atomics)]
    if is_stack(node):
        return [Stack(node)]
    if is_assembled(node):
        stride = math.prod(node.shape[node.params["axis"] + 1 :])
        return [
            Copy(node, part, start * stride) for part, start in zip(node.inputs, node.params["starts"], strict=True)
        ]
    return padded_in_place(node, stored, job.costs) or [Definition(node, node.shape)]
