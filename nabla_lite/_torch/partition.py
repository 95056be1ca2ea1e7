"""Divides an ATen graph into compiled stages, and what PyTorch runs between them.

Each node has a *level*: an odd one is a stage, and an even one is PyTorch's. It is as low as its operands allow.
Views and arithmetic on sizes have none. They cost nothing, so they are repeated wherever they are read, and it is
PyTorch that takes any view which leaves the graph. That gives the graph's results exactly PyTorch's aliasing.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .._tracing import warn_once
from .decompositions import draws
from .hoisting import cut_false_ties
from .layouts import fills_its_storage, memory_order
from .stages import Stage
from .translation import is_arithmetic, obstacle, value_of

aten = torch.ops.aten
_ALLOCATIONS = {aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default}
_READ_STORAGE = {aten.as_strided.default, aten.as_strided_scatter.default}
_COMPUTE_NOTHING = ("sym_", "_assert", "_functional_assert", "_local_scalar_dense", "as_strided", "_record_function")


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


class _Levels:
    def __init__(self, graph: Graph) -> None:
        self.levels: dict[Node, int] = {}
        self.sources: dict[Node, dict[Node, None]] = {}  # the nodes with a level that it reads, through any views
        self.minds_storage = any(node.target in _READ_STORAGE for node in graph.nodes)
        floor = in_order = 0
        for node in graph.nodes:
            self.sources[node] = {source: None for x in node.all_input_nodes for source in self._behind(x)}
            after = max([floor, *map(self.levels.__getitem__, self.sources[node])])
            if node.op in ("placeholder", "get_attr"):
                self.levels[node] = 0
            elif node.op == "output" or is_arithmetic(node) or self._is_our_view(node):
                continue
            elif node.target is operator.getitem:
                self.levels[node] = self.levels[node.args[0]]
            elif self._is_compiled(node):
                self.levels[node] = after | 1
            elif _is_view(node) or node.target in _ALLOCATIONS:
                self.levels[node] = after + after % 2
            else:  # draws and effects keep their order, and nothing passes a write
                writes = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
                after = max(self.levels.values(), default=0) if writes else max(after, in_order)
                self.levels[node] = in_order = after + after % 2
                floor = in_order if writes else floor

    def _behind(self, node: Node) -> Collection[Node]:
        return [node] if node in self.levels else self.sources[node]

    def _is_our_view(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] not in self.levels
        return _is_view(node) and obstacle(node) is None

    def _is_compiled(self, node: Node) -> bool:
        name = getattr(node.target, "__name__", "")
        if draws(node.target) or _is_view(node) or node.target in _ALLOCATIONS or name.startswith(_COMPUTE_NOTHING):
            return False
        if lacking := obstacle(node):
            warn_once(f"nabla_lite cannot compile {lacking}, so PyTorch runs that, between the compiled parts.")
            return False
        # A stage's results are dense, and `as_strided` could tell.
        return (
            not self.minds_storage or not isinstance(value_of(node), torch.Tensor) or fills_its_storage(value_of(node))
        )


def _after_convolutions(graph: Graph) -> set[Node]:
    """The images that our kernels would rather keep channels-last."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.target is aten.convolution.default or not (_is_view(node) or found.isdisjoint(node.all_input_nodes)):
            value = value_of(node)
            found.update([node] * (isinstance(value, tuple | list) or getattr(value, "ndim", 0) >= 3))
    return found


def partitioned(
    module: GraphModule, name: str, visible: int | None = None, frozen: Collection[int] = ()
) -> GraphModule:
    """The results past the first `visible` are saved for the backward pass, so we choose their strides.

    `frozen` has the positions of the inputs that will not change.
    """
    graph = module.graph
    cut_false_ties(graph)
    plan, output = _Levels(graph), graph.output_node()
    levels, by_level = plan.levels, defaultdict(list)
    for node, level in levels.items():
        by_level[level].append(node)
    exported = {
        source for node in (*levels, output) for source in plan.sources[node] if levels.get(node) != levels[source]
    }

    results = output.args[0]
    shown = {x for x in results[:visible] if isinstance(x, Node)}
    seen_by_pytorch = {x for node in (*shown, *levels) if levels.get(node, 0) % 2 == 0 for x in plan.sources[node]}
    channels_last = (
        set() if visible is None or plan.minds_storage else _after_convolutions(graph) - seen_by_pytorch - shown
    )
    inputs = graph.find_nodes(op="placeholder")
    constant = {*map(inputs.__getitem__, frozen), *(graph.find_nodes(op="get_attr") if frozen else ())}

    outer, copies = Graph(), dict[Node, Node]()

    def in_pytorch(node: Node) -> Node:
        if node not in copies:
            copies[node] = copy = outer.node_copy(node, in_pytorch)
            if node.target in (aten.view.default, aten._unsafe_view.default):  # its operand may have other strides
                copy.target = aten.reshape.default
        return copies[node]

    def order_of(node: Node) -> tuple[int, ...]:
        fake = value_of(node)
        return (0, *range(2, fake.ndim), 1) if node in channels_last else memory_order(fake.stride())

    for level, nodes in sorted(by_level.items()):
        if level % 2 == 0:
            list(map(in_pytorch, nodes))
            continue
        operands = list({x: None for node in nodes for x in plan.sources[node] if levels[x] != level})
        outputs = {node: order_of(node) for node in nodes if node in exported and value_of(node) is not None}
        stage = Stage(name, operands, nodes, outputs, constant)
        call = outer.call_function(_named(stage), tuple(map(in_pytorch, stage.operands)))
        copies.update((node, outer.call_function(operator.getitem, (call, n))) for n, node in enumerate(outputs))
        copies.update((node, None) for node in nodes if value_of(node) is None)
    outer.output(map_arg(results, in_pytorch))
    return GraphModule(module, outer)


def _named(stage: Stage) -> Any:
    """FX calls only what looks like a function."""
    return functools.update_wrapper(functools.partial(stage.run), stage.run)
