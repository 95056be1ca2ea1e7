"""What a jitted call leaves for a `backward()` outside it."""

import copy
from collections.abc import Container, Sequence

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


class History:
    """`outputs` are what the call returns or stores, and `surviving` has the ids of the tensors that outlive it."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], surviving: Container[int]) -> None:
        self.obstacles = _obstacles(set(inputs), outputs, surviving)
        differentiable = [node for node in outputs if lazy.has_history(node) and node not in self.obstacles]
        live, _ = ancestry(differentiable, _ends_history)
        self.kept = tuple(dict.fromkeys((*differentiable, *filter(lazy.is_worth_saving, live))))
        self._body = frozen(Graph(tuple(inputs), self.kept))

        # Outputs that share no history get a `call` each, so that a `backward()` from one frees nothing of the other's.
        self._parts: list[tuple[list[tuple[Node, int]], list[bool]]] = []
        returned = set(differentiable)
        for members in _connected(live):
            reached = {operand for node in members for operand in node.inputs}
            own = [(node, index) for index, node in enumerate(self.kept) if node in members and node in returned]
            self._parts.append((own, [node in reached for node in inputs]))

    @property
    def has_users_rules(self) -> bool:
        graphs = [self._body]
        for graph in graphs:  # grows on the way
            graphs += (body for node in graph.nodes for body in node.bodies)
        return any(node.op is custom for graph in graphs for node in graph.nodes)

    def resized(self, resize: Resize) -> "History":
        twin = copy.copy(self)
        twin._body = Resizer(resize).graph(self._body) if self.kept else self._body
        return twin

    def results(self, inputs: Sequence[Node], kept: list[Buffer]) -> dict[Node, Node]:
        """For each differentiable output, a node with its value and with this call as its history."""
        found = {}
        operands = list(map(settled, inputs)) if self._parts else []
        for outputs, reached in self._parts:
            own = tuple(
                node if is_reached else detached(node) for node, is_reached in zip(operands, reached, strict=True)
            )
            called = TapeNode(call, own, {"body": self._body}, TUPLE)
            called.tracked = True
            lazy.set_value(called, kept)
            for traced, index in outputs:
                found[traced] = p.result(called, index=index)
                found[traced].devices = traced.devices
                lazy.set_value(found[traced], kept[index])
        return found


def _obstacles(inputs: set[Node], outputs: Sequence[Node], surviving: Container[int]) -> dict[Node, str]:
    """Why a gradient cannot pass through a node, for those where it cannot."""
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
