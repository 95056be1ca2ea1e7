"""Traces Python functions into the bodies of one region.

It is the mechanism of `jit`, nested. The outside tensors that the functions read become constants of the region, and
those that they update become state: more inputs, and more outputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _tree
from .._array.operands import as_node, python_type
from .._tracing import Tensor, exchanges, lazy, new_tensor, read, record, users_line
from .._tracing.modes import modes
from .._tracing.placement import CPU
from .._tracing.precision import warn_of_widening
from .._tracing.tape import Precision
from .._tracing.trace import UNREAD, Trace, Tracer
from .._tracing.turns import in_turn
from .._tracing.updates import require_alone, update
from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Graph, Lengths, Node, Type, ancestry, stamp
from ..compiler.regions.bodies import frozen
from .assignments import Assignments, Runs


def placeholder(like: Node, shape: Lengths) -> Node:
    node = p.parameter(type=Type(shape, like.dtype))
    node.devices, node.precision = like.devices, like.precision
    return node


def formal(like: Node) -> Node:
    """Whether a gradient will flow into it is not known yet, so it is recorded as if one will."""
    node = placeholder(like, like.shape)
    node.tracked = like.dtype.kind in INEXACT
    node.freed = "backward() cannot reach an argument from inside vmap, scan or while_loop; use nb.grad there"
    return node


class Pytree(NamedTuple):
    """A pytree of tensors, as nodes. A None in it stays None."""

    nodes: list[Node]
    layout: tuple[_tree.Structure, tuple[bool, ...]]
    numbers: tuple[tuple[int, Any], ...] = ()  # the Python numbers that some nodes were made from, by position

    @staticmethod
    def of(tree: Any) -> "Pytree":
        leaves, structure = _tree.flatten(tree)
        given = [x for x in leaves if x is not None]
        numbers = tuple((position, x) for position, x in enumerate(given) if python_type(x))
        return Pytree(list(map(as_node, given)), (structure, tuple(x is not None for x in leaves)), numbers)

    def adapt_numbers(self, models: Sequence[Node]) -> bool:
        """Give each Python number the dtype of its model, if that can hold it. Returns whether any has changed."""
        before = list(self.nodes)
        for position, value in self.numbers:
            kinds = {int: "iufc", float: "fc", complex: "c"}.get(python_type(value) or bool, "")
            if position < len(models) and self.nodes[position].dtype != (dtype := models[position].dtype):
                self.nodes[position] = as_node(value, dtype) if dtype.kind in kinds else self.nodes[position]
        return self.nodes != before

    def holding(self, items: Sequence[Any]) -> Any:
        (structure, filled), remaining = self.layout, iter(items)
        return _tree.unflatten(structure, [next(remaining) if is_filled else None for is_filled in filled])

    def ordered(self, tree: Any) -> Any:
        """`tree`, with the keys of its dicts in the order that they have here, if it is such a pytree."""
        try:
            return _tree.unflatten(self.layout[0], _tree.flatten_up_to(self.layout[0], tree))
        except ValueError:
            return tree

    def like(self, nodes: Sequence[Node]) -> "Pytree":
        return Pytree(list(nodes), self.layout)

    def followed_by(self, *others: "Pytree") -> "Pytree":
        """The tuple of this pytree and the others."""
        pytrees = (self, *others)
        structure = (tuple, None, tuple(pytree.layout[0] for pytree in pytrees))
        return Pytree(
            [x for pytree in pytrees for x in pytree.nodes],
            (structure, sum((pytree.layout[1] for pytree in pytrees), ())),
        )

    def results(self, nodes: Sequence[Node]) -> Any:
        return self.holding(recorded(nodes))

    def require_like(self, other: "Pytree", complaint: str) -> None:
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
    updates: dict[Tracer, Node]
    effects: tuple[Node, ...]


class RegionBuilder:
    def __init__(self, name: str, runs: Runs = Runs.ONCE) -> None:
        self.name, self.trace = name, Trace(modes.trace, is_region=True)
        self.assignments = self.trace.side_effects = Assignments(name, self.trace, runs)
        self._repeats = runs is Runs.REPEATEDLY
        self._first_serial = p.offset(0).serial
        self._runs: list[_Run] = []
        self._updated_in_place: set[int] = set()

    def run(self, function: Callable[..., Any], arguments: Pytree) -> Pytree:
        """Trace one body: `function` on tensors of the types in `arguments`, a tuple. Returns what it returned."""
        formals, trace = list(map(formal, arguments.nodes)), self.trace
        for node in formals if self._repeats else ():  # only the first step's carry is sure to be exact
            node.precision |= Precision.ROUNDED
        try:
            modes.trace = trace
            returned = Pytree.of(function(*arguments.holding(list(map(new_tensor, formals)))))
            modes.trace = trace.parent
            carriers = len(self.assignments.carriers)
            pairs = self.assignments.settle()
            modes.trace = trace
            assigned = {self._tracer(carrier): read(value) for carrier, value in pairs}
        finally:  # with no call in it, Ctrl-C cannot cut this short
            modes.trace = trace.parent
        updates, effects = {**self._take_updates(), **assigned}, tuple(trace.effects)
        trace.effects.clear()
        if self._repeats and len(self.assignments.carriers) > carriers:
            return self.run(function, arguments)  # it read the old tensor, where each step must read the carrier
        self._runs.append(_Run(formals, returned.nodes, updates, effects))
        return returned

    def _tracer(self, outside: Tensor) -> Tracer:
        self.trace.capture(outside)
        return self.trace.tracers[id(outside)]

    def _take_updates(self) -> dict[Tracer, Node]:
        """What the body has done to outside tensors, which is undone for the next body."""
        updates = {}
        for tracer in self.trace.tracers.values():
            if tracer.tensor._grad is not UNREAD and tracer.tensor._grad is not tracer.gradient:
                raise RuntimeError(
                    f"{self.name}: the function changes an outside tensor's `grad`; use nb.grad inside it"
                )
            if tracer.tensor._node is not tracer.node:
                if tracer.tensor._node.type != tracer.node.type or not tracer.tensor._version:
                    raise TypeError(
                        f"{self.name}: the function changes the shape, dtype or requires_grad of an outside tensor"
                    )
                updates[tracer], tracer.tensor._node = tracer.tensor._node, tracer.node
        self._updated_in_place.update(id(tracer.outside) for tracer in updates)
        self.assignments.require_not_updated(self._updated_in_place)
        return updates

    def apply(self, build: Callable[[], Sequence[Node]], keeps_effects: bool = True) -> list[Node]:
        """Make the region, whose results `build` gives, and update the state from the first. Returns the others."""

        def work() -> list[Node]:
            self.close(keeps_effects)
            return self._finish(build())

        state = [tracer.outside for run in self._runs for tracer in run.updates]
        return in_turn(state, work) if state and not modes.trace else work()

    def close(self, keeps_effects: bool = True) -> None:
        """Find the `state` and the `constants` that the bodies need beyond their formals.

        A region with effects must run even if its results are unused. So it carries a 0 as one more piece of state,
        which the enclosing trace then waits for.
        """
        self._updated = list(dict.fromkeys(tracer for run in self._runs for tracer in run.updates))
        self._token = None
        if keeps_effects and modes.trace and any(run.effects for run in self._runs):
            self._token = new_tensor(p.offset(0))
            self._updated.append(self._tracer(self._token))
        tracers = {tracer.node: tracer for tracer in self.trace.tracers.values()}
        own = {*(node for run in self._runs for node in run.formals), *(tracer.node for tracer in self._updated)}
        roots = [node for run in self._runs for node in (*run.outputs, *run.updates.values(), *run.effects)]
        _, boundary = ancestry(roots, self._is_outside)
        self._free = [node for node in boundary if node not in own]
        self.state = [read(tracer.outside) for tracer in self._updated]
        self.constants = [read(tracers[node].outside) if node in tracers else node for node in self._free]
        self.updated = [tracer.outside for tracer in self._updated]
        for cell in self.updated:
            require_alone(self.name, cell, [tracer.outside for tracer in tracers.values()])
        constant = {node for node, tracer in tracers.items() if not tracer.outside._node.tracked}
        constant -= {tracer.node for tracer in self._updated}
        self._unseen = [self._gains_no_history(tracer, constant) for tracer in self._updated]
        self.trace.close()
        if self.trace.has_widened:
            warn_of_widening()

    def _gains_no_history(self, tracer: Tracer, constant: set[Node]) -> bool:
        """A region's results all count as having history if any operand has. State such as a running mean must not."""
        updates = [run.updates[tracer] for run in self._runs if tracer in run.updates]
        seen = [node for node in updates if not (node.op is p.overwrite and node.inputs[1] is tracer.node)]
        own = {tracer.node} if not tracer.outside._node.tracked else set()
        _, sources = ancestry(seen, lambda node: not node.tracked or self._is_outside(node))
        return not seen or (bool(own) and all(not node.tracked or node in constant or node in own for node in sources))

    def _is_outside(self, node: Node) -> bool:
        return node.serial < self._first_serial or Trace.is_input(node)

    def body(self, number: int = 0, gives_state: bool = True) -> Graph:
        """From (state, formals, constants) to (state, outputs)."""
        formals, outputs, updates, effects = self._runs[number]
        if updates and not gives_state:
            raise RuntimeError(f"{self.name}: this function must not update tensors or draw random numbers")
        state = [updates.get(tracer, tracer.node) for tracer in self._updated if gives_state]
        inputs = (*(tracer.node for tracer in self._updated), *formals, *self._free)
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
