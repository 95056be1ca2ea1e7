"""Anti-unification: without `jit`, graphs that differ only in their lengths come to share one program.

    seen:     sum(x[5, 3]) / 5      sum(x[9, 3]) / 9      sum(x[7, 3]) / 7
    general:  sum(x[s0, 3]) / s0

Lengths that have changed in step share a symbol. The graph is then built again on those, and whatever else its type
rules need of them becomes a guard, as in a trace. A later graph must match in every number, so a wrong guess costs
only another program.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from ..compiler import primitives as p
from ..compiler.ir import Graph, Kind, Node, Type
from ..compiler.ir.resizing import Resizer
from ..runtime import profiling
from ..runtime.executable import Executable, backend, make_executable
from ..runtime.locks import fork_safe_lock
from .sizes import SHORTEST, SizeLog
from .unification import Solution

STATIC_SHAPES = 3  # of one graph get programs of their own, which are a little faster
_MOST_FAMILIES, _MOST_PROGRAMS, _MOST_SAMPLES = 256, 8, 16
_LENGTHS = {"type", "types", "shape", "size", "length", "lengths", "starts", "before"}  # among the parameters


def _with_lengths(value: Any, replace: Callable[[int], Any]) -> Any:
    if type(value) is Type:
        return Type(_with_lengths(value.shape, replace), value.dtype)
    if isinstance(value, tuple):
        return tuple([_with_lengths(item, replace) for item in value])
    return replace(value) if value >= SHORTEST else value


def _count_in(node: Node) -> int | None:
    """A literal may be a length, such as what a mean divides by."""
    number = None if node.dtype.kind == "c" else p.constant(node)
    return int(number) if number is not None and SHORTEST <= float(number) < 2**53 and number % 1 == 0 else None


def _parameters(node: Node, replace: Callable[[int], Any], of_body: Callable[[Graph], Any]) -> dict[str, Any]:
    params = {
        name: _with_lengths(value, replace) if name in _LENGTHS else value
        for name, value in node.params.items()
        if not isinstance(value, Graph)
    }
    if count := _count_in(node):
        params["bits"] = replace(count)
    return {name: params[name] if name in params else of_body(value) for name, value in node.params.items()}


class _Skeleton:
    """A graph's `key`, which is its structure without its lengths, and those `lengths`."""

    def __init__(self, graph: Graph) -> None:
        self.lengths: list[int] = []
        self.first: dict[tuple[Node, bool], int] = {}  # of each node's own, and of each input's, among those
        self.key = self._of(graph)

    def _note(self, length: int) -> int:
        self.lengths.append(length)
        return SHORTEST

    def _of(self, graph: Graph) -> Hashable:
        position = {node: number for number, node in enumerate((*graph.inputs, *graph.nodes))}.__getitem__
        steps: list[Hashable] = []
        for node in graph.inputs:
            steps += [self.first.setdefault((node, True), len(self.lengths)), _with_lengths(node.type, self._note)]
        for node in graph.nodes:
            first = self.first.setdefault((node, False), len(self.lengths))
            params = {} if node.op.kind is Kind.ALIAS else _parameters(node, self._note, self._of)
            params.pop("rules", None)  # which no value depends on
            line = node.op.kind is Kind.EFFECT and node.origin
            steps.append((node.op, first, line, tuple(params.items()), *map(position, node.inputs)))
        return tuple(steps), tuple(map(position, graph.outputs))


class _Rebuilder(Resizer):
    """Applies each primitive anew, so that its type rule is asked about the symbolic lengths."""

    def __init__(self, skeleton: _Skeleton, lengths: list[Any]) -> None:
        super().__init__(int)
        self._first, self._lengths = skeleton.first, lengths

    def _following(self, node: Node, is_input: bool) -> Callable[[int], Any]:
        positions = iter(range(self._first[node, is_input], len(self._lengths)))
        return lambda _: self._lengths[next(positions)]

    def type_of_input(self, node: Node) -> Type:
        found: Type = _with_lengths(node.type, self._following(node, True))
        return found

    def node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if node.op.kind is Kind.ALIAS:
            return node.op(*operands, **node.params)
        params = _parameters(node, self._following(node, False), self.graph)
        if _count_in(node):
            return p.full(params["type"].shape, params["bits"], node.dtype)
        return node.op(*operands, **params)


def _leaders(samples: list[list[int]]) -> list[tuple[int, int]]:
    """For each length, the position of the shortest that it has changed in step with, and how many times as fast."""
    changes = [tuple(length - history[-1] for length in history) for history in zip(*samples, strict=True)]
    found = {(0,) * len(samples): (0, 0)}
    for position in sorted(range(len(changes)), key=samples[-1].__getitem__):
        if (change := changes[position]) not in found:
            found[change] = position, 1
            for other, (leader, times) in found.items():
                factor = times == 1 and max(map(abs, change)) // max(map(abs, other))
                if factor and change == tuple(factor * step for step in other):
                    found[change] = leader, factor
                    break
    return list(map(found.__getitem__, changes))


class _General:
    """A program for the graphs whose lengths change as those of `samples` did. The last of them is `graph`'s."""

    def __init__(self, graph: Graph, skeleton: _Skeleton, samples: list[list[int]], gpu: int | None) -> None:
        log, self._then = SizeLog(), skeleton.lengths
        self._follows = _leaders(samples)
        self._leaders = sorted({leader for leader, factor in self._follows if factor}, key=self._then.__getitem__)
        moved = {leader: log.new(self._then[leader]) - self._then[leader] for leader in self._leaders}
        lengths = self._moved(moved)
        rebuilt = _Rebuilder(skeleton, lengths).graph(graph)
        self._solution = Solution(log)
        general = Resizer(self._solution.resize).graph(rebuilt)
        self._executable = make_executable("lazy ops", general, gpu, symbols=self._solution.symbols)

    def _moved(self, moves: dict[int, Any]) -> list[Any]:
        pairs = zip(self._then, self._follows, strict=True)
        return [length + factor * moves[leader] if factor else length for length, (leader, factor) in pairs]

    def at(self, lengths: list[int]) -> Executable | None:
        if lengths != self._moved({leader: lengths[leader] - self._then[leader] for leader in self._leaders}):
            return None
        values = [lengths[leader] for leader in self._leaders]
        return None if self._solution.broken_guard(values) else self._executable.at(self._solution.sizes(values))


_families: OrderedDict[Hashable, tuple[list[list[int]], list[_General]]] = OrderedDict()
_lock = fork_safe_lock()


def generalized(graph: Graph, gpu: int | None) -> Executable | None:
    """For a graph that has no program yet. None unless it has come in several other shapes before."""
    if backend() != "cpu" or profiling.recordings:  # a profile must name this graph's own lines
        return None
    skeleton = _Skeleton(graph)
    with _lock:
        samples, programs = _families[gpu, skeleton.key] = _families.pop((gpu, skeleton.key), ([], []))
        if len(_families) > _MOST_FAMILIES:
            _families.popitem(last=False)
    if found := next(filter(None, (program.at(skeleton.lengths) for program in programs)), None):
        return found
    samples[:] = [*(x for x in samples if x != skeleton.lengths), skeleton.lengths][-_MOST_SAMPLES:]
    if len(samples) <= STATIC_SHAPES:
        return None
    program = _General(graph, skeleton, [*samples, skeleton.lengths], gpu)
    programs[:] = [program, *programs][:_MOST_PROGRAMS]
    return program.at(skeleton.lengths)
