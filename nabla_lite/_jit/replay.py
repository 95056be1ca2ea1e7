"""A finished trace: one program, and a flat list of what to do with its outputs. It holds no traced tensor."""

import weakref
from functools import cached_property
from typing import Any, NamedTuple

from .. import _tree
from .._array.operands import from_array
from .._program_text import describe
from .._recording import lazy
from .._recording.backward import FREED
from .._recording.cell import Assignment, Cell, commit, here, new_tensor, repointing, settled
from ..compiler.dtypes import scalar_of
from ..compiler.graph import TUPLE, Graph, Node, ancestry
from ..compiler.primitives import result
from ..compiler.regions.bodies import frozen
from ..compiler.regions.calls import call
from ..runtime.executable import Executable, make_executable
from .floats import FloatLog, TracedFloat
from .trace import UNREAD, Trace, situation

_INNER_LEAF = (
    "backward() cannot reach a tensor that was made, updated or given retain_grad() inside the jitted function that "
    "computed this result. Call backward() inside that function."
)


class _Output(NamedTuple):
    """What becomes of one of the program's outputs."""

    target: int  # a position among the outside tensors, or past them for a new tensor
    node: Node
    freed: str | None  # why its history cannot be differentiated


class Replay:
    def __init__(self, trace: Trace, floats: FloatLog, returned: Any) -> None:
        leaves, self._structure = _tree.flatten(returned)
        leaves = [here(leaf) if isinstance(leaf, Cell) else leaf for leaf in leaves]
        self.routes, self.situation, self.floats = trace.routes, situation(trace.cells), floats
        self._shows_graph = trace.shows_graph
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

        self._returned = [(position(leaf), None) if isinstance(leaf, Cell) else (None, leaf) for leaf in leaves]
        self._gradients: list[tuple[int, int | None]] = [
            (stand_in.position, None if gradient is None else position(gradient))
            for stand_in in stand_ins
            if (gradient := stand_in.tensor._grad) is not stand_in.gradient and gradient is not UNREAD
        ]
        for cell in fresh:  # grows on the way
            if cell._grad is not None:
                self._gradients.append((position(cell), position(cell._grad)))

        changed = [stand_in.tensor for stand_in in stand_ins if stand_in.tensor._node is not stand_in.node]
        nodes = {position(cell): cell._node for cell in (*changed, *fresh)}
        self.updated = [position(cell) for cell in changed]
        self._read = [stand_in.position for stand_in in stand_ins]
        variables = (*(stand_in.node for stand_in in stand_ins), *floats.inputs.values())
        constants = tuple(node for node in ancestry((*nodes.values(), *trace.effects), trace.is_input)[1] if node.value)
        self._constants = [lazy.computed(node.value, node.type) for node in constants]
        inputs = (*variables, *constants)

        obstacles, saved = _survey_history(list(nodes.values()), set(variables), positions.keys())
        self._outputs = [_Output(target, node, obstacles.get(node)) for target, node in nodes.items()]
        differentiable = [node for _, node, freed in self._outputs if node.tracked and not node.is_leaf and not freed]
        self._kept = {node: index for index, node in enumerate(dict.fromkeys((*differentiable, *saved)))}
        self._body = frozen(Graph(inputs, tuple(self._kept))) if differentiable else None
        self.graph = Graph(inputs, (*nodes.values(), *(self._kept if differentiable else ())), tuple(trace.effects))

    @cached_property
    def _executable(self) -> Executable:
        return make_executable(self.graph)

    @cached_property
    def kernels_text(self) -> str:
        return describe(self.graph, "kernels")

    def run(self, cells: list[Any], floats: list[Any]) -> Any:
        """Nothing changes until the program has run, and then everything changes at once."""
        if self._shows_graph:
            print(self.kernels_text)
        inputs = [cells[position]._node for position in self._read]
        lazy.realize(inputs)
        inputs += [from_array(scalar_of(floats[position], dtype)) for position, dtype in self.floats.inputs]
        inputs += self._constants
        buffers = self._executable([node.value for node in inputs])

        called = None
        if self._body:
            called = Node(call, tuple(map(settled, inputs)), {"body": self._body}, TUPLE)
            called.tracked = True
            lazy.set_value(called, buffers[len(self._outputs) :])

        outside = len(cells)
        assignments: list[Assignment] = []
        for (target, traced, freed), buffer in zip(self._outputs, buffers, strict=False):
            if traced.tracked and not traced.is_leaf and not freed:
                assert called
                node = result(called, index=self._kept[traced])
                lazy.set_value(node, buffer)
            else:
                node = lazy.computed(buffer, traced.type)
                node.tracked, node.is_leaf, node.freed = traced.tracked, traced.is_leaf, freed
            if target < outside:
                assignments += _updating(cells[target], node, cells[:outside])
            else:
                cells.append(new_tensor(node))
            if node.is_leaf:
                node.owner = weakref.ref(cells[target])
        for holder, gradient in self._gradients:
            assignments.append((cells[holder], "_grad", None if gradient is None else cells[gradient]))
        if assignments:
            commit(assignments)
        leaves = [
            cells[target] if target is not None else floats[other.position] if type(other) is TracedFloat else other
            for target, other in self._returned
        ]
        return _tree.unflatten(self._structure, leaves)


def _updating(cell: Cell, node: Node, cells: list[Any]) -> list[Assignment]:
    assignments = repointing(cell, node)
    if cell._view is not None:
        written_through = {id(target) for target, _, _ in assignments} - {id(cell)}
        if not written_through.isdisjoint(map(id, cells)):
            raise RuntimeError(
                "a jitted function updates a slice, or the `.data`, of another tensor that it uses. "
                "Take the slice inside the function."
            )
    return assignments


def _survey_history(outputs: list[Node], inputs: set[Node], surviving: Any) -> tuple[dict[Node, str], list[Node]]:
    """Why a later `backward()` cannot pass through each node, if it cannot, and the values to save for one that can."""
    inner, boundary = ancestry(outputs, lambda node: not lazy.has_history(node))
    obstacles: dict[Node, str] = {}
    for node in (*boundary, *inner):
        if node in inputs:
            continue
        inherited = (
            next((obstacles[x] for x in node.inputs if x in obstacles), None) if lazy.has_history(node) else None
        )
        has_owner = node.owner is not None and id(node.owner()) in surviving
        if reason := node.freed or inherited or (_INNER_LEAF if has_owner else None):
            obstacles[node] = reason
    live, _ = ancestry((node for node in outputs if node not in obstacles), lambda node: not lazy.has_history(node))
    return {node: why for node, why in obstacles.items() if not node.is_leaf}, list(filter(lazy.is_worth_saving, live))
