"""A graph made ready to run."""

import contextvars
import copy
import functools
import os
import struct
from collections.abc import Callable, Container, Sequence
from typing import Protocol, TypeVar

from ..compiler.backends.cpu.backend import host
from ..compiler.backends.cpu.kernel import ENTRY
from ..compiler.ir import Graph, Size
from ..compiler.ir.evaluate import evaluate, watch
from ..compiler.ir.nans import NanWatch
from ..compiler.ir.resizing import Resizer, at_sizes
from ..compiler.ir.sizes import evaluator
from ..compiler.loops.program import Result, Update
from . import profiling, program_cache, threads
from .buffers import Buffer, allocate, block_size, copy_of
from .code_cache import Code, loadable
from .cuda.executable import GpuCompiled
from .launcher import Call
from .progress import Progress
from .stats import counts
from .table import Layout, Table

Outcome = TypeVar("Outcome")


class Executable(Protocol):
    donatable: Sequence[int]  # the positions of the inputs whose memory an output can take

    def __call__(
        self, inputs: Sequence[Buffer], then: Callable[[list[Buffer]], Outcome], donated: Container[int] = ()
    ) -> Outcome:
        """Gives `then` the outputs. They may share buffers with one another and with inputs, but never an exposed one.

        `donated` has the positions of the inputs that may be overwritten. If one was, an interruption waits for
        `then`, which may thus be called twice.
        """

    def at(self, sizes: Sequence[int]) -> "Executable":
        """One that was made with symbols cannot be called. This gives one that can, for these values of them."""

    def finish_checks(self) -> None:
        """Raise if an index was bad. Only on a GPU has the call not done so itself."""
        return


def backend() -> str:
    return os.environ.get("NABLA_LITE_BACKEND") or "cpu"


def make_executable(
    name: str, graph: Graph, gpu: int | None, updates: Sequence[Update] = (), symbols: Sequence[Size] = ()
) -> Executable:
    if backend() not in ("cpu", "numpy"):
        raise ValueError(f"NABLA_LITE_BACKEND must be 'cpu' or 'numpy', not {backend()!r}")
    if backend() == "numpy":
        return Evaluated(graph)
    with profiling.preparing(f"compile {name}"), Progress(name) as progress:
        if gpu is None:
            return Compiled(graph, updates, symbols, progress)
        return GpuCompiled(graph, updates, symbols, gpu, progress)


class Evaluated(Executable):
    """Runs the graph as it was recorded, op by op, in NumPy."""

    donatable: Sequence[int] = ()

    def __init__(self, graph: Graph, stops_at_nan: bool = False) -> None:
        self._graph, self._watch = graph, NanWatch if stops_at_nan else None

    def at(self, sizes: Sequence[int]) -> Executable:
        return Evaluated(Resizer(at_sizes(sizes)).graph(self._graph), bool(self._watch)) if sizes else self

    def __call__(
        self, inputs: Sequence[Buffer], then: Callable[[list[Buffer]], Outcome], donated: Container[int] = ()
    ) -> Outcome:
        arrays = [buffer.peek(node.type) for buffer, node in zip(inputs, self._graph.inputs, strict=True)]
        context = contextvars.copy_context()
        context.run(watch.set, self._watch)
        return then(list(map(copy_of, context.run(evaluate, self._graph, arrays))))


def _buffer(result: Result, inputs: Sequence[Buffer], donated: Container[int]) -> Buffer:
    if result.donor is not None and result.donor in donated:
        return inputs[result.donor]
    return (
        copy_of(inputs[result.donor].memory)
        if result.donor is not None and result.is_partial
        else allocate(result.nbytes)
    )


class Compiled(Executable):
    """Runs the compiled program in one native call.

    The launcher reads a table of steps, which is built once. The table names memory by slot: the inputs, the outputs,
    the arena, and last the number 0. A call supplies only the slots' addresses.
    """

    workers: Callable[[], threads.Workers] = staticmethod(threads.pool)  # who runs the next call

    def __init__(self, graph: Graph, updates: Sequence[Update], symbols: Sequence[Size], progress: Progress) -> None:
        load = functools.partial(Code, [ENTRY])
        artifact, code = program_cache.compiled(graph, updates, symbols, loadable(host()), load, None, progress)
        program = artifact.program
        self.output_slots = [program.slots[buffer] for buffer in program.outputs]
        self.results = program.results
        self.donatable: Sequence[int] = [result.donor for result in self.results if result.donor is not None]
        self.returned_inputs = {slot for slot in self.output_slots if slot < len(program.inputs)}
        self.pack = struct.Struct(f"{Call.SLOTS + len(program.slots) + 2}q").pack
        self._layout = Layout(progress.program, artifact, code, symbols, host().costs)
        self._bytes_at = evaluator([program.arena_bytes, *(result.nbytes for result in self.results)])
        if not symbols:
            self._bind(())

    def at(self, sizes: Sequence[int]) -> Executable:
        bound = copy.copy(self)
        bound._bind(sizes)
        return bound

    def _bind(self, sizes: Sequence[int]) -> None:
        self.arena_bytes, *needed = self._bytes_at(sizes)
        self.results = [Result(block_size(n), *result[1:]) for n, result in zip(needed, self.results, strict=True)]
        self.table = Table(self._layout, sizes)

    def __call__(
        self, inputs: Sequence[Buffer], then: Callable[[list[Buffer]], Outcome], donated: Container[int] = ()
    ) -> Outcome:
        buffers, table = [*inputs, *[_buffer(result, inputs, donated) for result in self.results]], self.table
        for slot in self.returned_inputs:
            if buffers[slot].is_exposed:
                buffers[slot] = copy_of(buffers[slot].memory)
        outputs = [buffers[slot] for slot in self.output_slots]
        if not table.words.size:
            return then(outputs)

        pool = self.workers()
        arena = allocate(block_size(self.arena_bytes + table.scratch_bytes * pool.threads))
        scratch = arena.address + self.arena_bytes, table.scratch_bytes
        addresses = [buffer.address for buffer in buffers]
        log = profiling.LaunchLog(table.launches, len(table.words)) if profiling.recordings else None
        call = self.pack(*table.header, pool.address, *scratch, log.address if log else 0, *addresses, arena.address, 0)
        launched: list[int] = []
        try:
            launched += map(pool.run, [call])  # stored before Python can raise a pending KeyboardInterrupt
            if launched[0] < 0:
                raise table.failure(~launched[0], arena.memory)
            counts.launched += launched[0]
            if log:
                log.report()
            return then(outputs)
        except BaseException:
            if donated and launched and launched[0] >= 0:
                then(outputs)
            raise
