"""Dependence analysis: finds how a definition touches memory, by building its body once and reading the offsets."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from ..ir import Node, divides, typical
from ..loops.elements import Elements
from ..loops.index import Index, Indexed, Quotient, Var, flatten, ordered
from ..loops.ir import Buffer, Load
from .definitions import Definition, coarsest, cuts


@dataclass(frozen=True)
class Accesses:
    # For each stored node that is read, the most rows into which both can be cut so that each row reads only its own.
    reads: dict[Node, int]
    # The cuts that must be loop boundaries, or else an offset would need a division. Other axes can share a loop.
    breaks: frozenset[int]
    # The cuts that end an axis along which a large operand is contiguous.
    contiguous: frozenset[int]
    inlined: tuple[Node, ...]


def _noting(loads: list[tuple[Node, Index]]) -> Callable[[Node, Index], Load]:
    def load(node: Node, offset: Index) -> Load:
        loads.append((node, offset))
        return Load(Buffer(node.dtype, node.size), offset)

    return load


def analyse(definition: Definition, stored: Container[Node], sources: Mapping[Node, Definition]) -> Accesses:
    """`sources` has the definitions of what it reads, other than inputs."""
    loads: list[tuple[Node, Index]] = []

    variables = [Var(length) for length in definition.domain]
    index = tuple(map(Index.of, variables))
    elements = Elements(stored, _noting(loads))
    values, place = definition.body(elements, index)

    all_cuts = cuts(definition.domain)
    row_at = {cut: flatten(index[:axis], definition.domain[:axis]) for axis, cut in enumerate(all_cuts)}
    reads: dict[Node, int] = {}
    for node, offset in loads:
        turn = sources[node].turn_of(offset) if node in sources else offset
        reads[node] = coarsest([reads.get(node, definition.size), _shared_rows(node, turn, row_at)])

    ends = {var: cut for var, cut in zip(variables, all_cuts[1:], strict=True) if var.extent != 1}
    indexed = [expr for expr in ordered([*values, *place.terms]) if isinstance(expr, Indexed)]
    large = [offset for node, offset in loads if 4 * typical(node.size) > typical(definition.size)]
    return Accesses(
        reads,
        frozenset([*_between_axes([place, *(expr.index for expr in indexed)], ends), *_inside_axes(indexed, ends)]),
        frozenset(cut for var, cut in ends.items() if any(offset.stride(var) == 1 for offset in large)),
        tuple(elements.inlined),
    )


def order_of_making(definition: Definition, stored: Container[Node], sources: Mapping[Node, Definition]) -> list[int]:
    """For a view of one stored node: its axes, from the one along which that node's definition moves slowest."""
    variables, loads = list(map(Var, definition.shape)), list[tuple[Node, Index]]()
    Elements(stored, _noting(loads)).compute(definition.node, tuple(map(Index.of, variables)))
    source, offset = loads[-1]
    turn = sources[source].turn_of(offset) if source in sources else offset
    return sorted(range(len(variables)), key=lambda axis: -typical(turn.terms.get(variables[axis], 0)))


def _shared_rows(node: Node, offset: Index, row_at: dict[int, Index]) -> int:
    for rows, row in reversed(row_at.items()):
        if node.size and divides(rows, node.size) and offset // (node.size // rows) == row:
            return rows
    return 1


def _between_axes(indices: list[Index], ends: dict[Var, int]) -> Iterable[int]:
    for outer, inner in itertools.pairwise(ends):
        if any(index.terms.get(outer, 0) != index.terms.get(inner, 0) * inner.extent for index in indices):
            yield ends[outer]


def _inside_axes(indexed: list[Indexed], ends: dict[Var, int]) -> Iterable[int]:
    """A reshape that merged two axes leaves a division, which splitting the loop again removes."""
    for expr in indexed:
        if isinstance(expr, Quotient):
            for var, cut in ends.items():
                step = expr.index.terms.get(var, 0)
                if (
                    typical(step) > 0
                    and divides(step, expr.divisor)
                    and divides(period := expr.divisor // step, var.extent)
                ):
                    yield cut // period
