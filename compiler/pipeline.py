"""The passes, in order: the compiler's table of contents.

Autodiff (`autodiff.py`) has already run by now, since a gradient is only more graph. Code generation
(`cpu/kernel.py`, `cuda/kernel.py`) comes after, and only for the kernels that the runtime has not cached.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from .cpu.target import Target
from .cuda.target import Gpu
from .graph import Graph, Node
from .graph_verify import verify_graph
from .limits import CPU, Limits
from .loops.ir import Buffer
from .loops.program import Program, Step, Update
from .loops.verify import verify_program
from .passes.algebra import simplify
from .passes.bulges import find_bulges, recompute_bulges
from .passes.checks import expand_checks
from .passes.collectives import chain_collectives
from .passes.convolutions import expand_convolutions
from .passes.cse import merge_common_subexpressions
from .passes.deep_matmul import split_deep_matmuls
from .passes.definitions import define
from .passes.fuse import fuse
from .passes.guard_updates import guard_updates
from .passes.half import widen_half
from .passes.in_place import update_in_place
from .passes.inline import inline_calls
from .passes.layouts import choose_layouts
from .passes.long_axes import split_long_axes
from .passes.lower import lower, with_own_outputs
from .passes.memory import plan_memory
from .passes.order import in_running_order
from .passes.parallel_scatters import parallelize_scatters
from .passes.recompute import recompute_maps
from .passes.scans import merge_scans
from .passes.shared_weights import share_weights
from .passes.short_axes import unroll_short_axes
from .passes.sorting_network import expand_sorts
from .passes.storage import behind_reshapes, choose_stored
from .passes.thin_matmul import unfold_thin_and_integer_matmuls, unfold_thin_matmuls

_EXPANSIONS = (inline_calls, chain_collectives, expand_checks, expand_convolutions, widen_half)
_FOR_A_CPU = (unfold_thin_matmuls, unroll_short_axes, split_deep_matmuls)
_FOR_A_GPU = (unfold_thin_and_integer_matmuls, unroll_short_axes, expand_sorts, parallelize_scatters, split_long_axes)
_SIMPLIFICATIONS = (simplify, merge_common_subexpressions, merge_scans)


Progress = Callable[[], object]  # called after each pass


def _silent() -> None:
    pass


def is_verifying() -> bool:
    return os.environ.get("NABLA_LITE_VERIFY") == "1"


def optimize(graph: Graph, limits: Limits = CPU, progress: Progress = _silent) -> Graph:
    if is_verifying():
        verify_graph(graph)
    passes: list[Callable[[Graph], Graph]] = [
        *_EXPANSIONS,
        *(_FOR_A_GPU if limits.is_gpu else _FOR_A_CPU),
        *_SIMPLIFICATIONS,
        *(() if limits.is_gpu else (share_weights, recompute_bulges)),
        partial(choose_layouts, limits=limits),
        partial(recompute_maps, limits=limits),
    ]
    for graph_pass in passes:
        graph = graph_pass(graph)
        progress()
        if is_verifying():
            verify_graph(graph)
    return graph


def _steps(
    graph: Graph, memory: dict[Node, Buffer], replaced: Mapping[Node, Node], target: Target | Gpu
) -> tuple[Step, ...]:
    def lower_body(body: Graph, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> tuple[Step, ...]:
        body = with_own_outputs(optimize(body, target.limits))
        return _steps(body, dict(zip((*body.inputs, *body.outputs), (*inputs, *outputs), strict=True)), {}, target)

    stored = choose_stored(graph, target.limits)
    bulges = {} if target.limits.is_gpu else find_bulges(graph)
    groups = fuse(define(graph, stored, bulges, target.limits.is_gpu), stored, target.limits)
    return lower(graph, in_running_order(groups, graph, replaced), stored, memory, target, lower_body)


def build_program(
    graph: Graph, target: Target | Gpu, updates: Sequence[Update] = (), progress: Progress = _silent
) -> Program:
    graph = optimize(graph, target.limits, progress)
    if target.limits.is_gpu:
        graph = guard_updates(graph, updates)
    replaced = {
        behind_reshapes(graph.outputs[new]): graph.inputs[old] for old, new, overwrites in updates if overwrites
    }
    memory = {node: Buffer(node.dtype, node.size, holds=node) for node in (*graph.inputs, *replaced)}
    steps = _steps(graph, memory, replaced, target)
    inputs, outputs = (
        tuple(memory[behind_reshapes(node)] for node in nodes) for nodes in (graph.inputs, graph.outputs)
    )
    program = Program(graph, inputs, outputs, steps)
    program = plan_memory(update_in_place(program, {memory[new]: memory[old] for new, old in replaced.items()}))
    if is_verifying():
        verify_program(program)
    return program
