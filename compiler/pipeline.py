"""The passes, in order: the compiler's table of contents.

Autodiff (`autodiff.py`) has already run by now, since a gradient is only more graph. Code generation
(`cpu/kernel.py`) comes after, and only for the kernels that the runtime has not cached.
"""

import os
from collections.abc import Mapping, Sequence

from .cpu.target import Target
from .graph import Graph, Node
from .graph_verify import verify_graph
from .loops.ir import Buffer
from .loops.program import Program, Step
from .loops.verify import verify_program
from .passes.algebra import simplify
from .passes.checks import expand_checks
from .passes.convolutions import expand_convolutions
from .passes.cse import merge_common_subexpressions
from .passes.definitions import define
from .passes.fuse import fuse
from .passes.half import widen_half
from .passes.in_place import update_in_place
from .passes.inline import inline_calls
from .passes.lower import lower, with_own_outputs
from .passes.memory import plan_memory
from .passes.order import in_running_order
from .passes.scans import merge_scans
from .passes.storage import behind_reshapes, choose_stored
from .passes.thin_matmul import unfold_thin_matmuls

Update = tuple[int, int]  # the position of an input, and that of an output of its type which takes its place

GRAPH_PASSES = (
    inline_calls,
    expand_checks,
    expand_convolutions,
    widen_half,
    unfold_thin_matmuls,
    simplify,
    merge_common_subexpressions,
    merge_scans,
)


def _verifying() -> bool:
    return os.environ.get("NABLA_LITE_VERIFY") == "1"


def optimize(graph: Graph) -> Graph:
    if _verifying():
        verify_graph(graph)
    for graph_pass in GRAPH_PASSES:
        graph = graph_pass(graph)
        if _verifying():
            verify_graph(graph)
    return graph


def _steps(graph: Graph, memory: dict[Node, Buffer], replaced: Mapping[Node, Node], target: Target) -> tuple[Step, ...]:
    def lower_body(body: Graph, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> tuple[Step, ...]:
        body = with_own_outputs(optimize(body))
        return _steps(body, dict(zip((*body.inputs, *body.outputs), (*inputs, *outputs), strict=True)), {}, target)

    stored = choose_stored(graph)
    groups = in_running_order(fuse(define(graph, stored), stored), graph, replaced)
    return lower(graph, groups, stored, memory, target, lower_body)


def build_program(graph: Graph, target: Target, updates: Sequence[Update] = ()) -> Program:
    graph = optimize(graph)
    memory = {node: Buffer(node.dtype, node.size) for node in graph.inputs}
    replaced = {behind_reshapes(graph.outputs[new]): graph.inputs[old] for old, new in updates}
    steps = _steps(graph, memory, replaced, target)
    inputs, outputs = (
        tuple(memory[behind_reshapes(node)] for node in nodes) for nodes in (graph.inputs, graph.outputs)
    )
    program = update_in_place(
        Program(graph, inputs, outputs, steps), {outputs[new]: inputs[old] for old, new in updates}
    )
    program = plan_memory(program)
    if _verifying():
        verify_program(program)
    return program
