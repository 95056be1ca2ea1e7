"""A loop of known length over the leading axis of its inputs.

Its operands, and its body's inputs, are the carries, then the `xs` (one step of each, in the body), then the constants.
Its results are the last carries, then the `ys`, stacked.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .. import primitives as p
from ..ir import (
    TUPLE,
    Array,
    Graph,
    Kind,
    Node,
    Type,
    ancestry,
    require,
)
from ..ir.evaluate import evaluate
from ..primitives.indexing import is_small_part
from ..primitives.tuples import MaybeNodes, Nodes
from ..transforms.autodiff import accumulated
from ..transforms.batching import batched_graph
from .bodies import (
    are_batched,
    are_floats,
    chosen,
    cotangents_of,
    formals_like,
    outer_values,
    present,
    require_types,
    spread,
    tangents_of,
    types_of,
    useful_carries,
    varying_carries,
)

T = TypeVar("T")


def parts(items: Sequence[T], params: dict[str, Any]) -> tuple[list[T], list[T], list[T]]:
    """Whatever is in the operands' order, as (carries, xs, constants)."""
    first, second = params["carries"], params["carries"] + params["xs"]
    return list(items[:first]), list(items[first:second]), list(items[second:])


def _stacked(node: Node, length: int) -> Type:
    return Type((length, *node.shape), node.dtype)


def _infer(*operands: Node, **params: Any) -> Type:
    body, (carries, xs, constants) = params["body"], parts(operands, params)
    carried, steps, fixed = parts(body.inputs, params)
    require_types([*carries, *constants, *body.outputs[: len(carries)]], [*carried, *fixed, *carried])
    require(params["length"] != 0 and types_of(xs) == [_stacked(x, params["length"]) for x in steps], "wrong xs")
    return TUPLE


def _types(node: Node) -> list[Type]:
    outputs, carries = node.params["body"].outputs, node.params["carries"]
    return [*types_of(outputs[:carries]), *(_stacked(y, node.params["length"]) for y in outputs[carries:])]


def _numpy(*operands: Array, **params: Any) -> list[Array]:
    carries, xs, constants = parts(operands, params)
    order, steps = -1 if params["reverse"] else 1, []
    for step in range(params["length"])[::order]:
        outputs = evaluate(params["body"], [*carries, *(x[step] for x in xs), *constants])
        carries = outputs[: len(carries)]
        steps.append(outputs[len(carries) :])
    return [*carries, *map(np.stack, zip(*steps[::order], strict=True))]


Bound = Sequence[tuple[Node, Node]]  # (formal, operand) pairs


def _rebuilt(like: Node, carries: Bound, xs: Bound, constants: Bound, outputs: Nodes, flip: bool = False) -> list[Node]:
    """The results of a scan as long as `like`. The xs and constants that `outputs` do not need are left out."""
    formals = [formal for formal, _ in (*carries, *xs, *constants)]
    outer = outer_values(outputs, formals)
    needed = set(ancestry(outputs, {*formals, *outer}.__contains__)[1])
    xs, constants = ([pair for pair in pairs if pair[0] in needed] for pairs in (xs, constants))
    pairs = [*carries, *xs, *constants, *((node, node) for node in outer)]
    body = Graph(tuple(formal for formal, _ in pairs), tuple(outputs))
    params = {"length": like.params["length"], "reverse": like.params["reverse"] != flip}
    return p.results(scan(*(operand for _, operand in pairs), body=body, carries=len(carries), xs=len(xs), **params))


def _bound(formals: MaybeNodes, operands: MaybeNodes) -> Bound:
    return list(zip(present(formals), present(operands), strict=True))


def _jvp(node: Node, *given: Node | None) -> MaybeNodes:
    """A second scan, which carries the tangents beside the values."""
    body, count = node.params["body"], node.params["carries"]
    active = varying_carries(body, given, count)
    wanted = [*active, *are_floats(body.outputs[count:])]
    tangents = [*spread(chosen(list(map(p.or_zeros, given[:count], node.inputs)), active), active), *given[count:]]
    probes = formals_like(tangents, body.inputs)
    derived = tangents_of(body, probes, wanted)
    groups = zip(*(parts(nodes, node.params) for nodes in (body.inputs, node.inputs, probes, tangents)), strict=True)
    carries, xs, constants = ([*_bound(a, b), *_bound(c, d)] for a, b, c, d in groups)
    found = _rebuilt(node, carries, xs, constants, [*body.outputs[:count], *derived])
    return spread(found[count:], wanted)


