"""What a kernel does and what that costs, for `show_graph` and `profile`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..ir import Kind, Node, Origin, Type, least, typical
from ..ir.resizing import at_sizes, resized
from ..ir.text import called
from .ir import Buffer, Call, Kernel, reads, writes
from .program import Gemm


class Summary(NamedTuple):
    operations: str  # in the user's words
    origin: Origin | None  # of the operation that has the most arithmetic
    type: Type  # of that operation's result
    bytes: int
    flops: int

    def at(self, sizes: Sequence[int]) -> "Summary":
        return Summary(self.operations, self.origin, *resized(self[2:], at_sizes(sizes)))


def summarize(step: Kernel | Gemm) -> Summary:
    nodes = working(step.nodes if isinstance(step, Kernel) else [step.node])
    dearest, by_cost = max(nodes, key=lambda node: typical(_flops(node))), Counter[str]()
    for node in nodes:
        by_cost[f"grad({called(node)})" if node.origin and node.origin.backward else called(node)] += typical(
            _flops(node)
        )
    operations = ", ".join(name for name, _ in by_cost.most_common())
    return Summary(
        operations,
        dearest.origin,
        dearest.params.get("types", [dearest.type])[0],
        _bytes(step),
        sum(map(_flops, nodes)),
    )


def working(nodes: Sequence[Node]) -> Sequence[Node]:
    """Without the views and constants, which are only index arithmetic, unless there is nothing else."""
    return [node for node in nodes if node.op.kind not in (Kind.VIEW, Kind.SOURCE)] or nodes


def _flops(node: Node) -> int:
    """One for each element that an op computes, be it an addition or a `tanh`."""
    match node.op.kind:
        case Kind.MATMUL:
            return 2 * node.size * node.inputs[0].shape[-1]
        case Kind.REDUCE | Kind.ORDERED:
            return node.inputs[0].size
        case Kind.MAP:
            return node.size
    return 0


def _bytes(step: Kernel | Gemm) -> int:
    """Each buffer is counted once for reading and once for writing, and no further than the loops go."""
    if isinstance(step, Gemm):
        nodes = (*step.node.inputs, step.node)
        return sum(least(x.nbytes, node.nbytes) for x, node in zip(step.arguments, nodes, strict=True))
    runs = step.tiles * (-(-step.grid_stride.var.extent // step.grid_stride.step) if step.grid_stride else 1)
    touched: Counter[tuple[Buffer, bool]] = Counter()
    for stage in step.stages:
        steps = runs * math.prod(loop.var.extent for loop in stage.loops)
        for is_written, buffers in enumerate((reads(stage), writes(stage))):
            for buffer in buffers:
                touched[buffer.whole, bool(is_written)] += (
                    0 if buffer.is_scratch else buffer.size if isinstance(stage, Call) else steps
                )
    return sum(least(count, buffer.size) * buffer.dtype.itemsize for (buffer, _), count in touched.items())
