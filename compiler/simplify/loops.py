"""Loop-invariant code motion, and its kin: moves out of a loop whatever need not be done at each step.

    before:  for x in xs: h = tanh(x @ u + h @ exp(w)), total += h.T @ x, check(i)
    after:   p = xs @ u      e = exp(w)      for q in p: h = tanh(q + h @ e)      total = hs.T @ xs      check(any i)

A `while_loop` is also rotated, so that its test is a carry. What is left of a small loop can then be one kernel.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..expand.checks import expand_checks
from ..expand.inlining import inline_calls
from ..expand.linear_algebra import expand_linear_algebra
from ..ir import Graph, Kind, Node, ancestry, rewrite, stamp, substitute, typical
from ..primitives.decoding import decodings
from ..primitives.indexing import as_scatter, is_small_part
from ..primitives.matmul import swapped
from ..primitives.shapes import behind_reshapes
from ..regions.branches import while_loop
from ..regions.scan import parts, scan
from ..transforms.batching import batch
from .small_writes import versions_of

_BATCHABLE = (Kind.SOURCE, Kind.MAP, Kind.VIEW, Kind.SELECT, Kind.REDUCE, Kind.MATMUL)


def optimize_loops(graph: Graph, job: Job) -> Graph:
    if not any(node.op in (scan, while_loop) for node in graph.nodes):
        return graph
    results: dict[Node, list[Node]] = {}
    effects: list[Node] = []

    def rule(node: Node) -> Node:
        if node.op in (scan, while_loop):
            loop = _Loop(node, job)
            results[node] = loop.rebuilt()
            effects.extend(loop.outer_checks)
        elif node.op is p.result and node.inputs[0] in results:
            return results[node.inputs[0]][int(node.params["index"])]
        elif node.op.kind is Kind.EFFECT:
            effects.append(node)
        return node

    optimized = rewrite(graph, rule)
    return Graph(optimized.inputs, optimized.outputs, tuple(effects))


class _Carry(NamedTuple):
    initial: Node
    following: Node


class _Loop:
    """One that has been taken apart. The keys of `carries`, `xs` and `constants` are inputs of its body."""

    def __init__(self, node: Node, job: Job) -> None:
        self.node, self.costs = node, job.costs
        self.body = body = _prepared(node.params["body"], job)
        params = node.params if node.op is scan else {"carries": len(body.outputs), "xs": 0}
        carried, self.xs, self.constants = (
            dict(x) for x in parts(list(zip(body.inputs, node.inputs, strict=True)), params)
        )
        self.carries = {x: _Carry(carried[x], y) for x, y in zip(carried, body.outputs, strict=False)}
        self.ys, self.checks = list(body.outputs[len(carried) :]), list(body.effects)
        self.test = _prepared(node.params["test"], job) if node.op is while_loop else None
        self.flag: Node | None = None  # the carry that has taken the test's place
        self.outer_checks: list[Node] = []
        self.finals: dict[Node, Node] = {}  # of what were carries

    @property
    def graph(self) -> Graph:
        outputs = (*(carry.following for carry in self.carries.values()), *self.ys)
        return Graph((*self.carries, *self.xs, *self.constants), outputs, tuple(self.checks))

    def rebuilt(self) -> list[Node]:
        """What takes the place of each result."""
        carried, count = list(self.carries), len(self.ys)
        nodes = [*self.body.nodes, *(self.test.nodes if self.test else ())]
        # Python, or an inner loop, must never see the stand-in for a bad index; and any result may keep a print alive.
        is_plain = not any(map(p.is_opaque, nodes))
        if self.test and is_plain:
            self._rotate(self.test)
        for formal, carry in list(self.carries.items()):
            if is_plain and carry.following is formal and formal is not self.flag:
                self.constants[formal] = self.finals[formal] = self.carries.pop(formal).initial
        offenders = self._defer_checks() if is_plain else {}
        sunk = dict(self._sink_sums()) if not self.test else {}
        self._hoist()

        found = self._results(is_plain)
        self.finals.update(zip(self.carries, found, strict=False))
        ys = found[len(self.carries) :]
        for formal, check in offenders.items():
            self.outer_checks.append(check.with_inputs([self.finals[formal]]))
        for (formal, (initial, views)), *pair in zip(sunk.items(), ys[count::2], ys[count + 1 :: 2], strict=True):
            left, right = (p.reshape(x, shape=(x.shape[0] * x.shape[1], x.shape[2])) for x in pair)
            total = p.matmul(swapped(left), right)
            for view in reversed(views[:-1]):
                total = view.with_inputs([total])
            self.finals[formal] = stamp(p.add(initial, total), views[-1].origin)
        return [*map(self.finals.__getitem__, carried), *ys[:count]]

    def _rotate(self, test: Graph) -> None:
        def applied(carries: list[Node], constants: list[Node], checks: list[Node]) -> Node:
            copies = substitute(test, [*carries, *constants])
            checks += map(copies.__getitem__, test.effects)
            return copies[test.outputs[0]]

        initial, following = map(list, zip(*self.carries.values(), strict=True)) if self.carries else ([], [])
        self.flag = p.parameter(type=test.outputs[0].type)
        self.carries[self.flag] = _Carry(
            applied(initial, list(self.constants.values()), self.outer_checks),
            applied(following, list(self.constants), self.checks),
        )

    def _defer_checks(self) -> dict[Node, Node]:
        """A new carry keeps the first offender of each."""
        deferred = {p.parameter(type=check.type): check for check in self.checks}
        for formal, check in deferred.items():
            offender = stamp(p.where(p.equal(formal, 0), check.inputs[0], formal), check.origin)
            self.carries[formal] = _Carry(p.full_like(formal, 0), offender)
            if self.flag:
                first, going = self.carries[self.flag]
                passed = p.reshape_to(p.equal(offender, 0), ())
                self.carries[self.flag] = _Carry(first, stamp(p.bitwise_and(going, passed), check.origin))
        self.checks = []
        return deferred

    def _fits_for_every_step(self, nodes: list[Node]) -> bool:
        """A loop may be there to save memory."""
        held = sum(typical(x.nbytes) for x in (*self.xs, *self.body.outputs[self.node.params["carries"] :]))
        largest = max(typical(node.nbytes) for node in nodes)
        return largest <= max(self.costs.last_cache // typical(self.node.params["length"]), 8 * held)

    def _sink_sums(self) -> Iterator[tuple[Node, tuple[Node, list[Node]]]]:
        """A carry that only adds up thin products gives way to their factors, as two more ys."""
        graph = self.graph
        readers = Counter(itertools.chain(graph.outputs, *(node.inputs for node in graph.nodes)))
        for formal, (initial, total) in list(self.carries.items()):
            if total.op is not p.add or total.inputs[0] is not formal or readers[formal] + readers[total] > 2:
                continue
            views = [total.inputs[1]]
            while views[-1].op in (p.reshape, p.permute):
                views.append(views[-1].inputs[0])
            product = views[-1]
            is_thin = product.op is p.matmul and 0 < sum(typical(x.size) for x in product.inputs) <= typical(total.size)
            if is_thin and product.ndim == 2 and self._fits_for_every_step(list(product.inputs)):
                self.ys += stamp(swapped(product.inputs[0]), product.origin), product.inputs[1]
                del self.carries[formal]
                yield formal, (initial, views)

    def _hoist(self) -> None:
        """The chosen nodes become inputs of the body, which hides what lies behind them."""
        graph = self.graph
        invariant = self._depending_only_on(graph, set(self.constants))
        stepping = self._depending_only_on(graph, {*self.constants, *self.xs}) - invariant
        chosen = _worth_hoisting(graph, invariant, self.costs)
        products = [node for node in graph.nodes if node in stepping and self._is_worth_batching(node, invariant)]
        outside = {**self.constants, **self.xs}
        copies = batch(Graph(tuple(outside), (*chosen, *products)), list(outside.values()))
        self.constants.update((node, copies[node]) for node in chosen)
        self.xs.update((node, copies[node]) for node in products)

    def _depending_only_on(self, graph: Graph, found: set[Node]) -> set[Node]:
        for node in graph.nodes:
            is_safe = (
                getattr(node.op, "accepts_filler", True) and node.op.kind is not Kind.EFFECT and not p.is_opaque(node)
            )
            if is_safe and found.issuperset(node.inputs):
                found.add(node)
        return found

    def _is_worth_batching(self, node: Node, invariant: set[Node]) -> bool:
        """Whether it is a thin product of one step's inputs with a matrix, so that all the steps' are one product."""
        if node.op is not p.matmul or node.ndim != 2 or not node.size or invariant.isdisjoint(node.inputs):
            return False
        behind = ancestry([node], lambda x: x in invariant or x in self.xs)[0]
        has_starts = any(
            x.op in (p.slice_, p.update_slice) and not invariant.issuperset(x.inputs[-x.ndim :]) for x in behind
        )
        is_thin = typical(node.shape[node.inputs[0] in invariant]) <= 4 * self.costs.few_rows
        can_batch = all(x.op.kind in _BATCHABLE for x in behind) and not has_starts
        return is_thin and can_batch and self._fits_for_every_step(behind)

    def _results(self, is_plain: bool) -> list[Node]:
        whole, outside = self.graph, {**self.xs, **self.constants}
        passed = self.xs if is_plain else {}
        ys = [y for y in self.ys if y not in passed]
        outputs = (*whole.outputs[: len(self.carries)], *ys)
        needed = set(ancestry(outputs, set(whole.inputs).__contains__)[1]) if is_plain else outside
        xs, constants = ([x for x in formals if x in needed] for formals in (self.xs, self.constants))
        body = _updating_in_place(Graph((*self.carries, *xs, *constants), outputs, whole.effects), len(self.carries))
        operands = (*(x.initial for x in self.carries.values()), *map(outside.__getitem__, (*xs, *constants)))
        if not (outputs or whole.effects or self.test):
            return [self.xs[y] for y in self.ys]
        if not self.test:
            looped = scan(*operands, **{**self.node.params, "body": body, "carries": len(self.carries), "xs": len(xs)})
        elif self.flag:
            test = Graph(body.inputs, (body.inputs[list(self.carries).index(self.flag)],))
            looped = while_loop(*operands, test=test, body=body)
        else:
            own = dict(zip(self.body.inputs, self.test.inputs, strict=True))
            formals = tuple(own.get(x) or p.parameter(type=x.type) for x in (*self.carries, *constants))
            looped = while_loop(*operands, test=Graph(formals, self.test.outputs, self.test.effects), body=body)
        found = iter([stamp(x, self.node.origin) for x in p.results(looped)])
        return [*itertools.islice(found, len(self.carries)), *(passed.get(y) or next(found) for y in self.ys)]


def _prepared(body: Graph, job: Job) -> Graph:
    return expand_linear_algebra(expand_checks(inline_calls(body, job), job), job)


def _worth_hoisting(graph: Graph, invariant: set[Node], costs: CostModel) -> list[Node]:
    """The last of the invariant nodes that take real work, and are no larger than what they come from."""
    work = dict.fromkeys(graph.inputs, 0)
    source = {node: typical(node.size) for node in graph.inputs}
    for node in (node for node in graph.nodes if node in invariant):
        own = node.op.cost if node.op.kind in (Kind.SOURCE, Kind.MAP, Kind.VIEW, Kind.SELECT) else costs.cheap + 1
        work[node] = min(own + sum(map(work.__getitem__, node.inputs)), costs.cheap + 1)
        source[node] = max(map(source.__getitem__, node.inputs), default=0)

    varying = [node for node in graph.nodes if node not in invariant]
    # A transposed weight would be packed again at each step.
    chosen = {x.inputs[1] for x in varying if x.op is p.matmul and x.shape[-2] != 1 and x.inputs[1].op is p.permute}
    decoded = decodings(graph)  # which would be stored at its full width
    chosen = {node for node in chosen & invariant - decoded if node.ndim == 2 and typical(node.size) <= source[node]}
    wanted = {*graph.outputs, *(x for node in varying for x in node.inputs)}
    for node in reversed(graph.nodes):
        if node in wanted and node in invariant and node not in chosen:
            is_small = typical(node.nbytes) > 0 and typical(node.size) <= max(source[node], costs.large)
            if node.op.kind is not Kind.VIEW and work[node] > costs.cheap and is_small and node not in decoded:
                chosen.add(node)
            else:
                wanted.update(node.inputs)
    return [node for node in graph.nodes if node in chosen]


def _updating_in_place(body: Graph, carries: int) -> Graph:
    """Small writes to a carry become scatters. Small reads of it are stored, so that they can come before a write."""
    versions = versions_of(zip(body.inputs[:carries], body.outputs, strict=False))
    copies = {node: p.parameter(type=node.type) for node in body.inputs}
    for node in body.nodes:
        copy = node.with_inputs(map(copies.__getitem__, node.inputs))
        if node in versions and node.op is p.update_slice:
            copy = as_scatter(copy, accumulate=False)
        elif node.op in (p.gather, p.slice_) and not versions.isdisjoint(
            [node.inputs[0], behind_reshapes(node.inputs[0])]
        ):
            copy = p.copy(copy) if is_small_part(node, node.inputs[0]) else copy
        copies[node] = stamp(copy, node.origin)
    return body.copied_as(copies)