def _saveable(body: Graph, carried: set[Node]) -> set[Node]:
    """The carries that change, small reads of those, which spare saving the whole, and the matmuls and reductions."""
    found, varying = set(carried), set(carried)
    for node in body.nodes:
        is_read = node.op in (p.gather, p.slice_) and node.inputs[0] in varying and is_small_part(node, node.inputs[0])
        if is_read or node.op.kind in (Kind.REDUCE, Kind.MATMUL):
            found.add(node)
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
    return found


def _reverse(node: Node, cotangents: MaybeNodes, wanted: Sequence[bool]) -> MaybeNodes:
    """A scan the other way, which carries the cotangents and adds up those of the constants.

    It reads what is `_saveable` from a forward scan that returns them too, and which
    `simplify/scans.py` merges with the original.
    """
    body, count = node.params["body"], node.params["carries"]
    (carried, steps, fixed), (_, xs, constants) = parts(body.inputs, node.params), parts(node.inputs, node.params)
    _, xs_wanted, constants_wanted = parts(wanted, node.params)
    active = list(map(operator.and_, varying_carries(body, wanted, count), useful_carries(body, cotangents, count)))
    incoming = [*spread(chosen(list(map(p.or_zeros, cotangents, carried)), active), active), *cotangents[count:]]
    seeds = formals_like(incoming, body.outputs)
    since = p.parameter(type=node.inputs[0].type)
    pulled = cotangents_of(body, seeds, [*active, *xs_wanted, *constants_wanted], scatters=True)
    first, second = sum(active), sum(active) + sum(xs_wanted)
    totals = present(formals_like(pulled[second:]))
    outputs = [
        *pulled[:first],
        *map(accumulated, totals, pulled[second:], itertools.repeat(since)),
        *pulled[first:second],
    ]

    idle = [(x, given) for x, y, given in zip(carried, body.outputs, node.inputs, strict=False) if x is y]
    saveable = _saveable(body, set(carried).difference(x for x, _ in idle))
    stops = {*saveable, *body.inputs}
    saved = [x for x in ancestry(outputs, lambda x: x in stops or x.op is p.outer)[1] if x in saveable]
    saving = Graph(body.inputs, (*body.outputs, *saved), body.effects)
    history = p.results(scan(*node.inputs, **{**node.params, "body": saving}))[len(body.outputs) :]

    found = _rebuilt(
        node,
        [*_bound(seeds[:count], incoming[:count]), *((total, p.full_like(total, 0)) for total in totals)],
        [*_bound(seeds[count:], incoming[count:]), *_bound(steps, xs), *_bound(saved, history)],
        [*_bound(fixed, constants), *idle],
        outputs,
        flip=True,
    )
    stacked = first + len(totals)
    return spread([*found[:first], *found[stacked:], *found[first:stacked]], [*active, *xs_wanted, *constants_wanted])


def _swap_first_two(x: Node) -> Node:
    return p.permute(x, axes=(1, 0, *range(2, x.ndim)))


def _batch(node: Node, *operands: Node) -> Nodes:
    size, count = p.batch_size(node, operands), node.params["carries"]
    flags = are_batched(node, operands, count)
    (_, xs, constants), (_, xs_flags, _) = parts(operands, node.params), parts(flags, node.params)
    xs = [_swap_first_two(x) if flag else x for x, flag in zip(xs, xs_flags, strict=True)]
    params = {**node.params, "body": batched_graph(node.params["body"], flags, size)}
    found = p.results(scan(*p.lifted(node, operands)[:count], *xs, *constants, **params))
    return [*found[:count], *map(_swap_first_two, found[count:])]


scan: p.Region = p.Region("scan", Kind.REGION, _infer, _numpy, _jvp, batch=_batch, types=_types, reverse=_reverse)
