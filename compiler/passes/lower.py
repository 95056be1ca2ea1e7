"""Turn the groups into a program: a buffer for each value that outlives its kernel, the kernels, and the checks."""

from collections import ChainMap, deque
from dataclasses import replace

from .. import primitives as p
from ..cpu.target import Target
from ..graph import Graph, Node, Type
from ..loops.ir import Buffer, Check, Kernel, Program
from .accesses import analyse
from .definitions import Reduce
from .fuse import Group
from .lower_kernel import KernelLowering
from .storage import behind_reshapes
from .tile import tile


def lower(graph: Graph, groups: list[Group], stored: set[Node], target: Target) -> Program:
    outputs = list(map(behind_reshapes, graph.outputs))
    checks = deque((behind_reshapes(effect.inputs[0]), effect) for effect in graph.effects)
    in_memory = {*graph.inputs, *outputs, *(offender for offender, _ in checks)}
    for group in groups:
        own = {member.node for member in group.members}
        in_memory.update(node for found in group.members.values() for node in found.reads if node not in own)
    memory = {node: Buffer(node.dtype, node.size) for node in in_memory}

    steps: list[Kernel | Check] = []
    computed = set(graph.inputs)
    for group in groups:
        steps += _kernels(group, memory, stored, target)
        computed.update(member.node for member in group.members)
        while checks and checks[0][0] in computed:
            offender, effect = checks.popleft()
            steps.append(Check(memory[offender], effect))
    assert not checks
    return Program(
        graph, tuple(memory[node] for node in graph.inputs), tuple(memory[node] for node in outputs), tuple(steps)
    )


def _kernels(group: Group, memory: dict[Node, Buffer], stored: set[Node], target: Target) -> list[Kernel]:
    """The group's kernel, and one more to finish each split reduction."""
    tiling = tile(group)
    split = [member.node for member in group.members if isinstance(member, Reduce) and member.split]
    partials = {node: Buffer(node.dtype, tiling.tiles * node.size) for node in split}
    kernels = [KernelLowering(group, tiling, ChainMap(partials, memory), stored, target).kernel()]
    for node, buffer in partials.items():
        operand = p.parameter(type=Type((tiling.tiles, node.size), node.dtype))
        total = Reduce(node.op(operand, axes=(0,)), may_split=False)
        alone = Group(0, total.rows, {total: analyse(total, {operand}, {})})
        finish = KernelLowering(alone, tile(alone), {operand: buffer, total.node: memory[node]}, {operand}, target)
        kernels.append(replace(finish.kernel(), nodes=(node,)))
    return kernels
