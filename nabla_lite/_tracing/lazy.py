"""Runs recorded nodes. A node is pending until it has a `value`, which is a buffer."""

import sys
from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from ..compiler import costs
from ..compiler import primitives as p
from ..compiler.ir import TUPLE, Graph, Kind, Node, Primitive, Type, ancestry, rewrite
from ..runtime import profiling
from ..runtime.buffers import Buffer
from ..runtime.cuda.memory import transferred
from ..runtime.executable import Evaluated, Executable, backend, make_executable
from ..runtime.locks import fork_safe_lock
from .batch_marks import BatchMark
from .generalization import generalized
from .modes import modes
from .placement import ANYWHERE, CPU, gpu_in, gpu_of
from .tape import TapeNode

DEEPEST = 256  # a chain of this many pending operations is run, so that a loop which reads nothing stays bounded
_MOST_PROGRAMS = 1024
_SURE_TO_FIT = 2**26  # bytes of pending work

_programs: OrderedDict[Hashable, tuple[Executable, Hashable]] = OrderedDict()  # each with the lines that it came from
_cuts: set[Hashable] = set()  # the operations in the user's code at which chains have been cut
lock = fork_safe_lock()  # over reading and cutting the links between nodes, but not over compiling or running


def computed(buffer: Buffer, type: Type, devices: int = ANYWHERE) -> Node:
    node = TapeNode(p.parameter, (), {"type": type}, type)
    node.value, node.devices = buffer, devices
    return node


def set_value(node: Node, value: Any) -> None:
    """Once a node has its value, only a gradient needs what lies behind it."""
    node.value, node.depth, node.bulk, node.may_fail = value, 0, 0, False
    if not has_history(node):
        node.inputs = ()


def has_history(node: Node) -> bool:
    return node.tracked and not node.is_leaf and not node.freed


def alias(op: Primitive, node: Node, *others: Node, **params: Any) -> Node:
    """Apply a primitive that only steers gradients. It needs no program if its operand is computed."""
    same = op(node, *others, **params)
    if node.value is not None and modes.trace is None:
        set_value(same, node.value)
    return same


def counted_as_on(node: Node, devices: int) -> Node:
    """The same value, wherever it lies, as a part of what is on `devices`."""
    if node.devices == devices or node.devices | devices <= CPU:
        return node
    return alias(p.to, node, devices=devices, source=node.devices)


def with_mark(node: Node, mark: BatchMark | None) -> Node:
    """A derivative has the axes of the value that it is for, wherever the batch went on the way."""
    if node.batch_mark != mark:
        node = alias(p.identity, node)
        node.batch_mark = mark
    return node


def moved(node: Node, devices: int) -> Node:
    """Outside a trace, what is on another device is computed there, and copied at once."""
    there = counted_as_on(node, devices)
    if there is not node and modes.trace is None and (node.devices or node.value is not None):
        realize([node])
        set_value(there, transferred(node.value, node.type, gpu_in(devices)))
    return there


def free(nodes: Sequence[Node], reason: str) -> None:
    with lock:
        for node in nodes:
            node.freed = reason
            if node.value is not None:
                node.inputs = ()


def is_worth_saving(node: Node) -> bool:
    """For a backward pass, which computes everything else again."""
    return node.op.kind in (Kind.REDUCE, Kind.ORDERED, Kind.MATMUL) and not costs.CPU.is_wide(node)


def references(objects: list[Any]) -> list[int]:
    """How many references each object has, apart from this list's."""
    objects.append(object())  # shows how many the counting itself adds
    *counts, unreferenced = map(sys.getrefcount, objects)
    objects.pop()
    return list(map(unreferenced.__rsub__, counts))


def _has_value(node: Node) -> bool:
    if node.value is None and node.op is p.result and node.inputs[0].value is not None:
        set_value(node, node.inputs[0].value[node.params["index"]])
    return node.value is not None


def pending_graph(wanted: Sequence[Node]) -> Graph:
    """The program that realising `wanted` runs. Its inputs are computed nodes.

    It also returns each value on the way that would otherwise be computed again: one that a tensor or another pending
    node refers to, or that a backward pass will want. Views are left pending, since they cost nothing.
    """
    pending, sources = ancestry(wanted, _has_value)
    counts = references(pending)
    inside = Counter(operand for node in pending for operand in node.inputs)
    visible = {node for node, count in zip(pending, counts, strict=True) if count > inside[node]}
    in_history: set[Node] = set()
    asked, outputs = set(wanted), []
    for node in reversed(pending):
        is_free = node.op.kind in (Kind.VIEW, Kind.SOURCE)
        if node.type == TUPLE:
            outputs += p.results(node) if node in visible or (node in in_history and not p.is_opaque(node)) else []
        elif node in asked or (node in visible and not is_free) or (node in in_history and is_worth_saving(node)):
            outputs.append(node)
        elif node in visible:
            visible.update(node.inputs)
        if (node in visible or node in in_history) and has_history(node):
            in_history.update(filter(has_history, node.inputs))
            visible.update(operand for operand in node.inputs if operand.freed)  # so that they let go of theirs
    return Graph(tuple(sources), tuple(reversed(outputs)))


