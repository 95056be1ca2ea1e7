"""Turns "this node at this index" into a scalar expression. Fusion of maps and views is no more than this.

A primitive's `element` rule is a generator. It yields (operand, index) for each element that it needs, is sent the
expression for it, and returns its own. So the rules read like recursion, and no stack grows with the graph.
"""

from collections.abc import Callable, Container, Generator

from ..ir import Node
from ..ir.sources import constant, literal, size_literal
from .index import Expr, Index, Var, flatten
from .ir import Buffer, Constant, Load, Position

Indices = tuple[Index, ...]
Request = tuple[Node, Indices]
Element = Generator[Request, Expr, Expr]


class Elements:
    """Builds expressions for one stage. A `stored` node is fetched with `load`, and any other is inlined."""

    def __init__(self, stored: Container[Node], load: Callable[[Node, Index], Expr]) -> None:
        self._stored, self._load = stored, load
        self._known: dict[Request, Expr] = {}
        self.inlined: dict[Node, None] = {}

    def read(self, node: Node, index: Indices) -> Expr:
        """The element, from memory if it is there."""
        return self._run(self._ask(node, index))

    def compute(self, node: Node, index: Indices) -> Expr:
        """The element, from the node's operands."""
        return self._run(self._inline(node, index))

    @staticmethod
    def _ask(node: Node, index: Indices) -> Element:
        return (yield node, index)

    def _inline(self, node: Node, index: Indices) -> Element:
        self.inlined[node] = None
        if node.op is literal:
            return Constant(constant(node))
        if node.op is size_literal:
            return Position(Index.of(node.params["size"]), node.dtype)
        assert node.op.element is not None, f"{node} cannot be inlined"
        rule: Expr | Element = node.op.element(node, index)
        return rule if isinstance(rule, Expr) else (yield from rule)

    def _run(self, root: Element) -> Expr:
        waiting: list[tuple[Request | None, Element]] = [(None, root)]
        answer: Expr | None = None
        while True:
            try:
                request = waiting[-1][1].send(answer)  # type: ignore[arg-type]  # None starts a generator
            except StopIteration as finished:
                value: Expr = finished.value
                asked, _ = waiting.pop()
                if asked is None:
                    return value
                answer = self._known[asked] = value
                continue
            node, index = request
            answer = self._known.get(request)
            if answer is None and node in self._stored:
                answer = self._known[request] = self._load(node, flatten(index, node.shape))
            elif answer is None:
                waiting.append((request, self._inline(node, index)))


def probe(node: Node, stored: Container[Node]) -> tuple[list[Var], Expr, list[tuple[Node, Index]]]:
    """A variable for each axis of `node`, its element at those, and where that reads each stored node."""
    loads: list[tuple[Node, Index]] = []

    def load(source: Node, offset: Index) -> Load:
        loads.append((source, offset))
        return Load(Buffer(source.dtype, source.size), offset)

    variables = list(map(Var, node.shape))
    return variables, Elements(stored, load).read(node, tuple(map(Index.of, variables))), loads
