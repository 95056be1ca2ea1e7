"""What a jitted call leaves for a `backward()` outside it."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from .._tracing import detached, lazy, settled
from .._tracing.tape import TapeNode
from ..compiler import primitives as p
from ..compiler.ir import TUPLE, Graph, Node, ancestry
from ..compiler.ir.resizing import Resize, Resizer
from ..compiler.regions.bodies import frozen
from ..compiler.regions.calls import call, custom
from ..runtime.buffers import Buffer

_INNER_LEAF = (
    "backward() cannot reach a tensor that was made, updated, or given retain_grad() or a hook inside the jitted "
    "function that computed this result. Call backward() inside that function."
)


def _ends_history(node: Node) -> bool:
    return not lazy.has_history(node)


class _Part(NamedTuple):
    """Outputs that share no history get a `call` each, so that a `backward()` from one frees nothing of the other's."""

    results: dict[int, int]  # for each that it has of the call's outputs, the position among the body's
    reaches: list[bool]  # each input


class History(NamedTuple):
    body: Graph
    parts: list[_Part]

    @staticmethod
    def of(
        inputs: Sequence[Node], outputs: Sequence[Node], obstacles: Container[Node]
    ) -> tuple["History | None", tuple[Node, ...]]:
        """That of a call which returns or stores `outputs`, and the values that the call must keep for it."""
        differentiable = {n: x for n, x in enumerate(outputs) if lazy.has_history(x) and x not in obstacles}
        live, _ = ancestry(differentiable.values(), _ends_history)
        kept = {
            x: n for n, x in enumerate(dict.fromkeys((*differentiable.values(), *filter(lazy.is_worth_saving, live))))
        }
        parts = []
        for members in _connected(live):
            reached = {operand for node in members for operand in node.inputs}
            results = {slot: kept[node] for slot, node in differentiable.items() if node in members}
            parts.append(_Part(results, [node in reached for node in inputs]))
        return History(frozen(Graph(tuple(inputs), tuple(kept))), parts) if kept else None, tuple(kept)

    @property
    def has_users_rules(self) -> bool:
        graphs = [self.body]
        for graph in graphs:  # grows on the way
            graphs += (body for node in graph.nodes for body in node.bodies)
        return any(node.op is custom for graph in graphs for node in graph.nodes)

    def resized(self, resize: Resize) -> "History":
        return self._replace(body=Resizer(resize).graph(self.body))

    def results(self, inputs: Sequence[Node], kept: list[Buffer]) -> dict[int, Node]:
        """For each differentiable output, a node with its value and with this call as its history."""
        found: dict[int, Node] = {}
        operands = list(map(settled, inputs))
        for results, reaches in self.parts:
            own = (node if is_reached else detached(node) for node, is_reached in zip(operands, reaches, strict=True))
            called = TapeNode(call, tuple(own), {"body": self.body}, TUPLE)
            called.tracked = True
            lazy.set_value(called, kept)
            picked = {index: p.result(called, index=index) for index in results.values()}
            for index, node in picked.items():
                lazy.set_value(node, kept[index])
            found |= {slot: picked[index] for slot, index in results.items()}
        return found


def find_obstacles(inputs: set[Node], outputs: Sequence[Node], surviving: Container[int]) -> dict[Node, str]:
    """Why a gradient cannot pass through a node, for those where it cannot.

    `surviving` has the ids of the tensors that outlive the call.
    """
    inner, boundary = ancestry(outputs, _ends_history)
    obstacles: dict[Node, str] = {}
    for node in (*boundary, *inner):
        inherited = (obstacles[operand] for operand in node.inputs if operand in obstacles and lazy.has_history(node))
        has_owner = (node.owner is not None and id(node.owner()) in surviving) or node.hooks
        if node not in inputs and (
            reason := node.freed or next(inherited, None) or (_INNER_LEAF if has_owner else None)
        ):
            obstacles[node] = reason
    return {node: reason for node, reason in obstacles.items() if not node.is_leaf}


def _connected(nodes: Sequence[Node]) -> list[set[Node]]:
    """Splits `nodes`, which are in running order, into the sets that are linked through one another."""
    sets: dict[Node, set[Node]] = {}
    for node in nodes:
        largest, *others = sorted([{node}, *(sets[x] for x in node.inputs if x in sets)], key=len, reverse=True)
        sets[node] = largest
        for other in others:
            if other is not largest:
                largest |= other
                sets.update(dict.fromkeys(other, largest))
    return list({id(members): members for members in sets.values()}.values())
