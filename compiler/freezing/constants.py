"""Binding-time analysis: finds what depends only on frozen inputs, and moves that into a *prelude* which runs once.

before:  y = x * rsqrt(v + eps)
after:   prelude: s = rsqrt(v + eps)      main: y = x * s
"""

from collections.abc import Collection, Container

from .. import primitives as p
from ..ir import Graph, Kind, Node, Type, is_symbolic
from ..ir.resizing import resized
from ..primitives.decoding import decodings


def is_constant(node: Node, constants: Container[Node]) -> bool:
    """Given which of its operands are."""
    if node.op.kind is Kind.REGION or not all(operand in constants for operand in node.inputs):
        return False
    symbols: list[object] = []
    resized((node.type, node.params), lambda length: symbols.append(length) or 2)  # type: ignore[func-returns-value]
    return not symbols


def constants_in(graph: Graph, frozen: Collection[int]) -> set[Node]:
    constants = {graph.inputs[position] for position in frozen if not is_symbolic(graph.inputs[position].size)}
    for node in graph.nodes:
        if is_constant(node, constants):
            constants.add(node)
    return constants


def split_off_constants(graph: Graph, frozen: Collection[int]) -> tuple[Graph, Graph]:
    """The prelude takes the frozen inputs. The main graph takes all the inputs, and then the prelude's results.

    Views stay in the main graph, where they cost nothing. So does what reads no input, such as a causal mask,
    and the decoding of narrow weights.
    """
    constants, weighty = constants_in(graph, frozen), set(graph.inputs)
    for node in graph.nodes:
        if not weighty.isdisjoint(node.inputs):
            weighty.add(node)
    hoisted = {x for x in graph.nodes if x in constants and x in weighty and x.op.kind is not Kind.VIEW}
    hoisted -= decodings(graph)
    early, late = ([x for x in graph.effects if (x in hoisted) == is_early] for is_early in (True, False))
    reached = Graph((*graph.inputs, *hoisted), graph.outputs, tuple(late))
    read = {*graph.outputs, *(operand for node in reached.nodes for operand in node.inputs)}
    results = tuple(node for node in graph.nodes if node in hoisted and node in read)
    weights = [graph.inputs[position] for position in frozen]
    weights = [x if x in constants else p.parameter(type=Type((), x.dtype)) for x in weights]
    return Graph(tuple(weights), results, tuple(early)), Graph((*graph.inputs, *results), graph.outputs, tuple(late))
