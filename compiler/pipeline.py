"""The passes, in order: the compiler's table of contents.

Autodiff (`autodiff.py`) has already run by now, since a gradient is only more graph. Code generation
(`cpu/kernel.py`) comes after, and only for the kernels that the runtime has not cached.
"""

import os

from .cpu.target import Target
from .graph import Graph
from .graph_verify import verify_graph
from .loops.ir import Program
from .loops.verify import verify_program
from .passes.algebra import simplify
from .passes.checks import expand_checks
from .passes.cse import merge_common_subexpressions
from .passes.definitions import define
from .passes.fuse import fuse
from .passes.half import widen_half
from .passes.inline import inline_calls
from .passes.lower import lower
from .passes.memory import plan_memory
from .passes.storage import choose_stored
from .passes.thin_matmul import unfold_thin_matmuls

GRAPH_PASSES = (
    inline_calls,
    expand_checks,
    widen_half,
    unfold_thin_matmuls,
    simplify,
    merge_common_subexpressions,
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


def build_program(graph: Graph, target: Target) -> Program:
    graph = optimize(graph)
    stored = choose_stored(graph)
    groups = fuse(define(graph, stored), stored)
    program = plan_memory(lower(graph, groups, stored, target))
    if _verifying():
        verify_program(program)
    return program
