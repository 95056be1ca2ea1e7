"""A compiled part of a PyTorch graph: a function of PyTorch's tensors, which makes one native call.

It is traced at its first call, for the strides that it meets there. A length that Dynamo has made symbolic is one of
our symbols, so a new size needs only its guards checked.
"""

import copy
import ctypes
import functools
import threading
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node as FxNode

from .._tracing import Trace, new_tensor, read
from .._tracing.floats import FloatLog
from .._tracing.modes import within
from .._tracing.sizes import SHORTEST, SizeLog
from .._tracing.unification import Solution
from ..compiler import primitives as p
from ..compiler.backends.cpu.backend import host
from ..compiler.ir import Graph, Lengths, Node, Type, ancestry
from ..compiler.ir.dtypes import scalar_of
from ..compiler.ir.resizing import Resizer, at_sizes, resized
from ..compiler.pipeline import freeze
from ..compiler.primitives.windows import span_of, strided
from ..runtime import profiling, threads
from ..runtime.buffers import Buffer, copy_of
from ..runtime.executable import Compiled, Executable, make_executable
from ..runtime.stats import counts
from .layouts import DTYPES, Borrowed, dense_strides, lent, memory_order
from .translation import translated, value_of

_MOST_SHAPES = 256
_teams = threading.local()
_OPENMP = ctypes.CDLL(torch._C.__file__)  # symbols are also looked up in the libraries that this one has loaded


def _workers() -> threads.Workers:
    """PyTorch's own threads, if it has an OpenMP with GCC's interface."""
    if not hasattr(_OPENMP, "GOMP_parallel"):
        return threads.pool()
    count, team = torch.get_num_threads(), vars(_teams).get("team")
    if team is None or team.threads != count:
        team = _teams.team = threads.Team(count, _OPENMP)
    return team


def _with_workers(executable: Executable) -> Executable:
    if isinstance(executable, Compiled):
        executable.workers = _workers
    return executable


class _Symbol(NamedTuple):
    """Stands in a description for a size that may change."""

    number: int


def _described(nodes: Sequence[FxNode], arguments: Sequence[Any]) -> tuple[tuple[Any, ...], list[int]]:
    """All that a trace depends on, and the values of the symbols in that. Sizes that Dynamo has unified are one."""
    numbers: dict[Hashable, int] = {}
    values: list[int] = []

    def size(fake: Any, value: int) -> _Symbol | int:
        if not isinstance(fake, torch.SymInt) or fake.node.expr.is_number or value < SHORTEST:
            return value
        if numbers.setdefault((fake.node.expr, value), len(values)) == len(values):
            values.append(value)
        return _Symbol(numbers[fake.node.expr, value])

    def described(fake: Any, given: Any) -> Any:
        if not isinstance(given, torch.Tensor):
            return float if type(given) is float else size(fake, given)
        shape, strides, order = tuple(map(size, fake.shape, given.shape)), given.stride(), memory_order(given.stride())
        pairs = zip(given.shape, strides, dense_strides(given.shape, order), strict=True)
        if not given.numel() or all(length == 1 or a == b for length, a, b in pairs):
            return given.dtype, shape, tuple(axis for axis in order if given.shape[axis] != 1), None
        return given.dtype, shape, None, tuple(map(size, fake.stride(), strides))

    return tuple(described(value_of(node), given) for node, given in zip(nodes, arguments, strict=True)), values


