"""A graph made ready to run."""

import os
import struct
from collections.abc import Sequence
from typing import Protocol

from ..compiler.cpu.target import host
from ..compiler.evaluate import evaluate
from ..compiler.graph import Graph
from ..compiler.passes.memory import aligned
from ..compiler.pipeline import build_program
from . import threads
from .buffers import Buffer, allocate, block_size, copy_of
from .launcher import Call
from .stats import counts
from .table import Table


class Executable(Protocol):
    def __call__(self, inputs: Sequence[Buffer], /) -> list[Buffer]:
        """The outputs. They may share buffers with one another and with inputs, but never with an exposed one."""


def backend() -> str:
    return os.environ.get("NABLA_LITE_BACKEND") or "cpu"


def make_executable(graph: Graph) -> Executable:
    if backend() not in ("cpu", "numpy"):
        raise ValueError(f"NABLA_LITE_BACKEND must be 'cpu' or 'numpy', not {backend()!r}")
    return Evaluated(graph) if backend() == "numpy" else Compiled(graph)


class Evaluated:
    """Runs the graph as it was recorded, op by op, in NumPy."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        arrays = [buffer.peek(node.type) for buffer, node in zip(inputs, self._graph.inputs, strict=True)]
        return list(map(copy_of, evaluate(self._graph, arrays)))


class Compiled:
    """Runs the compiled program in one native call.

    The launcher reads a table of steps, which is built once. The table names memory by slot: the inputs, the outputs,
    the arena, and last the number 0. A call supplies only the slots' addresses.
    """

    def __init__(self, graph: Graph) -> None:
        program = build_program(graph, host())
        slots = {buffer: slot for slot, buffer in enumerate(dict.fromkeys([*program.inputs, *program.outputs]))}
        self._output_slots = [slots[buffer] for buffer in program.outputs]
        self._output_sizes = [block_size(buffer.nbytes) for buffer in list(slots)[len(program.inputs) :]]
        self._returned_inputs = {slots[buffer] for buffer in program.outputs if slots[buffer] < len(program.inputs)}
        self._arena_bytes = aligned(program.arena_bytes)
        self._table = Table(program, slots, host())
        self._pack = struct.Struct(f"{Call.SLOTS + len(slots) + 2}q").pack

    def __call__(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        buffers, table = [*inputs, *map(allocate, self._output_sizes)], self._table
        if table.words.size:
            pool = threads.pool()
            arena = allocate(block_size(self._arena_bytes + table.scratch_bytes * pool.threads))
            scratch = arena.address + self._arena_bytes, table.scratch_bytes
            addresses = [buffer.address for buffer in buffers]
            outcome = pool.run(self._pack(*table.header, pool.address, *scratch, *addresses, arena.address, 0))
            if outcome < 0:
                raise table.failures[~outcome](arena.memory)
            counts.launched += outcome
        for slot in self._returned_inputs:
            if buffers[slot].is_exposed:
                buffers[slot] = copy_of(buffers[slot].memory)
        return [buffers[slot] for slot in self._output_slots]
