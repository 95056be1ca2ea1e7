"""The verifier of the graph IR."""

from .dtypes import SUPPORTED
from .graph import Graph, IRError, Kind, Node, require
from .sources import parameter
from .types import TUPLE


def verify_graph(graph: Graph) -> None:
    """Raise IRError unless `graph` is closed, in order, and typed as its primitives' rules say."""
    graphs = [graph]
    for current in graphs:  # grows as regions are found
        defined = set(current.inputs)
        require(len(defined) == len(current.inputs), "an input is listed twice")
        for node in current.nodes:
            _verify_node(node, defined)
            defined.add(node)
            graphs += node.bodies
        require(all(node.type != TUPLE for node in current.outputs), "an output is a tuple")
        require(all(node.op.kind is Kind.EFFECT for node in current.effects), "a pure node is listed as an effect")


def _verify_node(node: Node, defined: set[Node]) -> None:
    try:
        require(node.op is not parameter, "not among the graph's inputs")
        require(defined.issuperset(node.inputs), "reads a value that is not yet defined")
        require(node.type == TUPLE or node.dtype in SUPPORTED, "unsupported dtype")
        expected = node.op.infer(*node.inputs, **node.params)
        if node.type != expected:
            raise IRError(f"should have type {expected}")
    except IRError as error:
        raise IRError(f"{node} of {list(node.inputs)}: {error}") from None