class _Program:
    """One trace of a stage."""

    def __init__(self, stage: "Stage", description: Sequence[Any], values: list[int], floats: list[float]) -> None:
        counts.traces += 1
        self.floats, trace = FloatLog(floats), Trace()
        log, inputs = SizeLog(self.floats), list[Node]()
        self.floats.sizes, symbols, numbers = log.values, list(map(log.new, values)), iter(self.floats.arguments)

        def traced(part: Any) -> Any:
            if type(part) is not tuple:
                return next(numbers) if part is float else symbols[part.number] if type(part) is _Symbol else part
            dtype, shape, order, strides = part[0], tuple(map(traced, part[1])), *part[2:]
            if order is None:
                strides = tuple(map(traced, strides))
                inputs.append(p.parameter(type=Type((span_of(shape, strides),), DTYPES[dtype])))
                return new_tensor(strided(inputs[-1], shape, strides))
            order = (*(axis for axis in range(len(shape)) if axis not in order), *order)
            inputs.append(p.parameter(type=Type(map(shape.__getitem__, order), DTYPES[dtype])))
            return new_tensor(p.permute(inputs[-1], axes=p.inverse_order(order)))

        def value(node: FxNode) -> Any:
            if node not in known:
                known[node] = translated(node, value)
            return known[node]

        with profiling.preparing(f"trace {stage.name}"), within(trace):
            known = dict(zip(stage.operands, map(traced, description), strict=True))
            list(map(value, stage.nodes))
            outputs = [p.permute(read(known[node]), axes=order) for node, order in stage.outputs.items()]
        self.floats.is_open = log.is_open = False

        constants = [node for node in ancestry((*outputs, *trace.effects), trace.is_input)[1] if node.value]
        self.constants: list[Buffer] = [node.value for node in constants]
        graph = Graph((*inputs, *self.floats.inputs.values(), *constants), tuple(outputs), tuple(trace.effects))
        self.solution = Solution(log)
        graph = Resizer(self.solution.resize).graph(graph) if values else graph
        self.types = [node.type for node in graph.outputs]
        if stage.frozen:
            prelude, main = freeze(graph, stage.frozen, host())
            self.prelude = _with_workers(make_executable(f"{stage.name}, once", prelude, None))
            needed = {*main.outputs, *(operand for node in main.nodes for operand in node.inputs)}
            self.still_read = [position for position in stage.frozen if main.inputs[position] in needed]
            kept = *map(main.inputs.__getitem__, self.still_read), *main.inputs[len(graph.inputs) :]
            graph = Graph((*main.inputs[len(stage.frozen) : len(graph.inputs)], *kept), main.outputs, main.effects)
        self.main = _with_workers(make_executable(stage.name, graph, None, (), self.solution.symbols))
        slots = self.main.output_slots if isinstance(self.main, Compiled) else []
        self.shares_buffers = len(set(slots) - set(range(len(graph.inputs)))) < len(slots)  # with inputs, or together

    def prepared(self, weights: list[Buffer]) -> list[Buffer]:
        """The last of the inputs, from the frozen tensors."""
        return [*map(weights.__getitem__, self.still_read), *self.prelude(weights, list)]

    def numbers(self, values: list[int], floats: list[float]) -> list[Buffer] | None:
        """The inputs that follow the tensors, unless a guard fails."""
        if self.solution.broken_guard(values):
            return None
        (log := copy.copy(self.floats)).sizes = values
        if (found := log.replay(floats)) is None:
            return None
        return [*(copy_of(scalar_of(found[position], dtype)) for position, dtype in log.inputs), *self.constants]


class _Call(NamedTuple):
    """A program at one set of sizes."""

    program: _Program
    executable: Executable
    numbers: list[Buffer]
    results: list[tuple[Lengths, Any, Lengths]]  # shapes, dtypes and strides in bytes


class _Weights(NamedTuple):
    """One model's frozen inputs, and what each program has worked out from them."""

    stamp: list[Any]
    buffers: list[Buffer]
    prepared: dict[_Program, list[Buffer]]
    watchers: list[weakref.ref[Any]]


