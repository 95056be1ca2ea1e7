"""Traces a function into what both targets start from: a pure graph with named ends, and its constants."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _tree
from .._array.creation import zeros
from .._jit.arguments import Arguments
from .._jit.call import follow
from .._jit.dynamic import Symbols
from .._jit.jitted import Jitted
from .._jit.replay import Replay
from .._tracing import Tensor
from .._tracing.recording import peek
from .._tracing.sizes import SHORTEST, Relation
from ..compiler.ir import Array, Graph, Node, Size, ancestry, is_symbolic
from ..compiler.ir.dtypes import scalar_of
from ..compiler.ir.sizes import Length

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


class Traced(NamedTuple):
    graph: Graph  # its inputs are the arguments, and then the constants
    constants: list[Array]
    outputs: list[str]
    given: list[str]  # the name of the size that each of the trace's symbols stands for
    guards: list[tuple[Relation, Size]]  # on those
    symbols: list[Length]  # the graph's own, in terms of those


def refusal(what: str, node: Node | None, reason: str) -> NotImplementedError:
    origin = node and next((x.origin for x in (node, *ancestry([node], lambda _: False)[0][::-1]) if x.origin), None)
    place = f" (from {origin.call or 'the code'} at {origin})" if origin else ""
    return NotImplementedError(f"export: cannot hold {what}{place}: {reason}")


class Signature:
    """A function with its example arguments."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], dynamic_axes: DynamicAxes) -> None:
        if not callable(function):
            raise TypeError(f"export: needs a function or a module, not {type(function).__name__}")
        if not isinstance(args, tuple | list):
            raise TypeError(f"export: args must be a tuple, as in (x,), not {type(args).__name__}")
        self._function = function
        named = Arguments(args, {}, {}).named(function)
        self._leaves, self._structure = _tree.flatten(tuple(named.values()))
        self.inputs: dict[str, Tensor] = {}
        for parameter, value in named.items():
            for name, leaf in _named_leaves(parameter.replace("[", "_").removesuffix("]"), value).items():
                if isinstance(leaf, Tensor):
                    self.inputs[_unused(name, self.inputs)] = leaf
        self.axes = {name: self._axes_of(name, axes) for name, axes in dynamic_axes.items() if self._is_input(name)}
        self.sizes: dict[str, int] = {}  # in the example
        for name, example in self.inputs.items():
            for axis, size in self.axes.get(name, {}).items():
                if self.sizes.setdefault(size, example.shape[axis]) != example.shape[axis]:
                    raise ValueError(f"export: {size!r} is both {self.sizes[size]} and {example.shape[axis]} in args")

    def _is_input(self, name: str) -> bool:
        """The results' axes follow from the arguments', so PyTorch's entries for them are not needed."""
        if name not in self.inputs and not name.startswith("output"):
            raise ValueError(f"export: dynamic_axes names {name!r}, and the inputs are {', '.join(self.inputs)}")
        return name in self.inputs

    def _axes_of(self, name: str, axes: Mapping[int, str] | Sequence[int]) -> dict[int, str]:
        rank = self.inputs[name].ndim
        sizes = axes if isinstance(axes, Mapping) else {axis: f"{name}_axis_{axis}" for axis in axes}
        if not all(type(axis) is int and -rank <= axis < rank and isinstance(sizes[axis], str) for axis in sizes):
            raise ValueError(f"export: dynamic_axes[{name!r}] must map axes, of which it has {rank}, to names: {axes}")
        return dict(sorted((axis % rank, size) for axis, size in sizes.items()))

    def trace(self, ones: Sequence[str] = ()) -> Traced:
        """With those sizes fixed at 1, which broadcasts in a way of its own, and the others symbolic."""
        lengths = {size: 1 if size in ones else max(SHORTEST, length) for size, length in self.sizes.items()}
        examples, places = [], []
        for position, (name, x) in enumerate(self.inputs.items()):
            axes = self.axes.get(name, {})
            shape = [lengths[axes[axis]] if axis in axes else length for axis, length in enumerate(x.shape)]
            examples.append(zeros(shape, dtype=x.dtype, device=x.device))
            places += [(position, axis, size) for axis, size in axes.items() if size not in ones]
        call = Arguments(examples, {}, {})
        symbols, keys = Symbols(call), list[Any]()
        for position, axis, _ in places:
            symbols.vary(call.cells[position], axis)
        replay = Jitted(functools.partial(self._call, places, keys), frozenset(), False).trace(call, symbols)
        cells = follow(replay.sources, call.cells)
        graph, solution = replay.graph.unpacked(), replay.solution
        inputs = graph.inputs
        results = dict(zip(replay.read, inputs, strict=False)) | dict(zip(replay.outputs, graph.outputs, strict=False))
        _require_purity(replay, results)

        for position, axis, size in places:
            if not is_symbolic(inputs[position].shape[axis]):
                assert solution
                raise ValueError(f"export: {size!r} cannot vary, since it is fixed at {solution.last_equality}")
        outputs = tuple(results[target] for target, _ in replay.returned if target is not None)
        used = set(ancestry((*outputs, *graph.effects), set(inputs).__contains__)[1])
        values: list[Any] = [cells[position] for position in replay.read]
        values += [scalar_of(replay.floats.values[position], dtype) for position, dtype in replay.floats.inputs]
        values += replay.constants
        kept = {node: _array(x) for node, x in list(zip(inputs, values, strict=True))[len(examples) :] if node in used}
        return Traced(
            Graph((*inputs[: len(examples)], *kept), outputs, graph.effects),
            list(kept.values()),
            keys,
            [size for *_, size in places],
            solution.guards if solution else [],
            solution.definitions if solution else [],
        )

    def _call(self, places: list[tuple[int, int, str]], names: list[str], *tensors: Tensor) -> list[Tensor]:
        """Whatever else is among the arguments is built in."""
        firsts: dict[str, int] = {}
        for position, axis, size in places:  # the comparison makes the axes of one name one symbol
            bool(firsts.setdefault(size, tensors[position].shape[axis]) == tensors[position].shape[axis])
        given = iter(tensors)
        args = _tree.unflatten(self._structure, [next(given) if isinstance(x, Tensor) else x for x in self._leaves])
        results = _named_leaves("output", self._function(*args))
        results = {name: result for name, result in results.items() if result is not None}
        if not results or not all(isinstance(result, Tensor) for result in results.values()):
            found = ", ".join(type(result).__name__ for result in results.values()) or "nothing"
            raise TypeError(f"export: the function must return tensors, and returns {found}")
        names.clear()
        for name in results:
            names.append(_unused(name, [*self.inputs, *names]))
        return list(results.values())


