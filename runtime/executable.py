"""A graph made ready to run."""

import os
import struct
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..compiler.cpu.kernel import ENTRY, CpuKernel
from ..compiler.cpu.target import host
from ..compiler.evaluate import evaluate
from ..compiler.graph import Graph
from ..compiler.loops import ir
from ..compiler.passes.memory import aligned
from ..compiler.pipeline import build_program
from ..compiler.primitives import index_error
from . import threads
from .buffers import Buffer, allocate, block_size, copy_of
from .code_cache import kernel_code
from .launcher import Call
from .stats import counts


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

    The launcher reads a table of steps, which is built once. The table names memory by slot: the inputs, then the
    outputs, then the arena. A call supplies only the slots' addresses.
    """

    def __init__(self, graph: Graph) -> None:
        program = build_program(graph, host())
        slots = {buffer: slot for slot, buffer in enumerate(dict.fromkeys([*program.inputs, *program.outputs]))}
        self._output_slots = [slots[buffer] for buffer in program.outputs]
        self._output_sizes = [block_size(buffer.nbytes) for buffer in list(slots)[len(program.inputs) :]]
        self._returned_inputs = {slots[buffer] for buffer in program.outputs if slots[buffer] < len(program.inputs)}
        self._arena_bytes = aligned(program.arena_bytes)
        self._checks = {
            position: (program.arena[step.offender], step.node.params, step.node.origin)
            for position, step in enumerate(program.steps)
            if isinstance(step, ir.Check)
        }

        kernels = {kernel: CpuKernel(kernel, host()) for kernel in program.kernels}
        code = {kernel: kernel_code(kernels[kernel]) for kernel in kernels}
        self._code = list(code.values())  # keeps it loaded
        self._scratch_bytes = max((kernel.scratch_bytes for kernel in kernels.values()), default=0)

        table = []
        for step in program.steps:
            if isinstance(step, ir.Kernel):
                table += [code[step].addresses[ENTRY], step.tiles, kernels[step].is_parallel]
            else:
                table += [0, 0, False]
            table.append(len(step.arguments))
            for buffer in step.arguments:
                offset = program.arena.get(buffer.whole, 0) + buffer.start * buffer.dtype.itemsize
                table += [slots.get(buffer.whole, len(slots)), offset]
        self._table = np.array(table, np.int64)
        self._steps = len(program.steps)
        self._header = self._table.ctypes.data, self._steps, max((len(s.arguments) for s in program.steps), default=0)
        self._pack = struct.Struct(f"{Call.SLOTS + len(slots) + 1}q").pack

    def __call__(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        buffers = [*inputs, *map(allocate, self._output_sizes)]
        if self._steps:
            pool = threads.pool()
            needed = self._arena_bytes + self._scratch_bytes * pool.threads
            arena = allocate(block_size(needed)) if needed else None
            base = arena.address if arena else 0
            addresses = [buffer.address for buffer in buffers]
            scratch = base + self._arena_bytes
            failed = pool.run(self._pack(*self._header, pool.address, scratch, self._scratch_bytes, *addresses, base))
            if failed:
                assert arena
                raise self._error(failed - 1, arena)
            counts.launched += len(self._code)
        for slot in self._returned_inputs:
            if buffers[slot].is_exposed:
                buffers[slot] = copy_of(buffers[slot].memory)
        return [buffers[slot] for slot in self._output_slots]

    def _error(self, position: int, arena: Buffer) -> IndexError:
        offset, params, origin = self._checks[position]
        error = index_error(int(arena.memory[offset : offset + 8].view(np.int64)[0]), **params)
        if origin:
            error.add_note(f"The index was used at {origin.file}:{origin.line}.")
        return error
