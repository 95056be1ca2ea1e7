"""Library calls: describes a matmul for cuBLAS, which takes a batch of matrices that are evenly spaced in memory."""

import itertools
import math
from collections.abc import Container, Mapping
from typing import NamedTuple

from .. import primitives as p
from ..ir import FLOAT32, HALVES, Node, possibly, surely
from ..loops.elements import probe
from ..loops.ir import Buffer, Load
from ..loops.program import Gemm, Matrices


class _Layout(NamedTuple):
    source: Node
    start: int
    leading: int
    batch_stride: int
    transposed: bool


def _layout(operand: Node, stored: Container[Node]) -> _Layout | None:
    """How `operand` lies in a stored node, if it is a view that cuBLAS can read."""
    variables, element, loads = probe(operand, stored)
    *batch, rows, columns = variables
    if not isinstance(element, Load) or not element.index.terms.keys() <= set(variables):
        return None
    strides = {var: element.index.terms.get(var, 0) for var in variables}
    batch = [var for var in batch if var.extent != 1]
    batch_stride = strides[batch[-1]] if batch else 0
    if possibly(batch_stride < 0) or any(strides[a] != strides[b] * b.extent for a, b in itertools.pairwise(batch)):
        return None
    for outer, inner in ((rows, columns), (columns, rows)):
        if strides[inner] == 1 and surely(strides[outer] >= inner.extent):
            return _Layout(loads[-1][0], element.index.constant, strides[outer], batch_stride, outer is columns)
    return None


def suits_library(operand: Node, stored: Container[Node]) -> bool:
    return _layout(operand, stored) is not None


def library_operands(product: Node, stored: Container[Node]) -> tuple[Node, ...]:
    """If both are converted from one kind of half, it takes the halves. That is what reaches the tensor cores."""
    halves = tuple(x.inputs[0] for x in product.inputs if x.op is p.cast and x not in stored)
    is_narrow = len(halves) == 2 and halves[0].dtype == halves[1].dtype in HALVES and product.dtype == FLOAT32
    return halves if is_narrow else product.inputs


def lower_gemm(node: Node, stored: Container[Node], memory: Mapping[Node, Buffer]) -> Gemm:
    def matrices(operand: Node) -> Matrices:
        layout = _layout(operand, stored)
        assert layout
        whole = memory[layout.source]
        window = Buffer(whole.dtype, whole.size - layout.start, base=whole, start=layout.start)
        return Matrices(window, layout.leading, layout.batch_stride, layout.transposed)

    left, right = map(matrices, library_operands(node, stored))
    *batch, rows, columns = node.shape
    return Gemm(left, right, memory[node], (rows, columns, node.inputs[0].shape[-1], math.prod(batch)), node)
