"""For a GPU: each matmul goes to cuBLAS, which takes a batch of matrices that are evenly spaced in memory."""

import itertools
from collections.abc import Container, Mapping
from typing import NamedTuple

from .. import primitives as p
from ..graph import Graph, Node
from ..loops.elements import Elements
from ..loops.index import Index, Var
from ..loops.ir import Buffer, Load
from ..loops.program import Gemm, Matrices
from .storage import behind_reshapes


class _Layout(NamedTuple):
    source: Node
    start: int
    leading: int
    batch_stride: int
    transposed: bool


def _layout(operand: Node, stored: Container[Node]) -> _Layout | None:
    """How `operand` lies in a stored node, if it is a view that cuBLAS can read."""
    sources: list[Node] = []

    def load(node: Node, offset: Index) -> Load:
        sources.append(node)
        return Load(Buffer(node.dtype, node.size), offset)

    *batch, rows, columns = variables = list(map(Var, operand.shape))
    element = Elements(stored, load).read(operand, tuple(map(Index.of, variables)))
    if not isinstance(element, Load) or not element.index.terms.keys() <= set(variables):
        return None
    strides = {var: element.index.terms.get(var, 0) for var in variables}
    batch = [var for var in batch if var.extent > 1]
    batch_stride = strides[batch[-1]] if batch else 0
    if batch_stride < 0 or any(strides[a] != strides[b] * b.extent for a, b in itertools.pairwise(batch)):
        return None
    for outer, inner in ((rows, columns), (columns, rows)):
        if strides[inner] == 1 and strides[outer] >= inner.extent:
            return _Layout(sources[-1], element.index.constant, strides[outer], batch_stride, outer is columns)
    return None


def store_awkward_operands(graph: Graph, stored: set[Node]) -> None:
    """Storing one changes how another view of it lies, hence the rounds."""
    operands = [operand for node in graph.nodes if node.op is p.matmul for operand in node.inputs]
    while awkward := [operand for operand in operands if _layout(operand, stored) is None]:
        stored.update(
            operand if behind_reshapes(operand) in stored else behind_reshapes(operand) for operand in awkward
        )


def lower_gemm(node: Node, stored: Container[Node], memory: Mapping[Node, Buffer]) -> Gemm:
    def matrices(operand: Node) -> Matrices:
        layout = _layout(operand, stored)
        assert layout
        whole = memory[layout.source]
        window = Buffer(whole.dtype, whole.size - layout.start, base=whole, start=layout.start)
        return Matrices(window, layout.leading, layout.batch_stride, layout.transposed)

    left, right = map(matrices, node.inputs)
    return Gemm(left, right, memory[node], node)
