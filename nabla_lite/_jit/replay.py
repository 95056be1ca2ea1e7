"""A finished trace: one program, and a flat list of what to do with its outputs. It holds no traced tensor."""

import weakref
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import _tree
from .._array.operands import from_array
from .._recording import lazy
from .._recording.backward import FREED
from .._recording.cell import Cell, here, new_tensor
from .._recording.modes import modes
from .._recording.placement import gpu_of
from .._recording.tape import Precision
from .._recording.updates import Assignment, commit, lineage, repointing, require_alone, severed_view
from ..compiler.ir.dtypes import scalar_of
from ..compiler.ir.graph import Graph, Node, ancestry
from ..compiler.loops.program import Update
from ..runtime.buffers import Buffer
from ..runtime.cuda.memory import transferred
from ..runtime.executable import Evaluated, Executable, make_executable
from .floats import FloatLog, TracedFloat
from .history import History
from .places import Places, writing
from .trace import UNREAD, StandIn, Trace, situation


class Replay:
    def __init__(self, name: str, trace: Trace, floats: FloatLog, returned: Any, places: Places) -> None:
        self.name = name
        writes = places.writes
        self.written = [(holder, key) for holder, key, _ in writes]
        leaves, self.structure = _tree.flatten((returned, *(value for _, _, value in writes)))
        self.result_count = len(_tree.flatten(returned)[0])
        leaves = [here(leaf) if isinstance(leaf, Cell) else leaf for leaf in leaves]
        self.routes, self.situation, self.floats = trace.routes, situation(trace.cells), floats
        self.shows_graph, self.kernels_text = trace.shows_graph, ""
        stand_ins = list(trace.stand_ins.values())
        lazy.free(trace.spent, FREED)

        # Number the tensors that outlive the call: the outside ones, then those returned or left as a gradient.
        positions = {id(stand_in.tensor): stand_in.position for stand_in in stand_ins}
        fresh: list[Cell] = []

        def position(cell: Cell) -> int:
            if id(cell) not in positions:
                positions[id(cell)] = len(trace.cells) + len(fresh)
                fresh.append(cell)
            return positions[id(cell)]

        self.returned = [(position(leaf), None) if isinstance(leaf, Cell) else (None, leaf) for leaf in leaves]
        self.gradients: list[tuple[int, int | None]] = [
            (stand_in.position, None if gradient is None else position(gradient))
            for stand_in in stand_ins
            if (gradient := stand_in.tensor._grad) is not stand_in.gradient and gradient is not UNREAD
        ]
        for cell in fresh:  # grows on the way
            if cell._grad is not None:
                self.gradients.append((position(cell), position(cell._grad)))

        changed = [x.tensor for x in stand_ins if x.tensor._node is not x.node or x.tensor._version]
        self.outputs = {position(cell): cell._node for cell in (*changed, *fresh)}
        self.updated = {position(cell) for cell in changed if cell._version}  # the others only set `requires_grad`
        self._views = {position(cell): viewed for cell in fresh if (viewed := _viewed(cell, positions)) is not None}
        self.classes = {position(cell): type(cell) for cell in fresh if type(cell) is not Cell._public_class}
        self.read = [stand_in.position for stand_in in stand_ins]
        self.changed = [x for x in {*self.outputs, *(holder for holder, _ in self.gradients)} if x < len(trace.cells)]
        self.holders = list({id(holder): holder for holder, _ in self.written}.values())

        outputs = list(self.outputs.values())
        constants = [node for node in ancestry((*outputs, *trace.effects), trace.is_input)[1] if node.value]
        inputs = (*(stand_in.node for stand_in in stand_ins), *floats.inputs.values(), *constants)
        self._history = History(inputs, outputs, positions)
        self.obstacles = self._history.obstacles
        self.graph = Graph(inputs, (*outputs, *self._history.kept), tuple(trace.effects))
        self._gpu = gpu_of((*inputs, *self.graph.nodes))
        self.constants = [lazy.computed(transferred(x.value, x.type, self._gpu), x.type) for x in constants]

        pairs = [(x.tensor, x.tensor) for x in stand_ins if x.position in self.updated]
        pairs += [*((x.gradient, x.tensor._grad) for x in stand_ins), *places.replacements]
        self.updates = self._updates(stand_ins, [(old, positions.get(id(new)), old is new) for old, new in pairs])

    def _updates(self, stand_ins: list[StandIn], pairs: list[tuple[Any, int | None, bool]]) -> list[Update]:
        """From (a stand-in, the position of what replaces it, whether that is the same tensor)."""
        olds = {id(stand_in.tensor): (position, stand_in.node) for position, stand_in in enumerate(stand_ins)}
        news = {target: (position, node) for position, (target, node) in enumerate(self.outputs.items())}
        updates: dict[int, Update] = {}
        for tensor, target, is_same in pairs:
            if id(tensor) in olds and target in news:
                (old, before), (new, after) = olds[id(tensor)], news[target]
                # A history holds every input. Scalars gain nothing.
                is_donatable = is_same and target in self.updated and bool(before.shape) and not self._history.kept
                if before.type == after.type:
                    updates.setdefault(new, Update(old, new, is_donatable))
        return list(updates.values())

    @property
    def is_plain(self) -> bool:
        """Whether a call only makes tensors with no history, and gives outside ones new values of the same kind."""
        if self._history.kept or self._views or self.shows_graph:
            return False
        kinds = {x: (node.type, node.tracked, node.is_leaf, node.batch_mark) for x, node in self.outputs.items()}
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
        return make_executable(self.name, self.graph, self._gpu, self.updates)

    @property
    def constant_bytes(self) -> list[bytes]:
        return [node.value.peek(node.type).tobytes() for node in self.constants]

    def inputs_among(self, cells: list[Any], floats: list[Any]) -> tuple[list[Cell], list[float]]:
        return [cells[position] for position in self.read], [floats[position] for position, _ in self.floats.inputs]

    def python_results(self, floats: list[Any]) -> list[Any]:
        """What a call returns and writes to places, apart from tensors."""
        return [key for _, key in self.written] + [python_result(other, floats) for _, other in self.returned]

    def run(self, cells: list[Any], floats: list[Any]) -> Any:
        if self.shows_graph:
            print(self.kernels_text)
        inputs = [
            cells[position]._node for position in self.read
        ]  # once: another thread may repoint those it only reads
        lazy.realize(inputs)
        executable = Evaluated(self.graph, stops_at_nan=True) if modes.unchecked else self.executable
        donated = self._unshared(cells, inputs) if executable.donatable else ()
        inputs += [from_array(scalar_of(floats[position], dtype)) for position, dtype in self.floats.inputs]
        inputs += self.constants
        return executable([node.value for node in inputs], partial(self._store, cells, floats, inputs), donated)

    def _unshared(self, cells: list[Any], inputs: list[Node]) -> set[int]:
        """The inputs whose memory nothing can see but their own tensors, which the call is about to repoint."""
        if any(cells[target]._view for target in self.updated):  # writing through to another tensor can fail
            return set()
        positions = self.executable.donatable
        nodes = [inputs[position] for position in positions]
        of_nodes = [count - 1 for count in lazy.references(nodes)]  # less that of `inputs`
        counts = zip(positions, of_nodes, lazy.references([node.value for node in nodes]), strict=True)
        return {
            position
            for (position, of_node, of_buffer), node in zip(counts, nodes, strict=True)
            if of_node == of_buffer == 1 and node.value.gpu == self._gpu and not node.value.was_exposed
        }

    def _store(self, cells: list[Any], floats: list[Any], inputs: list[Node], buffers: list[Buffer]) -> Any:
        """Point every tensor and place at its new value, all at once, and give what the function returned."""
        with_history = self._history.results(inputs, buffers[len(self.outputs) :])
        cells, outside = list(cells), len(cells)
        assignments: list[Assignment] = []
        for (target, traced), buffer in zip(self.outputs.items(), buffers, strict=False):
            keeps_value = target < outside and target not in self.updated
            node = with_history.get(traced)
            if node is None:
                node = lazy.computed(cells[target]._node.value if keeps_value else buffer, traced.type)
                node.tracked, node.is_leaf = traced.tracked, traced.is_leaf
                node.freed = self.obstacles.get(traced)
            node.batch_mark, node.devices = traced.batch_mark, traced.devices
            node.precision = precision_after_call(traced)
            if keeps_value:
                assignments.append((cells[target], "_node", node))
            elif target < outside:
                if cells[target]._view:
                    require_alone("jit", cells[target], [*cells[:outside], *(other for other, _, _ in assignments)])
                assignments += repointing(cells[target], node)
            else:
                cells.append(new_tensor(node))
                if target in self.classes:
                    cells[target].__class__ = self.classes[target]
            if node.is_leaf:
                node.owner = weakref.ref(cells[target])
        for holder, gradient in self.gradients:
            assignments.append((cells[holder], "_grad", None if gradient is None else cells[gradient]))
        for target, viewed in self._views.items():
            cells[target]._view = severed_view(cells[viewed])
        leaves = [python_result(other, floats) if target is None else cells[target] for target, other in self.returned]
        returned, *values = _tree.unflatten(self.structure, leaves)
        if assignments or values:
            commit(assignments, [writing(*place, value) for place, value in zip(self.written, values, strict=True)])
        return returned


def precision_after_call(traced: Node) -> int:
    """A later call's inputs may have other pasts than those that were traced."""
    return Precision.CHOSEN if traced.precision & Precision.FROM_OUTSIDE else traced.precision


def python_result(value: Any, floats: list[Any]) -> Any:
    if type(value) is TracedFloat:
        return floats[value.position]
    return value.copy() if isinstance(value, np.ndarray) else value


def _viewed(cell: Cell, positions: dict[int, int]) -> int | None:
    """The position of the nearest tensor that `cell` is a view of, among those that outlive the call."""
    return next((positions[id(parent)] for parent, _ in lineage(cell) if id(parent) in positions), None)
