"""Whole compiled programs on disk, keyed by the traced graph, so that a later process runs no pass.

What is stored is a `Program` as plain data: its kernels are replaced by their keys, and nothing of the graph is left.
Source lines and Python functions belong to the process, so they are stored as positions in a list that the graph gives.
"""

import functools
import hashlib
import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..compiler.backend import Backend, KernelCode
from ..compiler.ir import Graph, Kind, Node, Origin, Size, require
from ..compiler.loops.ir import Buffer, Kernel
from ..compiler.loops.program import Program, Update
from ..compiler.loops.summary import Summary, summarize
from ..compiler.pipeline import build_program, is_verifying
from ..compiler.primitives import Region
from . import code_cache, disk_cache
from .progress import Progress


@dataclass(frozen=True, eq=False, slots=True)
class KernelCall:
    """What takes a `Kernel`'s place."""

    key: str
    arguments: list[Buffer]
    tiles: int
    work: int
    scratch_bytes: int
    threads: int


class Artifact(NamedTuple):
    program: Program
    summaries: dict[Any, Summary]  # of the kernels and the library's matmuls, in the order of their numbers


def compiled(
    graph: Graph,
    updates: Sequence[Update],
    symbols: Sequence[Size],
    backend: Backend,
    load: Callable[[bytes], Any],
    device: object,
    progress: Progress,
) -> tuple[Artifact, dict[str, Any]]:
    """The program, and the code for each of its kernels' keys, loaded on `device`."""
    key = _Key(graph)
    name = disk_cache.entry_name(f"{key.digest} {updates} {[x.key for x in symbols]} {backend.costs}", backend)
    stored = key.loads(entry) if (entry := disk_cache.read(name)) else None
    if stored and not is_verifying():
        keys = dict.fromkeys(_keys(stored))
        if len(code := code_cache.fetch(keys, backend, load, device)) == len(keys):
            return stored, code

    program = build_program(graph, backend, updates, progress.advance)
    generated = {kernel: backend.generate(kernel) for kernel in program.kernels}
    entry = key.dumps(Artifact(program, {step: summarize(step) for step in program.numbers}), generated)
    artifact = key.loads(entry)
    require(
        not (stored and is_verifying()) or _keys(stored) == _keys(artifact), "two programs that differ have one key"
    )
    sources = {each: kernel.llvm_ir for each, kernel in zip(_keys(artifact), generated.values(), strict=True)}
    if is_verifying():  # which would otherwise see only one kernel for each key
        for each, kernel in zip(_keys(artifact), generated.values(), strict=True):
            is_same = kernel.llvm_ir == sources[each] or kernel.llvm_ir() == sources[each]()
            require(is_same, "two kernels that differ have one key")
    progress.count_kernels(len(sources))
    code = code_cache.fetch(sources, backend, load, device, progress.advance)
    disk_cache.write(name, entry)
    return artifact, code


def _keys(artifact: Artifact) -> list[str]:
    return [step.key for step in artifact.summaries if isinstance(step, KernelCall)]


class _Key:
    """A digest of all that the passes can read of a graph, and the objects that it leaves to the process."""

    def __init__(self, graph: Graph) -> None:
        self._outside: dict[Any, int] = {}
        self._positions: dict[int, int] = {}  # by id, for the functions among those
        self._nodes: dict[Node, int] = {}  # passes can tell which nodes and bodies are shared between regions
        self._bodies: dict[Graph, int] = {}
        self._hash = hashlib.sha256()
        self._add(graph)
        self.digest = self._hash.hexdigest()

    def _record(self, record: object) -> None:
        self._hash.update(repr(record).encode())

    def _add(self, graph: Graph) -> int:
        if graph in self._bodies:
            return self._bodies[graph]
        numbers, outside = self._nodes, self._outside
        self._record([(numbers.setdefault(x, len(numbers)), x.shape[:], x.dtype.name) for x in graph.inputs])
        for node in graph.nodes:
            op, origin = node.op, node.origin
            params = self._of_region(node) if op.kind is Kind.REGION else op.kind is Kind.ALIAS or node.params
            line = origin and (outside.setdefault(_line(origin), len(outside)), origin.call, origin.backward)
            operands = [numbers[operand] for operand in node.inputs]
            self._record((numbers.setdefault(node, len(numbers)), op.name, operands, params, line))
        self._record([[numbers[node] for node in nodes] for nodes in (graph.outputs, graph.effects)])
        return self._bodies.setdefault(graph, len(self._bodies))

    def _of_region(self, node: Node) -> object:
        params = {
            name: self._add(value) if isinstance(value, Graph) else self._position(value) if callable(value) else value
            for name, value in node.params.items()
            if name != "rules"  # which no value depends on
        }
        return params, isinstance(node.op, Region) and (self._position(node.op), node.op.types(node))

    def _position(self, function: object) -> int:
        self._positions[id(function)] = self._outside.setdefault(function, len(self._outside))
        return self._positions[id(function)]

    def dumps(self, artifact: Artifact, generated: dict[Kernel, KernelCode]) -> bytes:
        outside, positions = self._outside, self._positions

        class Pickler(pickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, Node | Graph):
                    return type(None), ()
                if type(value) is Kernel:
                    code = generated[value]
                    return KernelCall, (
                        code.key,
                        value.arguments,
                        value.tiles,
                        value.work,
                        code.scratch_bytes,
                        code.threads,
                    )
                position = outside.get(_line(value)) if type(value) is Origin else positions.get(id(value))
                return NotImplemented if position is None else (_of_this_process, (position,))

        Pickler(file := io.BytesIO()).dump(artifact)
        return file.getvalue()

    def loads(self, entry: bytes) -> Artifact:
        """Unpickling can run code, but so can the cache's other entries: its folder is the user's own."""
        outside = list(self._outside)

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                return outside.__getitem__ if name == _of_this_process.__name__ else super().find_class(module, name)

        artifact: Artifact = Unpickler(io.BytesIO(entry)).load()
        return artifact


@functools.lru_cache(maxsize=1024)
def _line(origin: Origin) -> Origin:
    """Which instruction makes a call depends on how often Python has run it."""
    return origin._replace(instruction=0)


def _of_this_process(position: int) -> None:
    """Only its name is stored. See `_Key.loads`."""
