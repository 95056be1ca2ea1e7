"""Regions that run their body once. They differ only in their derivatives, and are inlined before fusion."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import primitives as p
from ..ir import TUPLE, Graph, Kind, Node, Type, ancestry
from ..ir.evaluate import evaluate
from ..primitives.tuples import MaybeNodes, Nodes
from ..transforms.autodiff import pull_back, push_forward
from ..transforms.batching import batch, batched_graph
from .bodies import (
    are_batched,
    are_floats,
    chosen,
    floats_lifted,
    formals_like,
    inline,
    outer_values,
    present,
    require_types,
    spread,
    types_of,
)


def _define(name: str, jvp: Callable[..., MaybeNodes], reverse: Any, batch: Callable[..., Nodes]) -> p.Region:
    def infer(*operands: Node, body: Graph, **_: Any) -> Type:
        require_types(operands, body.inputs)
        return TUPLE

    return p.Region(
        name,
        Kind.REGION,
        infer=infer,
        numpy=lambda *operands, body, **_: evaluate(body, operands),
        jvp=jvp,
        batch=batch,
        types=lambda node: types_of(node.params["body"].outputs),
        reverse=reverse,
    )


def _known(node: Node) -> dict[Node, Node]:
    """The values in the body that exist outside it too."""
    body: Graph = node.params["body"]
    return dict([*zip(body.outputs, p.results(node), strict=True), *zip(body.inputs, node.inputs, strict=True)])


def _paired(formals: MaybeNodes, actuals: MaybeNodes) -> dict[Node, Node]:
    return dict(zip(present(formals), present(actuals), strict=True))


def _jvp(node: Node, *tangents: Node | None) -> MaybeNodes:
    body, probes = node.params["body"], formals_like(tangents)
    given = dict(zip(chosen(body.inputs, probes), present(probes), strict=True))
    return inline(push_forward(body, given), _known(node) | _paired(probes, tangents))


def _reverse(node: Node, cotangents: MaybeNodes, wanted: Sequence[bool], known: dict[Node, Node]) -> MaybeNodes:
    body, seeds = node.params["body"], formals_like(cotangents)
    found = iter(inline(pull_back(body, chosen(body.inputs, wanted), seeds), known | _paired(seeds, cotangents)))
    return [next(found) if wants else None for wants in wanted]


def _batch(node: Node, *operands: Node) -> Nodes:
    flags = are_batched(node, operands)
    return p.results(node.op(*operands, body=batched_graph(node.params["body"], flags, p.batch_size(node, operands))))


# A jitted call. Its derivative reads the call's results where it can, and computes the rest again.
call = _define("call", _jvp, lambda node, cotangents, wanted: _reverse(node, cotangents, wanted, _known(node)), _batch)


def _recompute(node: Node, cotangents: MaybeNodes, wanted: Sequence[bool]) -> MaybeNodes:
    operands = map(p.barrier, node.inputs)
    return _reverse(node, cotangents, wanted, dict(zip(node.params["body"].inputs, operands, strict=True)))


# Its reverse derivative computes the whole body again, so nothing inside has to be kept in between.
checkpoint = _define("checkpoint", _jvp, _recompute, _batch)


Rule = Callable[[Nodes, Nodes, Nodes], MaybeNodes]  # takes the operands, the results, and cotangents or tangents


class Rules(NamedTuple):
    """A user's derivatives, which are called only when one is needed."""

    pullback: Rule
    pushforward: Rule | None
    arguments: int  # the leading operands, which they are for. The function has closed over the others.


def _custom_reverse(node: Node, cotangents: MaybeNodes, wanted: Sequence[bool]) -> MaybeNodes:
    outputs = p.results(node)
    ruled = node.params["rules"].pullback(node.inputs, outputs, list(map(p.or_zeros, cotangents, outputs)))
    closed_over = [wants and position >= len(ruled) for position, wants in enumerate(wanted)]
    return [*ruled, *_reverse(node, cotangents, closed_over, _known(node))[len(ruled) :]]


def _custom_jvp(node: Node, *tangents: Node | None) -> MaybeNodes:
    rules: Rules = node.params["rules"]
    if rules.pushforward is None:
        return _transposed_pullback(node, tangents)
    ruled = rules.pushforward(node.inputs, p.results(node), list(map(p.or_zeros, tangents, node.inputs)))
    closed_over = _jvp(node, *[None] * rules.arguments, *tangents[rules.arguments :])
    return [p.add(a, b) if a and b else a or b for a, b in zip(ruled, closed_over, strict=True)]


def _transposed_pullback(node: Node, tangents: MaybeNodes) -> MaybeNodes:
    """The pullback is linear, and pulling back through it in turn goes forwards."""
    floats = are_floats(p.result_types(node))
    if not any(floats):
        return [None] * len(floats)
    seeds = [p.identity(p.full_like(output, 0)) for output in chosen(p.results(node), floats)]
    pulled = _custom_reverse(node, spread(seeds, floats), [tangent is not None for tangent in tangents])
    both = [bool(g and tangent) for g, tangent in zip(pulled, tangents, strict=True)]
    outputs = present([g if keep else None for g, keep in zip(pulled, both, strict=True)])
    _, inputs = ancestry(outputs, lambda x: x.serial <= seeds[-1].serial or x.op is p.outer)
    found = iter(pull_back(Graph(tuple(inputs), tuple(outputs)), seeds, list(itertools.compress(tangents, both))))
    return [next(found) if is_float else None for is_float in floats]


def _custom_batch(node: Node, *operands: Node) -> Nodes:
    size, body, rules = p.batch_size(node, operands), node.params["body"], node.params["rules"]

    def batched(one_lane: Rule, given: Nodes) -> Rule:
        def rule(*groups: Nodes) -> MaybeNodes:
            formals = [present(formals_like(nodes)) for nodes in (body.inputs, body.outputs, given)]
            found, inputs = one_lane(*formals), list(itertools.chain(*formals))
            outer = outer_values(present(found), inputs)
            copies = batch(Graph((*inputs, *outer), tuple(present(found))), [*itertools.chain(*groups), *outer])
            return [x and p.lift(copies[x], x, size) for x in found]

        return rule

    pushforward = rules.pushforward and batched(rules.pushforward, body.inputs)
    lanes, rules = (
        floats_lifted(node, operands),
        Rules(batched(rules.pullback, body.outputs), pushforward, rules.arguments),
    )
    return p.results(custom(*lanes, body=batched_graph(body, are_batched(node, lanes), size), rules=rules))


# Its derivatives are the user's `rules`.
custom: p.Region = _define("custom", _custom_jvp, _custom_reverse, _custom_batch)

INLINED = (call, checkpoint, custom)
