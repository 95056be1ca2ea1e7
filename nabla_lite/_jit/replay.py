"""A finished trace: one program, and a flat list of what to do with its outputs. It holds nothing that was traced."""

import copy
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import _tree
from .._array.operands import from_array
from .._guards.side_effects import SideEffects, writing
from .._tracing import here, lazy
from .._tracing.backward import FREED
from .._tracing.batch_marks import BatchMark
from .._tracing.floats import FloatLog, TracedFloat
from .._tracing.modes import modes
from .._tracing.placement import gpu_of
from .._tracing.sizes import SizeLog
from .._tracing.tape import Precision
from .._tracing.tensor import Tensor, adopt
from .._tracing.trace import UNREAD, Trace, Tracer
from .._tracing.unification import Solution
from .._tracing.updates import Assignment, commit, lineage, repointing, require_alone, severed_view
from ..compiler import primitives as p
from ..compiler.ir import Graph, Kind, Node, Type, ancestry, is_symbolic, typical
from ..compiler.ir.dtypes import scalar_of
from ..compiler.ir.packed import PackedGraph
from ..compiler.ir.resizing import Resize, resized
from ..compiler.ir.sizes import value_at
from ..compiler.loops.program import Update
from ..compiler.primitives.indexing import sparse_terms
from ..runtime.buffers import Buffer
from ..runtime.cuda.memory import transferred
from ..runtime.executable import Evaluated, Executable, make_executable
from ..runtime.frozen import Frozen
from .call import is_donatable, result_node, situation
from .history import History, find_obstacles

_WORTH_LEAVING_SPARSE = 2**22  # bytes


