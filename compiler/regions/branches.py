"""Regions that a value steers: a choice of two bodies, and a loop that runs until a test fails."""

from collections.abc import Sequence

from .. import primitives as p
from ..ir import BOOL, INEXACT, TUPLE, Array, Graph, Kind, Node, Type, require, substitute
from ..ir.evaluate import evaluate
from ..primitives.tuples import MaybeNodes, Nodes
from ..transforms.batching import batch, batched_graph
from .bodies import (
    are_batched,
    are_floats,
    chosen,
    cotangents_of,
    floats_lifted,
    formals_like,
    outer_values,
    present,
    require_types,
    spread,
    tangents_of,
    types_of,
    varying_carries,
)
from .callback import callback
from .calls import custom
from .scan import scan


def _select_lanes(mask: Node, x: Node, y: Node) -> Node:
    return p.where(p.broadcast_to(p.reshape_to(mask, mask.shape + (1,) * (x.ndim - 1)), x.shape), x, y)


def _may_trap(node: Node) -> bool:
    """Whether it could fail, or never end, on operands that it was not meant for."""
    if isinstance(node.op, p.Elementwise):
        return not node.op.accepts_filler
    inner = (x for body in node.bodies for x in body.nodes)
    return node.op in (while_loop, callback, custom) or any(x.op is p.check_index or _may_trap(x) for x in inner)


def _mimicking(body: Graph, arguments: Nodes, active: Node) -> Nodes:
    """The arguments, with those of the first `active` lane in each lane that is switched off.

    Such a lane then takes the same path as a real one through every loop, branch and user's rule, however deep.
    """
    if not (active.size and any(map(_may_trap, body.nodes))):
        return arguments
    numbers = p.where(active, p.iota(shape=active.shape), active.size - 1)
    first = p.reshape(p.reduce_min(numbers, axes=(0,)), shape=())
    return [
        _select_lanes(active, x, p.broadcast_to(p.gather(p.stop_gradient(x), first), x.shape))
        if x.ndim > formal.ndim
        else x
        for x, formal in zip(arguments, body.inputs, strict=True)
    ]


def _any(lanes: Node) -> Node:
    return p.reshape(p.reduce_max(lanes, axes=(0,)), shape=())


def _in_some_lanes(body: Graph, arguments: Nodes, active: Node) -> list[Node]:
    """The outputs of `body` for every lane. An index is checked only in the `active` ones."""
    flag = p.parameter(type=Type((), BOOL))

    def unchecked(node: Node) -> Node:
        if node.op is not p.check_index:
            return node
        return node.with_inputs([p.where(p.broadcast_to(flag, node.shape), node.inputs[0], 0)])

    guarded = substitute(body, body.inputs, unchecked)
    outputs = tuple(guarded[node] for node in body.outputs)
    copies = batch(Graph((*body.inputs, flag), outputs), [*arguments, active])
    return [p.lift(copies[node], node, active.size) for node in outputs]


def _cond_type(predicate: Node, *operands: Node, if_true: Graph, if_false: Graph) -> Type:
    require(predicate.type == ((), BOOL), "the predicate must be one bool")
    require_types([*operands, *operands, *if_true.outputs], [*if_true.inputs, *if_false.inputs, *if_false.outputs])
    return TUPLE


def _bodies(node: Node) -> list[Graph]:
    return [node.params["if_true"], node.params["if_false"]]


def _derived_cond(node: Node, formals: MaybeNodes, operands: MaybeNodes, outputs: Sequence[Nodes]) -> list[Node]:
    """The same choice, with more operands and with other outputs for each body."""
    inputs = [(*body.inputs, *present(formals)) for body in _bodies(node)]
    outer = list(dict.fromkeys(x for pair in zip(outputs, inputs, strict=True) for x in outer_values(*pair)))
    if_true, if_false = (Graph((*own, *outer), tuple(found)) for own, found in zip(inputs, outputs, strict=True))
    return p.results(cond(*node.inputs, *present(operands), *outer, if_true=if_true, if_false=if_false))


def _cond_jvp(node: Node, _: None, *tangents: Node | None) -> MaybeNodes:
    probes = formals_like(tangents)
    floats = are_floats(p.result_types(node))
    return spread(
        _derived_cond(node, probes, tangents, [tangents_of(body, probes, floats) for body in _bodies(node)]), floats
    )


def _cond_reverse(node: Node, cotangents: MaybeNodes, wanted: Sequence[bool]) -> MaybeNodes:
    seeds = formals_like(cotangents)
    pulled = [cotangents_of(body, seeds, wanted[1:]) for body in _bodies(node)]
    return spread(_derived_cond(node, seeds, cotangents, pulled), wanted)


def _cond_batch(node: Node, predicate: Node, *operands: Node) -> Nodes:
    size = p.batch_size(node, (predicate, *operands))
    if not predicate.shape:
        flags = are_batched(node, (predicate, *operands))[1:]
        if_true, if_false = (batched_graph(body, flags, size) for body in _bodies(node))
        return p.results(cond(predicate, *operands, if_true=if_true, if_false=if_false))

    # Lanes disagree, so both bodies run.
    takers = predicate, p.bitwise_not(predicate)
    sides = [_side(node, body, taken, operands) for body, taken in zip(_bodies(node), takers, strict=True)]
    return [_select_lanes(predicate, x, y) for x, y in zip(*sides, strict=True)]


