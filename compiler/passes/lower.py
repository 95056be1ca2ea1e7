"""Turn the groups into steps: a buffer for each value that outlives its kernel, the kernels, and the checks."""

from collections import ChainMap, deque
from dataclasses import replace

from .. import primitives as p
from ..cpu.target import Target
from ..cuda.target import Gpu
from ..graph import Graph, Node, Type, stamp
from ..loops.ir import Buffer, Kernel
from ..loops.program import Check, Step
from ..refusals import Refusal
from .accesses import analyse
from .definitions import Reduce
from .fuse import Group
from .library_matmuls import lower_gemm
from .lower_kernel import KernelLowering
from .lower_regions import LowerBody, lower_region
from .storage import behind_reshapes
from .tile import tile

_BEYOND_THE_CACHE = 12 * 2**20  # bytes of results
_SECTOR = 8  # elements that a GPU fetches at once


def lower(
    graph: Graph,
    groups: list[Group],
    stored: set[Node],
    memory: dict[Node, Buffer],
    target: Target | Gpu,
    lower_body: LowerBody,
) -> tuple[Step, ...]:
    """`memory` has the buffers of the inputs, and of any outputs that must go to a given one. The rest are added."""
    checks = deque((behind_reshapes(effect.inputs[0]), effect) for effect in graph.effects)
    outputs, handed_on = set(map(behind_reshapes, graph.outputs)), {offender for offender, _ in checks}
    for group in groups:
        own = {member.node for member in group.members}
        handed_on.update(node for found in group.members.values() for node in found.reads if node not in own)
    in_memory, unread = outputs | handed_on, outputs - handed_on - memory.keys()
    streamed = unread if sum(node.size * node.dtype.itemsize for node in unread) >= _BEYOND_THE_CACHE else ()
    memory.update((x, Buffer(x.dtype, x.size, is_streamed=x in streamed, holds=x)) for x in in_memory - memory.keys())
    results = {(node.inputs[0], node.params["index"]): memory[node] for node in in_memory if node.op is p.result}

    steps: list[Step] = []
    computed = set(graph.inputs)
    for group in groups:
        node = next(iter(group.members)).node
        if isinstance(node.op, p.Region):
            given = [results.get((node, x.params["index"])) or Buffer(x.dtype, x.size) for x in p.results(node)]
            steps.append(lower_region(node, [memory[behind_reshapes(x)] for x in node.inputs], given, lower_body))
        elif node.op is p.matmul and target.limits.is_gpu:
            steps.append(lower_gemm(node, stored, memory))
        elif node.op is not p.result:
            steps += _kernels(group, memory, stored, target)
        computed.update(member.node for member in group.members)
        while checks and checks[0][0] in computed:
            offender, effect = checks.popleft()
            steps.append(Check(memory[offender], effect))
    assert not checks
    return tuple(steps)


def with_own_outputs(graph: Graph) -> Graph:
    """The same graph, where no output shares its memory with an input or with another output."""
    taken, outputs = set(graph.inputs), []
    for node in map(behind_reshapes, graph.outputs):
        outputs.append(p.copy(node) if node in taken else node)
        taken.add(node)
    return Graph(graph.inputs, tuple(outputs), graph.effects)


def _kernels(group: Group, memory: dict[Node, Buffer], stored: set[Node], target: Target | Gpu) -> list[Kernel]:
    """The group's kernel, and one more to finish each split reduction."""
    split = [member for member in group.members if member.split]
    most_rows, limits = group.rows, target.limits
    while True:
        tiling = tile(group, limits, most_rows)
        parts = {x.node: tiling.sweep.extent if tiling.sweep and x.node.op is p.matmul else tiling.tiles for x in split}
        operands = {x: p.parameter(type=Type((count, x.size), x.dtype)) for x, count in parts.items() if count > 1}
        partials = {node: Buffer(node.dtype, operand.size, holds=operand) for node, operand in operands.items()}
        kernels = [KernelLowering(group, tiling, ChainMap(partials, memory), stored, target).kernel()]
        scratch = sum(buffer.nbytes for buffer in kernels[0].buffers if buffer.is_scratch)
        most_rows = min(most_rows, tiling.rows_in_tile) // 2
        if scratch <= limits.scratch_bytes or most_rows < (limits.fewest_rows_to_a_partial if split else 1):
            break
    refusals = tuple((memory[node], refusal) for node, refusal in group.refusals.items() if node in memory)
    kernels[0] = replace(kernels[0], refusals=refusals)
    for node, buffer in partials.items():
        operand, reduction = operands[node], p.reduce_sum if node.op is p.matmul else node.op
        total = Reduce(stamp(reduction(operand, axes=(0,)), node.origin), may_split=False)
        alone = Group(0, total.rows, {total: analyse(total, {operand}, {})})
        tiling_alone = tile(alone, limits, _SECTOR if limits.is_gpu else node.size)  # so that there are enough blocks
        finish = KernelLowering(alone, tiling_alone, {operand: buffer, total.node: memory[node]}, {operand}, target)
        kernels.append(replace(finish.kernel(), nodes=(total.node,), refusals=((buffer, Refusal.UNFINISHED),)))
    return kernels
