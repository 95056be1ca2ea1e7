"""Primitives that hold a graph of their own, and give several results."""

from .autodiff import linearize
from .evaluate import evaluate
from .graph import TUPLE, Graph, Kind, Node, Primitive, Type, ancestry, require
from .rewrite import substitute


def _call_type(*arguments: Node, body: Graph) -> Type:
    require([node.type for node in arguments] == [node.type for node in body.inputs], "wrong argument types")
    return TUPLE


def _call_jvp(node: Node, *tangents: Node | None) -> tuple[Node | None, ...]:
    """The body's derivative, inlined. It reads the call's results where it can, and recomputes the rest."""
    body: Graph = node.params["body"]
    varying = {formal: tangent for formal, tangent in zip(body.inputs, tangents, strict=True) if tangent is not None}
    probes, derivatives = linearize(body, list(varying))

    known = {output: result(node, index=index) for index, output in enumerate(body.outputs)}
    known.update(zip(body.inputs, node.inputs, strict=True))
    known.update(zip(probes, varying.values(), strict=True))
    nonzero = tuple(filter(None, derivatives))
    _, needed = ancestry(nonzero, known.__contains__)
    copies = substitute(Graph(tuple(needed), nonzero), [known[formal] for formal in needed])
    return tuple(derivative and copies[derivative] for derivative in derivatives)


call = Primitive(
    "call",
    Kind.REGION,
    infer=_call_type,
    numpy=lambda *arguments, body: evaluate(body, arguments),
    jvp=_call_jvp,
)

result = Primitive(
    "result",
    Kind.REGION,
    infer=lambda region, index: region.params["body"].outputs[index].type,
    numpy=lambda results, index: results[index],
    jvp=lambda node, tangents: tangents[node.params["index"]],
)