class Stage:
    """From `operands` through `nodes` to `outputs`, each of which has the order of its axes in memory."""

    def __init__(
        self,
        name: str,
        operands: Sequence[FxNode],
        nodes: Sequence[FxNode],
        outputs: Mapping[FxNode, tuple[int, ...]],
        constant: Collection[FxNode],
    ) -> None:
        is_tensor = {node: isinstance(value_of(node), torch.Tensor) for node in operands}
        self.operands = sorted(
            operands, key=lambda node: (not is_tensor[node], not (is_tensor[node] and node in constant))
        )
        self.name, self.nodes, self.outputs, self._tensors = name, nodes, outputs, sum(is_tensor.values())
        self.frozen = range(sum(is_tensor[node] and node in constant for node in operands))
        self._programs: dict[Hashable, list[_Program]] = {}
        self._calls: dict[Hashable, _Call] = {}
        self._weights: dict[Hashable, _Weights] = {}
        self._lock = threading.Lock()

    def run(self, *arguments: Any) -> list[torch.Tensor]:
        """They come as `operands` has them: the frozen tensors, the other tensors, and then the numbers."""
        frozen, tensors = arguments[: len(self.frozen)], arguments[len(self.frozen) : self._tensors]
        key = *[(x.shape, x.stride(), x.dtype) for x in tensors], *map(repr, arguments[self._tensors :])
        call = self._calls.get(key) or self._prepare(key, arguments)
        inputs = [*_borrowed(tensors), *call.numbers]
        if frozen:
            weights = self._weights_for(frozen)
            if call.program not in weights.prepared:
                weights.prepared[call.program] = call.program.prepared(weights.buffers)
            inputs += weights.prepared[call.program]
        buffers = call.executable(inputs, list)
        if call.program.shares_buffers:  # PyTorch's tensors can be written to
            taken = set(map(id, inputs))
            buffers = [copy_of(x.memory) if id(x) in taken or taken.add(id(x)) else x for x in buffers]  # type: ignore[func-returns-value]
        return [lent(buffer, *result) for buffer, result in zip(buffers, call.results, strict=True)]

    def _weights_for(self, frozen: Sequence[torch.Tensor]) -> _Weights:
        """Dynamo uses one graph for all the models of a class. A change that PyTorch has counted is still seen."""
        key = tuple(map(id, frozen))
        try:
            stamp = [x._version for x in frozen]
        except RuntimeError:  # those made in inference mode have no count
            stamp = []
        if (weights := self._weights.get(key)) is None or weights.stamp != stamp:
            forget = functools.partial(self._weights.pop, key)
            buffers = _borrowed([x.detach() for x in frozen])
            weights = self._weights[key] = _Weights(stamp, buffers, {}, [weakref.ref(x, forget) for x in frozen])
        return weights

    def _prepare(self, key: Hashable, arguments: Sequence[Any]) -> _Call:
        description, values = _described(self.operands, arguments)
        floats = [x for x in arguments if type(x) is float]
        with self._lock:
            programs = self._programs.setdefault(description, [])
            fitting = ((x, numbers) for x in programs if (numbers := x.numbers(values, floats)) is not None)
            if (found := next(fitting, None)) is None:
                programs.append(made := _Program(self, description, values, floats))
                found = made, made.numbers(values, floats) or []
            program, sizes, results = found[0], found[0].solution.sizes(values), []
            for kind, order in zip(program.types, self.outputs.values(), strict=True):
                shape = tuple(map(resized(kind.shape, at_sizes(sizes)).__getitem__, p.inverse_order(order)))
                strides = dense_strides([max(length, 1) for length in shape], order)
                results.append((shape, kind.dtype.dtype, tuple(stride * kind.dtype.itemsize for stride in strides)))
            if len(self._calls) >= _MOST_SHAPES:
                del self._calls[next(iter(self._calls))]
            call = self._calls[key] = _Call(
                program, program.main.at(sizes) if sizes else program.main, found[1], results
            )
            return call


def _borrowed(tensors: Sequence[torch.Tensor]) -> list[Buffer]:
    buffers: list[Buffer] = list(map(Borrowed, tensors))
    for buffer, tensor in zip(buffers, tensors, strict=True):
        if not buffer.address and tensor.numel():
            raise RuntimeError(
                f"a tensor of shape {tuple(tensor.shape)} has no memory: its storage was freed, or is fake"
            )
    return buffers
