"""Lowering and bufferisation: turns a schedule into the steps of a program.

    before:  group 0: s = sum(x)      group 1: y = x / s
    after:   kernel(x, buffer)        kernel(x, buffer, y)

Each value that outlives its kernel gets a buffer, and each index check becomes a step after the kernel that feeds it.
"""

from collections import ChainMap, deque
from dataclasses import replace

from .. import primitives as p
from ..backend import Backend, Job
from ..ir import Node, Type, stamp, surely, typical
from ..loops.ir import Buffer, Kernel
from ..loops.program import Check, Program, Step
from ..loops.refusals import Refusal
from ..primitives.shapes import behind_reshapes
from ..schedule.accesses import analyse
from ..schedule.blas import lower_gemm
from ..schedule.definitions import Reduce
from ..schedule.schedule import Group, Schedule, Tiling
from ..schedule.tiling import tile
from .kernels import KernelLowering
from .regions import lower_region
from .scalars import is_tiny, scalar_kernel


def lower(schedule: Schedule, job: Job) -> Program:
    def ends() -> tuple[tuple[Buffer, ...], tuple[Buffer, ...]]:
        return tuple(map(memory.__getitem__, graph.inputs)), tuple(memory[behind_reshapes(x)] for x in graph.outputs)

    graph, stored = schedule.graph, schedule.stored
    if job.buffers is None:
        memory = {node: Buffer(node.dtype, node.size, holds=node) for node in (*graph.inputs, *job.donors(graph))}
    else:
        memory = dict(zip((*graph.inputs, *graph.outputs), job.buffers, strict=True))
        if is_tiny(graph, job.costs):
            return Program(graph, *ends(), (scalar_kernel(graph, memory),))
    checks = deque((behind_reshapes(effect.inputs[0]), effect) for effect in graph.effects)
    outputs, handed_on = set(map(behind_reshapes, graph.outputs)), schedule.read_between_groups()
    in_memory, unread = outputs | handed_on, outputs - handed_on - memory.keys()
    streamed = unread if sum(typical(node.nbytes) for node in unread) >= job.costs.last_cache else ()
    for x in in_memory - memory.keys():
        memory[x] = Buffer(x.dtype, x.size, is_streamed=x in streamed, is_local=job.is_body, holds=x)
    results = {(node.inputs[0], node.params["index"]): memory[node] for node in in_memory if node.op is p.result}

    steps: list[Step] = []
    computed = set(graph.inputs)
    for group in schedule.groups:
        node = next(iter(group.members)).node
        if isinstance(node.op, p.Region):
            given = [results.get((node, x.params["index"])) or Buffer(x.dtype, x.size) for x in p.results(node)]
            steps += lower_region(node, [memory[behind_reshapes(x)] for x in node.inputs], given, job)
        elif node.op is p.matmul and job.backend.calls_blas:
            steps.append(lower_gemm(node, stored, memory))
        elif node.op is not p.result:
            kernels = _kernels(group, memory, stored, job.backend)
            if job.is_body and kernels[0].grid and surely(kernels[0].work <= job.costs.one_tile_in_a_step):
                assert group.tiling
                extents = [axis.extent for axis in group.tiling.axes]
                group.tiling = Tiling(extents, sizes=extents)
                kernels = _kernels(group, memory, stored, job.backend)
            steps += kernels
        computed.update(member.node for member in group.members)
        while checks and checks[0][0] in computed:
            offender, effect = checks.popleft()
            steps.append(Check(memory[offender], **effect.params, origin=effect.origin))
    assert not checks
    return Program(graph, *ends(), tuple(steps))


def _kernels(group: Group, memory: dict[Node, Buffer], stored: set[Node], backend: Backend) -> list[Kernel]:
    """The group's kernel, and one more to finish each split reduction."""
    split = [member for member in group.members if member.split]
    most_rows, costs = typical(group.rows), backend.costs
    while tiling := group.tiling:
        parts = {
            x.node: tiling.grid_stride.extent if tiling.grid_stride and x.node.op is p.matmul else tiling.tiles
            for x in split
        }
        shapes = {x: (count, *(x.shape if x.op is p.matmul else [x.size])) for x, count in parts.items() if count != 1}
        operands = {x: p.parameter(type=Type(shape, x.dtype)) for x, shape in shapes.items()}
        partials = {node: Buffer(node.dtype, operand.size, holds=operand) for node, operand in operands.items()}
        kernels = [KernelLowering(group, tiling, ChainMap(partials, memory), stored, backend).kernel()]
        scratch = sum(typical(buffer.nbytes) for buffer in kernels[0].buffers if buffer.is_scratch)
        most_rows = min(most_rows, typical(tiling.rows_in_tile)) // 2
        if scratch <= costs.scratch or most_rows < (costs.fewest_rows_to_a_partial if split else 1):
            break
        group.tiling = tile(group, backend, most_rows)  # only now is it known that the scratch does not fit
    refusals = tuple((memory[node], refusal) for node, refusal in group.refusals.items() if node in memory)
    kernels[0] = replace(kernels[0], refusals=refusals)
    for node, buffer in partials.items():
        operand, reduction = operands[node], p.reduce_sum if node.op is p.matmul else node.op
        total = Reduce(stamp(reduction(operand, axes=(0,)), node.origin))
        alone = Group(0, total.rows, {total: analyse(total, {operand}, {})})
        tiling_alone = tile(alone, backend, costs.combining_tile)
        finish = KernelLowering(alone, tiling_alone, {operand: buffer, total.node: memory[node]}, {operand}, backend)
        kernels.append(replace(finish.kernel(), nodes=(total.node,), refusals=((buffer, Refusal.UNFINISHED),)))
    return kernels