class Replay:
    def __init__(self, name: str, trace: Trace, floats: FloatLog, returned: Any, side_effects: SideEffects) -> None:
        self.name = name
        self.solution: Solution | None = None
        self.general: Replay | None = None  # if this is that one at some `sizes`
        self.sizes: Sequence[int] = ()
        self.frozen: list[int] = []  # positions among the inputs
        writes = side_effects.writes
        self.written = [(holder, key) for holder, key, _ in writes]
        leaves, self.structure = _tree.flatten((returned, *(value for _, _, value in writes)))
        self.result_count = len(_tree.flatten(returned)[0])
        leaves = [here(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.sources, self.situation, self.floats = trace.sources, situation(trace.cells), floats
        self.shows_graph, self.kernels_text = trace.shows_graph, ""
        tracers = list(trace.tracers.values())
        lazy.free(trace.spent, FREED)

        # Number the tensors that outlive the call: the outside ones, then those returned or left as a gradient.
        positions = {id(tracer.tensor): tracer.position for tracer in tracers}
        fresh: list[Tensor] = []

        def position(cell: Tensor) -> int:
            if id(cell) not in positions:
                positions[id(cell)] = len(trace.cells) + len(fresh)
                fresh.append(cell)
            return positions[id(cell)]

        self.returned: list[tuple[int | None, Any]] = [
            (position(leaf), None) if isinstance(leaf, Tensor) else (None, leaf) for leaf in leaves
        ]
        self.gradients: list[tuple[int, int | None]] = [
            (tracer.position, None if gradient is None else position(gradient))
            for tracer in tracers
            if (gradient := tracer.tensor._grad) is not tracer.gradient and gradient is not UNREAD
        ]
        for cell in fresh:  # grows on the way
            if cell._grad is not None:
                self.gradients.append((position(cell), position(cell._grad)))

        # A large gradient that is mostly zeros comes back as its rows, and is put together if somebody reads it.
        self._sparse: dict[int, tuple[Type, list[list[int]]]] = {}
        for cell in [x for x in fresh if all(position(x) != target for target, _ in self.returned)]:
            if terms := _sparse_terms(cell._node):
                self._sparse[position(cell)] = (
                    cell._node.type,
                    [[position(_holding(x)) for x in term] for term in terms],
                )

        changed = [x.tensor for x in tracers if x.tensor._node is not x.node or x.tensor._version]
        results = {position(cell): cell._node for cell in (*changed, *fresh) if position(cell) not in self._sparse}
        self.outputs = list(results)
        self.updated = {position(cell) for cell in changed if cell._version}  # the others only set `requires_grad`
        self._views = {position(cell): viewed for cell in fresh if (viewed := _viewed(cell, positions)) is not None}
        self.classes = list(map(type, fresh))
        self.read = [tracer.position for tracer in tracers]
        self.changed = [x for x in {*self.outputs, *(holder for holder, _ in self.gradients)} if x < len(trace.cells)]
        self.holders = list({id(holder): holder for holder, _ in self.written}.values())

        outputs = list(results.values())
        constants = [node for node in ancestry((*outputs, *trace.effects), trace.is_input)[1] if node.value]
        inputs = (*(tracer.node for tracer in tracers), *floats.inputs.values(), *constants)
        obstacles = find_obstacles(set(inputs), outputs, positions)
        self._history, kept = History.of(inputs, outputs, obstacles)
        self._general_templates = [_template(node, obstacles.get(node), node.type) for node in outputs]
        self.templates = self._templates_at(typical)
        graph = Graph(inputs, (*outputs, *kept), tuple(trace.effects))
        self.graph, self.gpu = PackedGraph(graph), gpu_of((*inputs, *graph.nodes))
        self.constants = [lazy.computed(transferred(x.value, x.type, self.gpu), x.type) for x in constants]

        pairs = [(x.tensor, x.tensor) for x in tracers if x.position in self.updated]
        pairs += [*((x.gradient, x.tensor._grad) for x in tracers), *side_effects.replacements]
        self.updates = self._updates(
            tracers, results, [(old, positions.get(id(new)), old is new) for old, new in pairs]
        )

    def freeze(self) -> None:
        """Takes as constant the outside tensors that the function finds for itself and leaves alone."""
        arguments, first = len(self.situation) - len(self.sources), self.graph.input_count - len(self.constants)
        gradients = {arguments + n for n, source in enumerate(self.sources) if isinstance(source, int)}
        moving = {*range(arguments), *gradients, *self.updated, *(self.read[update.old] for update in self.updates)}
        self.frozen = [n for n, position in enumerate(self.read) if position not in moving]
        self.frozen += range(first, self.graph.input_count)

    def generalize(self, log: SizeLog) -> None:
        """Ends a trace that has symbolic sizes. It then runs only through `at`."""
        if self._history and self._history.has_users_rules:  # they run after the call, and may have kept its sizes
            log.fix_all()
        self.solution = Solution(log)
        self.graph = self.graph.resized(self.solution.resize)

    def at(self, values: Sequence[int], cells: list[Any]) -> "Replay":
        """For a call in which the traced symbols have these values. This takes no pass, and compiles nothing anew."""
        assert self.solution

        def resize(traced: Any) -> int:
            return value_at(traced.size, values) if traced.log.floats is self.floats else int(traced)

        bound = copy.copy(self)
        bound.general, bound.sizes, bound.situation = self, self.solution.sizes(values), situation(cells)
        vars(bound).pop("executable", None)
        bound.floats = copy.copy(self.floats)
        bound.floats.sizes = values
        bound.returned = [(target, resized(other, resize)) for target, other in self.returned]
        bound.templates = self._templates_at(resize)
        bound._history = self._history and self._history.resized(resize)
        return bound

    def _updates(
        self, tracers: list[Tracer], results: dict[int, Node], pairs: list[tuple[Any, int | None, bool]]
    ) -> list[Update]:
        """From (a tracer, the position of what replaces it, whether that is the same tensor)."""
        olds = {id(tracer.tensor): (position, tracer.node) for position, tracer in enumerate(tracers)}
        news = {target: (position, node) for position, (target, node) in enumerate(results.items())}
        updates: dict[int, Update] = {}
        for tensor, target, is_same in pairs:
            if id(tensor) in olds and target in news:
                (old, before), (new, after) = olds[id(tensor)], news[target]
                # A history holds every input. Scalars gain nothing.
                is_donatable = is_same and target in self.updated and bool(before.shape) and not self._history
                if before.type == after.type:
                    updates.setdefault(new, Update(old, new, is_donatable))
        return list(updates.values())

    @property
    def is_plain(self) -> bool:
        """Whether a call only makes tensors with no history, and gives outside ones new values of the same kind."""
        if self._history or self._views or self._sparse or self.shows_graph:
            return False
        pairs = zip(self.outputs, self.templates, strict=True)
        kinds = {x: (node.type, node.tracked, node.is_leaf, node.batch_mark) for x, node in pairs}
        return all(
            target in self.updated and kind == self.situation[target][0][:4] and kind[1] == kind[2]
            for target, kind in kinds.items()
            if target < len(self.situation)
        )

    @property
    def changes_state(self) -> bool:
        return bool(self.changed or self.holders)

    def state_among(self, cells: list[Any]) -> list[object]:
        """What a call changes, and must therefore have to itself."""
        return [*map(cells.__getitem__, self.changed), *self.holders]

    @cached_property
    def executable(self) -> Executable:
        if self.general:
            return self.general.executable.at(self.sizes)
        rest = self.gpu, self.updates, self.solution.symbols if self.solution else ()
        if self.frozen:
            return Frozen(self.name, self.graph.unpacked(), self.frozen, *rest)
        return make_executable(self.name, self.graph.unpacked(), *rest)

    @property
    def constant_bytes(self) -> list[bytes]:
        return [node.value.peek(node.type).tobytes() for node in self.constants]

    def inputs_among(self, cells: list[Any], floats: list[Any]) -> tuple[list[Tensor], list[float]]:
        return [cells[position] for position in self.read], [floats[position] for position, _ in self.floats.inputs]

    def python_results(self, floats: list[Any]) -> list[Any]:
        """What a call returns and writes to entries, apart from tensors."""
        return [key for _, key in self.written] + [python_result(other, floats) for _, other in self.returned]

    def run(self, cells: list[Any], floats: list[Any]) -> Any:
        if self.shows_graph:
            print(self.kernels_text)
        inputs = [cells[position]._node for position in self.read]  # once, since another thread may repoint some
        lazy.realize(inputs)
        executable = (
            Evaluated(self.graph.unpacked(), stops_at_nan=True).at(self.sizes) if modes.unchecked else self.executable
        )
        donated = self._donated(cells) if executable.donatable else ()
        inputs += [from_array(scalar_of(floats[position], dtype)) for position, dtype in self.floats.inputs]
        inputs += self.constants
        return executable([node.value for node in inputs], partial(self._store, cells, floats, inputs), donated)

    def _donated(self, cells: list[Any]) -> set[int]:
        if any(cells[target]._view for target in self.updated):  # writing through to another tensor can fail
            return set()
        return {
            position for position in self.executable.donatable if is_donatable(cells[self.read[position]], self.gpu)
        }

    def _templates_at(self, resize: Resize) -> list[Node]:
        templates = [
            _template(general, general.freed, resized(general.type, resize)) for general in self._general_templates
        ]
        for node in templates:
            node.batch_mark = node.batch_mark and BatchMark(*resized(node.batch_mark[:], resize))
        return templates

    def _store(self, cells: list[Any], floats: list[Any], inputs: list[Node], buffers: list[Buffer]) -> Any:
        """Point every tensor and entry at its new value, all at once, and give what the function returned."""
        with_history = self._history.results(inputs, buffers[len(self.outputs) :]) if self._history else {}
        cells, outside = [*cells, *map(object.__new__, self.classes)], len(cells)
        assignments: list[Assignment] = []
        for slot, (target, template, buffer) in enumerate(zip(self.outputs, self.templates, buffers, strict=False)):
            cell, keeps_value = cells[target], target < outside and target not in self.updated
            if node := with_history.get(slot):
                node.batch_mark, node.devices = template.batch_mark, template.devices
                node.precision = template.precision
            else:
                node = result_node(template, cell._node.value if keeps_value else buffer, cell)
            if keeps_value:
                assignments.append((cell, "_node", node))
            elif target < outside:
                if cell._view:
                    require_alone("jit", cell, [*cells[:outside], *(other for other, _, _ in assignments)])
                assignments += repointing(cell, node)
            else:
                adopt(cell, node, None)
        for target, (kind, terms) in self._sparse.items():
            node = p.full(kind.shape, 0, kind.dtype)
            for term in terms:
                node = p.scatter(node, *(cells[position]._node for position in term), accumulate=True)
            adopt(cells[target], node, None)
        for holder, gradient in self.gradients:
            assignments.append((cells[holder], "_grad", None if gradient is None else cells[gradient]))
        for target, viewed in self._views.items():
            cells[target]._view = severed_view(cells[viewed])
        leaves = [python_result(other, floats) if target is None else cells[target] for target, other in self.returned]
        returned, *values = _tree.unflatten(self.structure, leaves)
        if assignments or values:
            commit(assignments, [writing(*where, value) for where, value in zip(self.written, values, strict=True)])
        return returned


def _template(like: Node, obstacle: str | None, type: Type) -> Node:
    """What an output's node is after a call, apart from its value."""
    node = lazy.computed(None, type, like.devices)  # type: ignore[arg-type]
    node.tracked, node.is_leaf, node.batch_mark, node.freed = like.tracked, like.is_leaf, like.batch_mark, obstacle
    if not like.precision & Precision.FROM_OUTSIDE:  # a later call's inputs may have other pasts
        node.precision = like.precision
    return node


def _sparse_terms(node: Node) -> list[tuple[Node, ...]]:
    if node.tracked or gpu_of([node]) is not None or is_symbolic(node.size) or node.nbytes < _WORTH_LEAVING_SPARSE:
        return []
    while node.op.kind is Kind.ALIAS and node.inputs:
        node = node.inputs[0]
    return sparse_terms(node)


def _holding(node: Node) -> Tensor:
    adopt(cell := object.__new__(Tensor), lazy.alias(p.stop_gradient, node), None)
    return cell


def python_result(value: Any, floats: list[Any]) -> Any:
    if type(value) is TracedFloat:
        return floats[value.position]
    return value.copy() if isinstance(value, np.ndarray) else value


def _viewed(cell: Tensor, positions: dict[int, int]) -> int | None:
    """The position of the nearest tensor that `cell` is a view of, among those that outlive the call."""
    return next((positions[id(parent)] for parent, _ in lineage(cell) if id(parent) in positions), None)
