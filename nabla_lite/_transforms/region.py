"""Traces Python functions into the bodies of one region.

It is the mechanism of `jit`, nested. The outside tensors that the functions read become constants of the region, and
those that they update become state: more inputs, and more outputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _tree
from .._array.operands import as_node, python_type
from .._jit.trace import UNREAD, StandIn, Trace
from .._recording import exchanges, lazy
from .._recording.cell import Cell, new_tensor, read, record
from .._recording.modes import modes
from .._recording.origins import users_line
from .._recording.placement import CPU
from .._recording.precision import warn_of_widening
from .._recording.tape import Precision
from .._recording.turns import in_turn
from .._recording.updates import require_alone, update
from ..compiler import primitives as p
from ..compiler.ir.dtypes import Shape
from ..compiler.ir.graph import Graph, Node, Type, ancestry, stamp
from ..compiler.regions.bodies import frozen
from .assignments import Assignments, Runs


def placeholder(like: Node, shape: Shape) -> Node:
    node = p.parameter(type=Type(shape, like.dtype))
    node.devices, node.precision = like.devices, like.precision
    return node


def formal(like: Node) -> Node:
    """Whether a gradient will flow into it is not known yet, so it is recorded as if one will."""
    node = placeholder(like, like.shape)
    node.tracked = like.dtype.kind == "f"
    node.freed = "backward() cannot reach an argument from inside vmap, scan or while_loop; use nb.grad there"
    return node


class Nest(NamedTuple):
    """A nest of tensors, as nodes. A None in it stays None."""

    nodes: list[Node]
    layout: tuple[_tree.Structure, tuple[bool, ...]]
    numbers: tuple[tuple[int, Any], ...] = ()  # the Python numbers that some nodes were made from, by position

    @staticmethod
    def of(tree: Any) -> "Nest":
        leaves, structure = _tree.flatten(tree)
        given = [x for x in leaves if x is not None]
        numbers = tuple((position, x) for position, x in enumerate(given) if python_type(x))
        return Nest(list(map(as_node, given)), (structure, tuple(x is not None for x in leaves)), numbers)

    def adapt_numbers(self, models: Sequence[Node]) -> bool:
        """Give each Python number the dtype of its model, if that can hold it. Returns whether any has changed."""
        before = list(self.nodes)
        for position, value in self.numbers:
            kinds = {int: "iuf", float: "f"}.get(python_type(value) or bool, "")
            if position < len(models) and self.nodes[position].dtype != (dtype := models[position].dtype):
                self.nodes[position] = as_node(value, dtype) if dtype.kind in kinds else self.nodes[position]
        return self.nodes != before

    def holding(self, items: Sequence[Any]) -> Any:
        (structure, filled), remaining = self.layout, iter(items)
        return _tree.unflatten(structure, [next(remaining) if is_filled else None for is_filled in filled])

    def ordered(self, tree: Any) -> Any:
        """`tree`, with the keys of its dicts in the order that they have here, if it is such a nest."""
        try:
            return _tree.unflatten(self.layout[0], _tree.flatten_up_to(self.layout[0], tree))
        except ValueError:
            return tree

    def like(self, nodes: Sequence[Node]) -> "Nest":
        return Nest(list(nodes), self.layout)

    def followed_by(self, *others: "Nest") -> "Nest":
        """The tuple of this nest and the others."""
        nests = (self, *others)
        structure = (tuple, None, tuple(nest.layout[0] for nest in nests))
        return Nest([x for nest in nests for x in nest.nodes], (structure, sum((nest.layout[1] for nest in nests), ())))

    def results(self, nodes: Sequence[Node]) -> Any:
        return self.holding(recorded(nodes))

    def require_like(self, other: "Nest", complaint: str) -> None:
        if self.layout != other.layout or [x.type for x in self.nodes] != [x.type for x in other.nodes]:
            raise TypeError(f"{complaint}, but they are {self} and {other}")

    def __str__(self) -> str:
        return str(self.holding([f"{node.dtype}{node.shape}" for node in self.nodes])).replace("'", "")


def recorded(nodes: Sequence[Node]) -> list[Any]:
    exchanges.settle(nodes)
    lazy.limit_depth(nodes)
    return list(map(record, nodes))


class _Run(NamedTuple):
    formals: Sequence[Node]
    outputs: Sequence[Node]
    updates: dict[StandIn, Node]
    effects: tuple[Node, ...]


class RegionTracer:
    def __init__(self, name: str, runs: Runs = Runs.ONCE) -> None:
        self.name, self.trace = name, Trace(modes.trace, is_region=True)
        self.assignments = self.trace.places = Assignments(name, self.trace, runs)
        self._repeats = runs is Runs.REPEATEDLY
        self._first_serial = p.offset(0).serial
        self._runs: list[_Run] = []
        self._updated_in_place: set[int] = set()

    def run(self, function: Callable[..., Any], arguments: Nest) -> Nest:
        """Trace one body: `function` on tensors of the types in `arguments`, a tuple. Returns what it returned."""
        formals, trace = list(map(formal, arguments.nodes)), self.trace
        for node in formals if self._repeats else ():  # only the first step's carry is sure to be exact
            node.precision |= Precision.ROUNDED
        try:
            modes.trace = trace
            returned = Nest.of(function(*arguments.holding(list(map(new_tensor, formals)))))
            modes.trace = trace.parent
            carriers = len(self.assignments.carriers)
            pairs = self.assignments.settle()
            modes.trace = trace
            assigned = {self._stand_in(carrier): read(value) for carrier, value in pairs}
        finally:  # with no call in it, Ctrl-C cannot cut this short
            modes.trace = trace.parent
        updates, effects = {**self._take_updates(), **assigned}, tuple(trace.effects)
        trace.effects.clear()
        if self._repeats and len(self.assignments.carriers) > carriers:
            return self.run(function, arguments)  # it read the old tensor, where each step must read the carrier
        self._runs.append(_Run(formals, returned.nodes, updates, effects))
        return returned

    def _stand_in(self, outside: Cell) -> StandIn:
        self.trace.capture(outside)
        return self.trace.stand_ins[id(outside)]

    def _take_updates(self) -> dict[StandIn, Node]:
        """What the body has done to outside tensors, which is undone for the next body."""
        updates = {}
        for stand_in in self.trace.stand_ins.values():
            if stand_in.tensor._grad is not UNREAD and stand_in.tensor._grad is not stand_in.gradient:
                raise RuntimeError(
                    f"{self.name}: the function changes an outside tensor's `grad`; use nb.grad inside it"
                )
            if stand_in.tensor._node is not stand_in.node:
                if stand_in.tensor._node.type != stand_in.node.type or not stand_in.tensor._version:
                    raise TypeError(
                        f"{self.name}: the function changes the shape, dtype or requires_grad of an outside tensor"
                    )
                updates[stand_in], stand_in.tensor._node = stand_in.tensor._node, stand_in.node
        self._updated_in_place.update(id(stand_in.outside) for stand_in in updates)
        self.assignments.require_not_updated(self._updated_in_place)
        return updates

    def apply(self, build: Callable[[], Sequence[Node]], keeps_effects: bool = True) -> list[Node]:
        """Make the region, whose results `build` gives, and update the state from the first. Returns the others."""

        def work() -> list[Node]:
            self.close(keeps_effects)
            return self._finish(build())

        state = [stand_in.outside for run in self._runs for stand_in in run.updates]
        return in_turn(state, work) if state and not modes.trace else work()

    def close(self, keeps_effects: bool = True) -> None:
        """Find the `state` and the `constants` that the bodies need beyond their formals.

        A region with effects must run even if its results are unused. So it carries a 0 as one more piece of state,
        which the enclosing trace then waits for.
        """
        self._updated = list(dict.fromkeys(stand_in for run in self._runs for stand_in in run.updates))
        self._token = None
        if keeps_effects and modes.trace and any(run.effects for run in self._runs):
            self._token = new_tensor(p.offset(0))
            self._updated.append(self._stand_in(self._token))
        stand_ins = {stand_in.node: stand_in for stand_in in self.trace.stand_ins.values()}
        own = {*(node for run in self._runs for node in run.formals), *(stand_in.node for stand_in in self._updated)}
        roots = [node for run in self._runs for node in (*run.outputs, *run.updates.values(), *run.effects)]
        _, boundary = ancestry(roots, self._is_outside)
        self._free = [node for node in boundary if node not in own]
        self.state = [read(stand_in.outside) for stand_in in self._updated]
        self.constants = [read(stand_ins[node].outside) if node in stand_ins else node for node in self._free]
        self.updated = [stand_in.outside for stand_in in self._updated]
        for cell in self.updated:
            require_alone(self.name, cell, [stand_in.outside for stand_in in stand_ins.values()])
        constant = {node for node, stand_in in stand_ins.items() if not stand_in.outside._node.tracked}
        constant -= {stand_in.node for stand_in in self._updated}
        self._unseen = [self._gains_no_history(stand_in, constant) for stand_in in self._updated]
        self.trace.close()
        if self.trace.has_widened:
            warn_of_widening()

    def _gains_no_history(self, stand_in: StandIn, constant: set[Node]) -> bool:
        """A region's results all count as having history if any operand has. State such as a running mean must not."""
        updates = [run.updates[stand_in] for run in self._runs if stand_in in run.updates]
        seen = [node for node in updates if not (node.op is p.overwrite and node.inputs[1] is stand_in.node)]
        own = {stand_in.node} if not stand_in.outside._node.tracked else set()
        _, sources = ancestry(seen, lambda node: not node.tracked or self._is_outside(node))
        return not seen or (bool(own) and all(not node.tracked or node in constant or node in own for node in sources))

    def _is_outside(self, node: Node) -> bool:
        return node.serial < self._first_serial or Trace.is_input(node)

    def body(self, number: int = 0, gives_state: bool = True) -> Graph:
        """From (state, formals, constants) to (state, outputs)."""
        formals, outputs, updates, effects = self._runs[number]
        if updates and not gives_state:
            raise RuntimeError(f"{self.name}: this function must not update tensors or draw random numbers")
        state = [updates.get(stand_in, stand_in.node) for stand_in in self._updated if gives_state]
        inputs = (*(stand_in.node for stand_in in self._updated), *formals, *self._free)
        return frozen(Graph(inputs, (*state, *outputs), effects))

    def _finish(self, results: Sequence[Node]) -> list[Node]:
        gpu = max((node.devices & ~CPU for node in results), default=0)  # for a result that is made of numbers alone
        outputs = zip(
            *(run.outputs for run in self._runs if len(run.outputs) == len(self._runs[0].outputs)), strict=True
        )
        own = (max(node.devices for node in each) or gpu for each in outputs)
        devices = [*(node.devices for node in self.state), *own]
        results = [stamp(lazy.counted_as_on(*pair), users_line()) for pair in zip(results, devices, strict=True)]
        for cell, node, unseen in zip(self.updated, results, self._unseen, strict=False):
            update(cell, node, by_tracked=False, unseen=unseen)
        self.assignments.hand_over()
        if self._token is not None and modes.trace:
            modes.trace.wait_for(self._token._node)
        return list(results[len(self.updated) :])