def _named_leaves(name: str, value: Any) -> dict[str, Any]:
    leaves, structure = _tree.flatten(value)
    if structure is None:
        return {name: value}
    is_flat = isinstance(value, dict) and sorted(map(id, value.values())) == sorted(map(id, leaves))
    keys = _tree.flatten({key: str(key) for key in value})[0] if is_flat else range(len(leaves))
    return {f"{name}_{key}": leaf for key, leaf in zip(keys, leaves, strict=True)}


def _unused(name: str, taken: Any) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _array(value: Any) -> Array:
    if isinstance(value, Tensor):
        return peek(value, "export")
    array: Array = value.value.peek(value.type) if isinstance(value, Node) else value
    return array


def _require_purity(replay: Replay, results: dict[int, Node]) -> None:
    changed = [target for target in replay.changed if target in replay.updated]
    changed += [new for holder, new in replay.gradients if holder < len(replay.situation) and new is not None]
    changed += [target for target, _ in replay.returned[replay.result_count :] if target is not None]
    if changed:
        reason = "an exported function keeps no state. Random numbers and layers in training mode have some: use eval()"
        raise refusal("an update of an argument or of outside state", results.get(changed[0]), reason)


def spelled(length: Length, names: Sequence[str]) -> str:
    """With these in place of its symbols."""
    words = [name if re.fullmatch(r"\w+", name) else f"({name})" for name in names]
    return re.sub(r"\bs(\d+)\b", lambda found: words[int(found[1])], str(length))
