"""An exchange of some tensors with every other rank of a job.

Its results are one for each tensor, and then a 0 that later nodes can wait for. A derivative is that of the sum of all
the ranks' results, so it is an exchange too, and every rank must take it.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from .. import primitives as p
from ..ir import BOOL, INT64, TUPLE, Array, Kind, Node, Type
from ..primitives.slices import offset, slice_
from ..primitives.tuples import MaybeNodes, Nodes
from .bodies import are_batched, chosen, present, spread


class Exchange(NamedTuple):
    """Calling it on arrays carries it out."""

    kind: Literal["sum", "max", "broadcast", "gather"]
    tensors: int  # how many. Any further operand only has to come first.
    rank: int
    ranks: int
    transport: Callable[["Exchange", Sequence[Array]], list[Array]]
    purpose: str  # ranks must agree on this, as on the types
    root: int = 0

    def __call__(self, *arrays: Array) -> list[Array]:
        return [*self.transport(self, arrays[: self.tensors]), INT64.scalar(0)[...]]

    def of(self, nodes: Nodes) -> list[Node]:
        return p.results(collective(*nodes, function=self._replace(tensors=len(nodes))))[:-1] if nodes else []

    @property
    def derivative(self) -> "Exchange":
        return self._replace(purpose=f"the derivative of {self.purpose}")


def _types(node: Node) -> list[Type]:
    exchange: Exchange = node.params["function"]
    ranks = (exchange.ranks,) * (exchange.kind == "gather")
    return [*(Type(ranks + x.shape, x.dtype) for x in node.inputs[: exchange.tensors]), Type((), INT64)]


def _shares(node: Node, flags: Sequence[object]) -> list[Node]:
    """For a maximum: how much of it is owed to this rank. Those that tie divide it evenly."""
    pairs = zip(chosen(node.inputs, flags), chosen(p.results(node)[:-1], flags), strict=True)
    wins = [p.convert(p.equal(own, greatest), own.dtype) for own, greatest in pairs]
    return list(map(p.divide, wins, node.params["function"].derivative._replace(kind="sum").of(wins)))


def _jvp(node: Node, *tangents: Node | None) -> MaybeNodes:
    exchange, given = node.params["function"].derivative, present(tangents)
    if exchange.kind == "max":
        exchange, given = exchange._replace(kind="sum"), list(map(p.multiply, given, _shares(node, tangents)))
    return spread(exchange.of(given), [*tangents, None])


def _reverse(node: Node, cotangents: MaybeNodes, wanted: Sequence[bool]) -> MaybeNodes:
    """Every rank may have used the result, so their cotangents add up, and each takes the part that it gave."""
    exchange: Exchange = node.params["function"]
    flags = [bool(wants and cotangent) for wants, cotangent in zip(wanted, cotangents, strict=False)]
    incoming = present([cotangent if flag else None for cotangent, flag in zip(cotangents, flags, strict=False)])
    totals = exchange.derivative._replace(kind="sum").of(incoming)
    if exchange.kind == "max":
        totals = list(map(p.multiply, totals, _shares(node, flags)))
    elif exchange.kind == "gather":
        totals = [_row(total, exchange.rank) for total in totals]
    elif exchange.kind == "broadcast":  # a choice, so that the other ranks still take part in the sum
        totals = [p.where(p.full(x.shape, exchange.rank == exchange.root, BOOL), x, 0) for x in totals]
    return spread(totals, flags)


def _row(x: Node, row: int) -> Node:
    starts = (offset(row), *(offset(0) for _ in x.shape[1:]))
    return p.reshape(slice_(x, *starts, shape=(1, *x.shape[1:]), steps=(1,) * x.ndim), shape=x.shape[1:])


def _batch(node: Node, *operands: Node) -> Nodes:
    *found, zero = p.results(collective(*operands, **node.params))
    if node.params["function"].kind == "gather":
        pairs = zip(found, are_batched(node, operands), strict=True)
        found = [p.permute(x, axes=(1, 0, *range(2, x.ndim))) if is_batched else x for x, is_batched in pairs]
    return [*found, zero]


collective: p.Region = p.Region(
    "collective",
    Kind.REGION,
    infer=lambda *operands, function: TUPLE,
    numpy=lambda *operands, function: function(*operands),
    jvp=_jvp,
    batch=_batch,
    types=_types,
    reverse=_reverse,
)


def communicates(node: Node) -> bool:
    """Whether it is a collective, or a region that holds one."""
    if node.op.kind is not Kind.REGION:
        return False
    return node.op is collective or any(communicates(inner) for body in node.bodies for inner in body.nodes)
