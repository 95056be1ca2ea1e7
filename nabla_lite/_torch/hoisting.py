"""Cuts the false ties between a graph's nodes, so that what stays in PyTorch can run ahead of what is compiled.

before:  h = relu(x)      n = h.size(0)      mask = bernoulli(h, p)
after:   h = relu(x)      n = s0             mask = bernoulli(empty(s0), p)
"""

from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .layouts import memory_order
from .translation import value_of

aten = torch.ops.aten
_SIZES = {aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int, aten.sym_storage_offset.default}
_DRAWS_LIKE = {
    *(aten.bernoulli.p, aten.rand_like.default, aten.randn_like.default, aten.randint_like.default),
    *(aten.uniform.default, aten.normal_functional.default, aten.exponential.default),
}


def cut_false_ties(graph: Graph) -> None:
    tracer, inputs = GraphAppendingTracer(graph), graph.find_nodes(op="placeholder")
    symbols = {value_of(x).node.expr: Proxy(x, tracer) for x in inputs if isinstance(value_of(x), torch.SymInt)}

    def is_known(size: Any) -> bool:
        return isinstance(size, int) or size.node.expr.free_symbols <= symbols.keys()

    def from_inputs(size: Any) -> Node | int:
        found = size if isinstance(size, int) else sympy_interp(PythonReferenceAnalysis, symbols, size.node.expr)
        if isinstance(found, Proxy):
            found.node.meta.setdefault("val", size)
        return found.node if isinstance(found, Proxy) else int(found)

    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target in _SIZES and is_known(value_of(node)):
                node.replace_all_uses_with(from_inputs(value_of(node)))
            elif node.target in _DRAWS_LIKE and all(map(is_known, (like := value_of(node.args[0])).shape)):
                layout = list(map(from_inputs, like.shape)), memory_order(like.stride())
                empty = graph.call_function(
                    aten.empty_permuted.default, layout, {"dtype": like.dtype, "device": like.device}
                )
                empty.meta["val"] = like
                node.update_arg(0, empty)
        if node.target is aten._assert_tensor_metadata.default:  # which tracing has checked
            graph.erase_node(node)
    graph.eliminate_dead_code()
