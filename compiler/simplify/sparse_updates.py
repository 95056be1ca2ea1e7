"""Sparse updates: where a large tensor changes by a gradient that is mostly zeros, touches only the other rows.

    before:  g = scatter_add(0, u, i)      w' = w - rate * g
    after:   old = w[i]      w[i] = 0      w[i] += u      w[i] = old - rate * w[i]

The rows themselves add up the gradient, so the bits are the same. Whether a gradient of 0 leaves a row as it is may
depend on numbers such as the rate and the weight decay. The program tests those, and otherwise updates every row.
"""

import itertools
from collections import Counter
from functools import reduce

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Kind, Node, ancestry, stamp, substitute
from ..primitives import special
from ..primitives.indexing import sparse_terms
from ..regions.branches import cond

_MOST_MAPS = 12  # in one update


def update_sparsely(graph: Graph, job: Job) -> Graph:
    gradients = {x for x in graph.nodes if x.op is p.scatter and job.costs.is_large(x) and sparse_terms(x)}
    if not gradients:
        return graph
    readers = Counter(itertools.chain(graph.outputs, *(node.inputs for node in graph.nodes)))
    inputs, copies = set(graph.inputs), {node: node for node in graph.inputs}
    for node in graph.nodes:
        copies[node] = node.with_inputs(map(copies.__getitem__, node.inputs))
        if node.op in (p.add, p.subtract) and node.dtype.kind == "f" and (table := node.inputs[0]) in inputs:
            maps, ends = ancestry([node], lambda x: x.op.kind is not Kind.MAP or x in inputs)
            numbers = [x for x in ends if x.op is p.literal or (x.op is p.broadcast and x.inputs[0].size == 1)]
            gradient, *others = set(ends).difference([table], numbers) or [table]
            own = Counter(operand for x in maps for operand in x.inputs)
            if gradient in gradients and not others and len(maps) <= _MOST_MAPS and readers[gradient] == own[gradient]:
                rule = Graph((table, gradient, *numbers), (node,))
                found = _sparse(rule, table, copies[gradient], [_scalar(copies[x]) for x in numbers])
                copies[node] = stamp(found, node.origin) if found else copies[node]
    return graph.copied_as(copies)


def _scalar(uniform: Node) -> Node:
    if uniform.op is p.literal:
        return p.full((), p.constant(uniform), uniform.dtype)
    return p.reshape_to(uniform.inputs[0], ())


def _applied(rule: Graph, rows: Node, gradient: Node, numbers: list[Node]) -> Node:
    arguments = [rows, gradient, *(p.broadcast_to(x, rows.shape) for x in numbers)]
    return substitute(rule, arguments, lambda x: x.op(*x.inputs, **x.params))[rule.outputs[0]]


def _leaves_rows_alone(rule: Graph, numbers: list[Node]) -> Node | None:
    """A test that is enough to show it, for a gradient of 0. None if the change always depends on the row."""
    _, gradient, *formals = rule.inputs
    known = {gradient: p.full((), 0, gradient.dtype), **dict(zip(formals, numbers, strict=True))}
    tests = []
    for node in rule.nodes:
        values = [known[x] for x in node.inputs if x in known]
        if len(values) == len(node.inputs):
            known[node] = node.op(*values, **node.params)
        elif node.op is p.where and node.inputs[0] in known and len(values) == 2:
            tests.append(values[0] if node.inputs[1] in known else p.bitwise_not(values[0]))
            known[node] = values[1]
    (update,) = rule.outputs
    if (change := known.get(update.inputs[1])) is None:
        return None
    has_the_sign = p.equal(special.signbit(change), update.op is p.add)  # that leaves a -0 as it is
    return reduce(p.bitwise_and, [*tests, p.equal(change, 0), has_the_sign])


def _sparse(rule: Graph, table: Node, gradient: Node, numbers: list[Node]) -> Node | None:
    if not (is_enough := _leaves_rows_alone(rule, numbers)):
        return None
    terms = sparse_terms(gradient)
    old = [p.copy(p.gather(table, *indices)) for _, *indices in terms]
    for rows, *indices in terms:
        table = p.scatter(table, p.full_like(rows, 0), *indices, accumulate=False)
    for term in terms:
        table = p.scatter(table, *term, accumulate=True)
    sums = (p.gather(table, *indices) for _, *indices in terms)
    new = [p.copy(_applied(rule, rows, total, numbers)) for rows, total in zip(old, sums, strict=True)]

    whole, *others = formals = tuple(p.parameter(type=x.type) for x in (table, *numbers))
    everywhere = Graph(formals, (_applied(rule, whole, p.full_like(whole, 0), others),))
    (table,) = p.results(cond(is_enough, table, *numbers, if_true=Graph(formals, (whole,)), if_false=everywhere))
    for rows, (_, *indices) in zip(new, terms, strict=True):
        table = p.scatter(table, rows, *indices, accumulate=False)
    return table