def _side(node: Node, body: Graph, taken: Node, operands: Nodes) -> Nodes:
    """One body of a batched `cond`. A lane's gradient is cut off from the body that it did not take."""

    def outputs(taken: Node, *operands: Node) -> list[Node]:
        lanes = floats_lifted(node, (taken, *_mimicking(body, operands, taken)))[1:]
        guarded = [_select_lanes(taken, x, p.stop_gradient(x)) if x.dtype.kind in INEXACT else x for x in lanes]
        return _in_some_lanes(body, guarded, taken)

    if not (taken.size and any(map(_may_trap, body.nodes))):
        return outputs(taken, *operands)
    # With no lane to mimic, it must not run at all.
    formals = tuple(present(formals_like([taken, *operands])))
    run = Graph(formals, tuple(outputs(*formals)))
    skip = Graph(formals, tuple(p.full_like(output, 0) for output in run.outputs))
    return p.results(cond(_any(taken), taken, *operands, if_true=run, if_false=skip))


cond: p.Region = p.Region(
    "cond",
    Kind.REGION,
    infer=_cond_type,
    numpy=lambda predicate, *operands, if_true, if_false: evaluate(if_true if predicate else if_false, operands),
    jvp=_cond_jvp,
    batch=_cond_batch,
    types=lambda node: types_of(node.params["if_true"].outputs),
    reverse=_cond_reverse,
)


def _while_type(*operands: Node, test: Graph, body: Graph, max_steps: int | None = None) -> Type:
    require(types_of(test.outputs) == [((), BOOL)], "the test must give one bool")
    require_types([*operands, *operands, *body.outputs], [*test.inputs, *body.inputs, *operands[: len(body.outputs)]])
    return TUPLE


def _numpy_while(*operands: Array, test: Graph, body: Graph, max_steps: int | None = None) -> list[Array]:
    values = list(operands)
    while evaluate(test, values)[0]:
        values[: len(body.outputs)] = evaluate(body, values)
    return values[: len(body.outputs)]


def _while_jvp(node: Node, *given: Node | None) -> MaybeNodes:
    test, body = node.params["test"], node.params["body"]
    count = len(body.outputs)
    active = varying_carries(body, given, count)
    carried = chosen(list(map(p.or_zeros, given, body.outputs)), active)
    probes = formals_like([*spread(carried, active), *given[count:]])
    outputs = (*body.outputs, *tangents_of(body, probes, active))
    outer = outer_values(outputs, [*body.inputs, *present(probes)])

    def extended(values: Nodes, tangents: MaybeNodes) -> tuple[Node, ...]:
        return (*values[:count], *present(tangents[:count]), *values[count:], *present(tangents[count:]), *outer)

    looped = while_loop(
        *extended(node.inputs, [*spread(carried, active), *given[count:]]),
        test=Graph(extended(test.inputs, probes), test.outputs, test.effects),
        body=Graph(extended(body.inputs, probes), outputs, body.effects),
        **_bound(node),
    )
    return spread(p.results(looped)[count:], active)


def _bound(node: Node) -> dict[str, int]:
    return {name: value for name, value in node.params.items() if name == "max_steps"}


def _while_reverse(node: Node, cotangents: MaybeNodes, wanted: Sequence[bool]) -> MaybeNodes:
    """That of a scan over `max_steps` steps, each of which does nothing once the test has failed."""
    if not _bound(node):
        raise TypeError(
            "while_loop has no reverse-mode derivative without max_steps, because it keeps no record of its steps. "
            "Pass max_steps, use nb.scan with a fixed length, or use forward mode (nb.jvp, nb.jacfwd)."
        )
    test, body, formals = node.params["test"], node.params["body"], tuple(present(formals_like(node.inputs)))
    count = len(body.outputs)
    goes_on = substitute(test, formals)[test.outputs[0]]
    step = cond(goes_on, *formals, if_true=body, if_false=Graph(body.inputs, body.inputs[:count]))
    params = {"carries": count, "xs": 0, "length": node.params["max_steps"], "reverse": False}
    assert scan.reverse
    return scan.reverse(scan(*node.inputs, body=Graph(formals, tuple(p.results(step))), **params), cotangents, wanted)


def _while_batch(node: Node, *operands: Node) -> Nodes:
    """Runs while any lane's test holds. The other lanes keep their values."""
    size, count = p.batch_size(node, operands), len(node.params["body"].outputs)
    flags = are_batched(node, operands, count)
    test = batched_graph(node.params["test"], flags, size)
    (running,) = test.outputs
    body = node.params["body"]
    stepped = _in_some_lanes(body, _mimicking(body, test.inputs, running), running)
    kept = tuple(_select_lanes(running, new, old) for new, old in zip(stepped, test.inputs, strict=False))
    looped = while_loop(
        *p.lifted(node, operands)[:count],
        *operands[count:],
        test=Graph(test.inputs, (_any(running),), test.effects),
        body=Graph(test.inputs, kept),
        **_bound(node),
    )
    return p.results(looped)


# The operands are the carries and then the constants. Both graphs take all of them, and the body gives the carries.
# `max_steps`, if it is there, is a promise that the test fails by then.
while_loop: p.Region = p.Region(
    "while",
    Kind.REGION,
    infer=_while_type,
    numpy=_numpy_while,
    jvp=_while_jvp,
    batch=_while_batch,
    types=lambda node: types_of(node.params["body"].outputs),
    reverse=_while_reverse,
)