def recorded_graph(nodes: Sequence[Node]) -> Graph:
    """All that is still known of how `nodes` are computed: what is pending, and what is kept as history."""
    _, sources = ancestry(nodes, lambda node: _has_value(node) and not has_history(node))
    return Graph(tuple(sources), tuple(nodes))


def _whole_regions(graph: Graph) -> dict[Node, dict[int, Node]]:
    """The regions that have all of their results among the outputs, with those by index."""
    found: dict[Node, dict[int, Node]] = {}
    for node in graph.outputs:
        if node.op is p.result:
            found.setdefault(node.inputs[0], {})[node.params["index"]] = node
    return {region: results for region, results in found.items() if len(results) == len(p.result_types(region))}


def realize(wanted: Sequence[Node]) -> None:
    if all(node.value is not None for node in wanted):
        return
    for gpu in dict.fromkeys(gpu_in(node.devices) for node in wanted):
        _run([node for node in wanted if gpu_in(node.devices) == gpu])


def _lines(graph: Graph) -> Hashable:
    return hash(tuple(node.origin for node in graph.nodes))


def _key(graph: Graph, gpu: int | None) -> Hashable:
    """Equal programs from different lines are one, except in a profile, which must name the right lines."""
    key = backend(), gpu, graph.structure
    is_from_elsewhere = profiling.recordings and key in _programs and _programs[key][1] != _lines(graph)
    return (key, _lines(graph)) if is_from_elsewhere else key


def _run(wanted: Sequence[Node]) -> None:
    with lock:
        graph = pending_graph(wanted)
        if not graph.outputs:
            return
        gpu = gpu_of((*graph.inputs, *graph.nodes))
        key, whole_regions = _key(graph, gpu), _whole_regions(graph)
        known = None if modes.unchecked else _programs.pop(key, None)
        frozen = graph if known else rewrite(graph)  # recorded nodes lose their operands once computed
    if modes.unchecked:
        executable: Executable = Evaluated(frozen, stops_at_nan=True)
    else:
        known = known or (generalized(frozen, gpu) or make_executable("lazy ops", frozen, gpu), _lines(frozen))
        executable = known[0]
        with lock:
            _programs[key] = known
            if len(_programs) > _MOST_PROGRAMS:
                _programs.popitem(last=False)

    buffers = executable([node.value for node in graph.inputs], list)
    executable.finish_checks()  # no update here is guarded, so none may be kept until its indices are known to be good
    with lock:
        for node, buffer in zip(graph.outputs, buffers, strict=True):
            if node.value is None:
                set_value(node, buffer)
        for region, results in whole_regions.items():
            set_value(region, [results[index].value for index in range(len(results))])


def run_what_may_fail(nodes: Sequence[Node]) -> None:
    """Before an update: a tensor must not give up its value for one that can never be computed."""
    if modes.trace is None and any(node.may_fail for node in nodes):
        with lock:
            risky, _ = ancestry(nodes, lambda node: not node.may_fail or _has_value(node))
        realize([node for node in risky if node.op.kind is Kind.EFFECT or node.op is p.result])
        for node in risky:
            node.may_fail = False


def may_not_fit(node: Node) -> bool:
    """Whether computing it takes so much more memory than holding it that it might never be possible."""
    return modes.trace is None and node.bulk > _SURE_TO_FIT and node.bulk > _SURE_TO_FIT + 8 * node.size


def _site(node: Node) -> Hashable:
    return node.origin and node.origin[:2], node.op


def _is_too_deep(node: Node) -> bool:
    """A chain is cut sooner where one was cut before, so that a loop comes to be cut alike each time round."""
    return node.depth >= DEEPEST or (node.depth >= DEEPEST // 2 and _site(node) in _cuts)


def limit_depth(nodes: Sequence[Node]) -> None:
    if modes.trace is not None or not any(map(_is_too_deep, nodes)):
        return
    with lock:  # parts of the chain may have run since these depths were counted
        for node in ancestry(nodes, _has_value)[0]:
            node.depth = max((operand.depth + 1 for operand in node.inputs), default=0)
    if deep := next(filter(_is_too_deep, nodes), None):
        if len(_cuts) > _MOST_PROGRAMS:
            _cuts.clear()
        _cuts.add(_site(deep))
        modes.has_cut = True
        realize(nodes)
