"""The passes, in order: the compiler's table of contents.

Autodiff and batching (`transforms/`) have run by now, since a gradient is only more graph. Code generation
(`backends/`) comes after, and only for the kernels that the runtime has not cached.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .backend import Backend, Job, Pass
from .expand.block_sorts import expand_sorts
from .expand.checks import expand_checks
from .expand.collectives import chain_collectives
from .expand.complex_parts import split_complex
from .expand.depthwise import convolve_directly
from .expand.fourier import plan_ffts
from .expand.half import widen_half, widen_last
from .expand.im2col import im2col
from .expand.inlining import inline_calls
from .expand.linear_algebra import expand_linear_algebra
from .expand.long_axes import split_long_axes
from .expand.parallel_scatters import parallelize_scatters
from .expand.predicated_updates import predicate_updates
from .expand.short_axes import unroll_short_axes
from .expand.sorts import choose_sorts
from .expand.split_k import split_k
from .expand.thin_matmul import unfold_thin_matmuls
from .expand.winograd import convolve_by_winograd
from .freezing.constants import split_off_constants
from .freezing.packing import expand_convolutions, pack_weights
from .freezing.scales import fold_scales
from .ir import Graph
from .ir.verify import verify_graph
from .loops.ir import Buffer
from .loops.program import Program, Update
from .loops.verify import verify_program
from .lowering.program import lower
from .lowering.small_kernels import concatenate_kernels
from .memory.arena import plan_arena
from .memory.donation import donate_buffers
from .schedule.flash_attention import rematerialize_attention
from .schedule.fusion import fuse
from .schedule.layouts import choose_layouts
from .schedule.order import order_groups
from .schedule.rematerialization import rematerialize_maps
from .schedule.storage import choose_storage
from .schedule.tiling import tile_groups
from .simplify.algebra import simplify
from .simplify.cse import merge_common_subexpressions
from .simplify.loops import optimize_loops
from .simplify.scans import merge_scans
from .simplify.shared_weights import share_weights
from .simplify.small_writes import write_in_place
from .simplify.sparse_updates import update_sparsely


def _optional(run: Pass) -> Pass:
    """It runs for the back ends that list it among their `passes`."""
    return lambda ir, job: run(ir, job) if run in job.backend.passes else ir


PASSES: list[Pass] = [
    # Regions and effects. What moves out of a loop must still meet the other passes.
    inline_calls,
    chain_collectives,
    expand_checks,
    merge_scans,
    optimize_loops,
    write_in_place,
    # Expand: large ops into simple ones
    expand_linear_algebra,
    plan_ffts,
    split_complex,
    convolve_directly,
    _optional(convolve_by_winograd),
    im2col,
    widen_half,
    unfold_thin_matmuls,
    unroll_short_axes,
    _optional(split_k),
    _optional(choose_sorts),
    _optional(expand_sorts),
    _optional(parallelize_scatters),
    _optional(split_long_axes),
    # Simplify
    simplify,
    merge_common_subexpressions,
    _optional(share_weights),
    _optional(update_sparsely),
    # Trade work for memory
    _optional(rematerialize_attention),
    choose_layouts,
    rematerialize_maps,
    _optional(predicate_updates),
    _optional(widen_last),
    # Graph -> Schedule
    choose_storage,
    fuse,
    order_groups,
    tile_groups,
    # Schedule -> Program
    lower,
    donate_buffers,
    _optional(concatenate_kernels),
    plan_arena,
]


def is_verifying() -> bool:
    return os.environ.get("NABLA_LITE_VERIFY") == "1"


def new_job(backend: Backend, updates: Sequence[Update] = ()) -> Job:
    def lower_body(
        body: Graph, inputs: Sequence[Buffer], outputs: Sequence[Buffer], own: Sequence[Update] = ()
    ) -> Program:
        """Its buffers get their memory with those of the program around it."""
        lowered: Program = run_passes(body, replace(job, updates=own, buffers=(*inputs, *outputs)), before=plan_arena)
        job.homes.update(lowered.homes)
        return lowered

    job = Job(backend, lower_body, updates)
    return job


def run_passes(ir: Any, job: Job, before: Pass | None = None, progress: Callable[[], object] = lambda: None) -> Any:
    for run in PASSES[: before and PASSES.index(before)]:
        if isinstance(ir, Graph) and is_verifying():
            verify_graph(ir)
        ir = run(ir, job)
        progress()
    return ir


def optimize(graph: Graph, backend: Backend) -> Graph:
    """Only the passes from graph to graph."""
    optimized: Graph = run_passes(graph, new_job(backend), before=choose_storage)
    return optimized


def build_program(
    graph: Graph, backend: Backend, updates: Sequence[Update] = (), progress: Callable[[], object] = lambda: None
) -> Program:
    program: Program = run_passes(graph, new_job(backend, updates), progress=progress)
    if is_verifying():
        verify_program(program)
    return program


def freeze(graph: Graph, frozen: Sequence[int], backend: Backend) -> tuple[Graph, Graph]:
    """Comes before all of that, if the inputs at these positions will not change. Each graph is then a program."""
    job = new_job(backend)
    for run in (inline_calls, expand_linear_algebra, plan_ffts, split_complex, simplify):
        graph = run(graph, job)
    graph = fold_scales(graph, frozen)
    graph = expand_convolutions(convolve_directly(graph, job), frozen, job)
    graph = pack_weights(simplify(graph, job), frozen, job)
    return split_off_constants(merge_common_subexpressions(graph, job), frozen)
