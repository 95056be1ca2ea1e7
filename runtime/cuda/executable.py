"""A graph made ready to run on a GPU."""

import contextlib
import copy
import functools
import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...compiler.backends.cuda.backend import Cuda
from ...compiler.backends.cuda.target import VECTOR_BYTES
from ...compiler.interruptions import uninterrupted
from ...compiler.ir import Graph, Size
from ...compiler.ir.resizing import at_sizes, resized
from ...compiler.ir.sizes import value_at
from ...compiler.loops.program import Update, may_run_long
from .. import profiling, program_cache
from ..buffers import Buffer
from ..progress import Progress
from ..stats import counts
from . import driver, graphs
from .code import Module
from .errors import CudaError
from .failures import failures
from .launches import Launches
from .memory import DeviceBuffer, pool, transferred

Outcome = TypeVar("Outcome")

_MOST_GRAPHS = 16
_MOST_LAUNCHES_IN_A_GRAPH = 100_000
_INTERRUPTIBLE = contextlib.nullcontext()


@dataclass
class _Settings:
    tf32: bool = False


settings = _Settings()


class _Scalar(NamedTuple):
    """A place in the table, on the host and on the GPU."""

    view: memoryview
    address: int


class GpuCompiled:
    """Queues the program and returns. From the second call on, that is one small upload and one CUDA graph.

    The upload is the table through which kernels find their buffers: a word for failures, any sizes, then the
    address of each input and output and of the arena. Scalars from the host, such as a learning rate, come last.
    """

    def __init__(
        self, graph: Graph, updates: Sequence[Update], symbols: Sequence[Size], gpu: int, progress: Progress
    ) -> None:
        self.gpu, self._device, self._name = gpu, driver.device(gpu), progress.program
        self._allocate = pool(gpu).allocate
        load = functools.partial(Module, self._device)
        self._artifact, self._modules = program_cache.compiled(graph, updates, symbols, Cuda(), load, gpu, progress)
        program = self._artifact.program
        self._types, self._outputs = tuple(node.type for node in graph.inputs), program.results
        self.output_slots = [program.slots[buffer] for buffer in program.outputs]
        self._replaced = [old for _, old, _ in self._outputs if old is not None]
        # Ctrl-C has to wait for a call that overwrites an input, and must not wait for a long loop.
        self.donatable: Sequence[int] = () if any(map(may_run_long, program.steps)) else self._replaced
        if not symbols:
            self._bind(())

    def at(self, sizes: Sequence[int]) -> "GpuCompiled":
        bound = copy.copy(self)
        bound._bind(sizes)
        return bound

    def _bind(self, sizes: Sequence[int]) -> None:
        self._sizes, self._types = sizes, resized(self._types, at_sizes(sizes))
        self._outputs = [result._replace(nbytes=value_at(result.nbytes, sizes)) for result in self._outputs]
        kept = {*self.output_slots, *self._replaced}
        small = [n for n, type in enumerate(self._types) if 0 < type.nbytes <= VECTOR_BYTES and n not in kept]
        first = -(-8 * (len(sizes) + len(self._artifact.program.slots) + 2) // VECTOR_BYTES)
        self._words = np.zeros((first + len(small)) * VECTOR_BYTES // 8, np.int64)
        self._uploaded = b""
        self._table = self._allocate(self._words.nbytes)
        self.scalars = {  # a call may give these inputs as plain bytes
            n: _Scalar(self._words.data.cast("B")[offset:][: self._types[n].nbytes], self._table.pointer + offset)
            for n, offset in zip(small, itertools.count(first * VECTOR_BYTES, VECTOR_BYTES))
        }
        self._launches = Launches(self._name, self._artifact, self._modules, sizes, self._device, self._table.pointer)
        self._graphs: OrderedDict[Hashable, graphs.Graph | None] = OrderedDict()
        weakref.finalize(self, _destroy_all, self._graphs).atexit = False

    def __call__(
        self, inputs: Sequence[Buffer], then: Callable[[list[Buffer]], Outcome], donated: Container[int] = ()
    ) -> Outcome:
        with self._device:
            buffers, addresses, is_shared = self._buffers(inputs, donated)
            outputs = [buffers[slot] for slot in self.output_slots]
            if is_shared:
                slots = zip(self.output_slots, outputs, strict=True)
                outputs = [buffer.copy(self._types[n]) if buffer.is_exposed else buffer for n, buffer in slots]
                self._device.wait_for(driver.LEGACY_STREAM)
            arena = self._allocate(nbytes) if (nbytes := self._launches.arena_bytes) else self._table
            queue = self._prepare([0, *self._sizes, *addresses, arena.pointer])
            with uninterrupted() if donated else _INTERRUPTIBLE:
                queue()
                counts.launched += self._launches.count
                if is_shared:
                    self._device.make_wait(driver.LEGACY_STREAM)
                return then(outputs)

    def finish_checks(self) -> None:
        if self._launches.has_checks:
            failures(self.gpu).raise_any()

    def _buffers(self, inputs: Sequence[Any], donated: Container[int]) -> tuple[list[Buffer], list[int], bool]:
        """The inputs and the outputs, their addresses on this GPU, and whether another library may be using any."""
        buffers, addresses, is_shared = list(inputs), [], False
        for position, buffer in enumerate(inputs):
            if type(buffer) is DeviceBuffer and buffer.gpu == self.gpu:
                addresses.append(buffer.pointer)
                is_shared |= buffer.was_exposed
            elif type(buffer) is not DeviceBuffer and (scalar := self.scalars.get(position)):
                scalar.view[:] = buffer if type(buffer) is bytes else buffer.peek(self._types[position]).tobytes()
                addresses.append(scalar.address)
            else:
                buffers[position] = transferred(buffer, self._types[position], self.gpu)
                addresses.append(buffers[position].pointer)
        for nbytes, replaced, is_partial in self._outputs:
            old = None if replaced is None else buffers[replaced]
            if isinstance(old, DeviceBuffer) and (replaced in donated or is_partial):
                new = old if replaced in donated else old.copy()
                new.forget_host_copy()
            else:
                new = self._allocate(nbytes)
            buffers.append(new)
            addresses.append(new.pointer)
        return buffers, addresses, is_shared

    def _prepare(self, addresses: list[int]) -> Callable[[], None]:
        """Upload the table, and give the function that queues the rest. Addresses that come back get a graph."""
        launches, tf32 = self._launches, settings.tf32
        self._words[: len(addresses)] = addresses
        if (table := self._words.tobytes()) != self._uploaded or launches.has_checks:
            self._uploaded = b""
            self._device.upload(self._table.pointer, self._words)
            self._uploaded = table
        if launches.has_checks:
            failures(self.gpu).may_have_one = True

        def key() -> Hashable:
            return tf32, *map(addresses.__getitem__, launches.fixed_slots)

        def one_by_one() -> None:
            launches.queue(addresses, tf32)

        def for_the_first_time() -> None:
            one_by_one()
            if not launches.needs_host and 1 < launches.count <= _MOST_LAUNCHES_IN_A_GRAPH:
                self._graphs[key()] = None
                if len(self._graphs) > _MOST_GRAPHS and (oldest := self._graphs.popitem(last=False)[1]):
                    oldest.destroy()

        if profiling.recordings:
            return functools.partial(launches.queue, addresses, tf32, is_timed=True)
        if (known := key()) not in self._graphs:
            return for_the_first_time
        self._graphs.move_to_end(known)
        try:
            graph = self._graphs[known] = self._graphs[known] or graphs.Graph(self._device, one_by_one)
        except (
            CudaError
        ):  # another library spoilt the capture, by waiting for the whole device. Any other fault recurs.
            return one_by_one
        return graph.launch


def _destroy_all(held: dict[Hashable, graphs.Graph | None]) -> None:
    for graph in filter(None, held.values()):
        graph.destroy()
