"""Turns a loop, a branch or a callback into steps of the program, with double buffering for a loop's carries.

    before:  carry = scan(f, initial, xs)
    after:   point the cursors; repeat { the kernels of f; swap the carries' cursors; advance the cursor in xs }

A *cursor* is a buffer with no memory of its own, which the program points at others. Moving on to the next step thus
copies nothing. A carry of which a step writes only a part is updated in place. A loop whose kernels each have only
one tile becomes one kernel.
"""

import itertools
from collections.abc import Sequence

from .. import primitives as p
from ..backend import Job
from ..expand.predicated_updates import verdict
from ..ir import BOOL, UINT64, Graph, Kind, Node, typical
from ..loops.index import ZERO, Var
from ..loops.ir import Buffer, Kernel, Recurrence
from ..loops.program import Branch, Callback, Loop, Point, Step, Update, Verdict, last_home
from ..regions.branches import cond, while_loop
from ..regions.routines import Routine
from ..regions.scan import parts, scan
from .routines import routine_kernel


def lower_region(node: Node, inputs: Sequence[Buffer], outputs: Sequence[Buffer], job: Job) -> list[Step]:
    if node.op in (scan, while_loop):
        return _LoopLowering(node, inputs, outputs, job).steps()
    if node.op is cond:
        return _branch(node, inputs, outputs, job)
    if isinstance(node.op, Routine) and job.backend.runs_routines:
        updated = ((source, x) for source, x in zip(node.params["sources"], outputs, strict=True) if source is not None)
        copies = (_copy(node.inputs[source], inputs[source], result, job) for source, result in updated)
        return [*itertools.chain(*copies), routine_kernel(node, inputs, outputs, job)]
    if node.op is verdict:
        return [Verdict(outputs[0], node)]
    types = (*(operand.type for operand in node.inputs), *p.result_types(node))
    return [Callback(tuple(inputs), tuple(outputs), Buffer(UINT64, 1), node, node.op, node.params, types)]


def _copy(like: Node, source: Buffer, target: Buffer, job: Job) -> tuple[Step, ...]:
    """One that donation may spare."""
    value = (p.parameter(type=like.type),)
    return job.lower_body(Graph(value, value), [source], [target]).steps


def _branch(node: Node, inputs: Sequence[Buffer], outputs: Sequence[Buffer], job: Job) -> list[Step]:
    """An operand that one side leaves mostly as it is, and that the other can overwrite, is updated in place."""
    bodies, (flag, *operands) = [node.params["if_true"], node.params["if_false"]], inputs
    olds = {
        body.inputs.index(old): new
        for body in bodies
        for new, old in enumerate(map(_scattered_into, body.outputs))
        if old in body.inputs and typical(old.size) >= job.costs.large // 16
    }
    if olds and len(set(olds.values())) == len(olds):
        aliases = [Buffer(x.dtype, x.size, is_local=job.is_body) if n in olds else x for n, x in enumerate(operands)]
        updates = [Update(old, new, True) for old, new in olds.items()]
        sides = [job.lower_body(body, aliases, outputs, updates) for body in bodies]
        if all(outputs[new] in side.overwrites for side in sides for new in olds.values()):
            job.homes.update((aliases[old], outputs[new]) for old, new in olds.items())
            copies = (_copy(node.inputs[1 + old], operands[old], outputs[new], job) for old, new in olds.items())
            return [*itertools.chain(*copies), Branch(flag, sides[0].steps, sides[1].steps, node)]
    if_true, if_false = (job.lower_body(body, operands, outputs).steps for body in bodies)
    return [Branch(flag, if_true, if_false, node)]


def _scattered_into(node: Node) -> Node:
    while node.op is p.scatter or node.op.kind is Kind.ALIAS:
        node = node.inputs[0]
    return node


def _cursor(node: Node) -> Buffer:
    return Buffer(node.dtype, node.size, is_cursor=True, holds=node)


def _window(buffer: Buffer, start: int) -> Buffer:
    return Buffer(buffer.dtype, 0, base=buffer, start=start)


class _LoopLowering:
    """Each carry is read through one cursor, and written through another."""

    def __init__(self, node: Node, inputs: Sequence[Buffer], outputs: Sequence[Buffer], job: Job) -> None:
        graph: Graph = node.params["body"]
        params = node.params if node.op is scan else {"carries": len(outputs), "xs": 0}
        (self.carried, steps, _), (self.initial, xs, constants) = parts(graph.inputs, params), parts(inputs, params)
        count, self.node, self.job, self.times = len(self.carried), node, job, node.params.get("length", 0)
        self.final, self.stacked = outputs[:count], [*xs, *outputs[count:]]
        self.current, self.next = (list(map(_cursor, self.carried)) for _ in range(2))
        self.rows = list(map(_cursor, (*steps, *graph.outputs[count:])))

        values = [*self.current, *self.rows[: len(xs)], *constants]
        body = job.lower_body(
            graph, values, [*self.next, *self.rows[len(xs) :]], [Update(n, n, True) for n in range(count)]
        )
        self.body, self.test, self.flag = body.steps, tuple[Step, ...](), None
        self.in_place = [n for n, x in enumerate(self.next) if x in body.overwrites and body.overwrites[x].is_partial]
        self.others = [n for n in range(count) if n not in self.in_place]
        if test := node.params.get("test"):
            self.flag = dict(zip(test.inputs, self.current, strict=False)).get(test.outputs[0])
            if self.flag is None or test.effects:
                self.flag = Buffer(BOOL, 1)
                self.test = job.lower_body(test, values, [self.flag]).steps

    def steps(self) -> list[Step]:
        if not self.test and self._is_small(self.body):
            copies = self._copies(self.others, self.next, self.current)
            if self._is_small(copies):
                return self._in_one_kernel([step for step in (*self.body, *copies) if isinstance(step, Kernel)])
        return self._double_buffered()

    def _is_small(self, steps: Sequence[Step]) -> bool:
        is_small = all(isinstance(step, Kernel) and not step.grid and not step.grid_stride for step in steps)
        return is_small and len(steps) <= self.job.costs.most_kernels_in_a_step and bool(self.body)

    def _copies(self, chosen: Sequence[int], sources: Sequence[Buffer], targets: Sequence[Buffer]) -> list[Step]:
        values = tuple(p.parameter(type=self.carried[n].type) for n in chosen)
        ends = ([buffers[n] for n in chosen] for buffers in (sources, targets))
        return list(self.job.lower_body(Graph(values, values), *ends).steps) if values else []

    def _copies_in(self, others: Sequence[int] = ()) -> list[Step]:
        """A carry that is updated in place lives where it is to end. Donation may spare the copy."""
        alone = (_copy(self.carried[n], self.initial[n], self.final[n], self.job) for n in self.in_place)
        return [*itertools.chain(*alone), *self._copies(others, self.initial, self.final)]

    def _row_windows(self, steps: int) -> tuple[list[Buffer], list[Buffer]]:
        """Where the rows' cursors begin, and where they are so many steps later."""
        backwards, pairs = self.node.params.get("reverse"), zip(self.stacked, self.rows, strict=True)
        first = [_window(whole, whole.size - row.size if backwards else 0) for whole, row in pairs]
        return first, [_window(row, row.size * (-steps if backwards else steps)) for row in self.rows]

    def _homes(self) -> list[Buffer]:
        return [x if n in self.in_place else Buffer(x.dtype, x.size) for n, x in enumerate(self.final)]

    def _double_buffered(self) -> list[Step]:
        """The first step reads the operand itself, and after that two temporaries take turns."""
        spare, (first, following) = list(map(_cursor, self.carried)), self._row_windows(1)
        cursors = (*self.current, *self.next, *spare, *self.rows)
        initial = [self.final[n] if n in self.in_place else x for n, x in enumerate(self.initial)]
        start = Point(cursors, (*initial, *self._homes(), *self._homes(), *first))
        body = (*self.body, Point(cursors, (*self.next, *spare, *self.next, *following)))
        finish = tuple(self._copies(self.others, self.current, self.final))
        return [*self._copies_in(), Loop(start, body, finish, self.node, self.times, self.test, self.flag)]

    def _moves(self, kernels: list[Kernel]) -> dict[Buffer, int | None]:
        """How far each cursor goes at a step. A temporary that donation has put in a cursor's memory goes with it."""
        moves: dict[Buffer, int | None] = {x: 0 for n in self.others for x in (self.current[n], self.next[n])}
        moves |= {x: None for n in self.in_place for x in (self.current[n], self.next[n])}
        moves |= {row: window.start for row, window in zip(self.rows, self._row_windows(1)[1], strict=True)}
        for guest in (x.whole for kernel in kernels for x in kernel.arguments if x.whole in self.job.homes):
            if (home := last_home(guest, self.job.homes)) in moves:
                moves[guest] = moves[home] = moves[home] or None
        return moves

    def _in_one_kernel(self, kernels: list[Kernel]) -> list[Step]:
        costs, stages = self.job.costs, tuple(stage for kernel in kernels for stage in kernel.stages)
        at_once = max(1, costs.work_between_polls // sum(typical(x.work) + costs.stage_work for x in kernels))
        first, following = self._row_windows(at_once := min(at_once, costs.most_steps_at_once))
        loop = Recurrence(Var(1), ZERO, 1, stages, tuple(self._moves(kernels).items()), self.flag, tuple(self.current))
        kernel = Kernel((), stages, tuple(node for x in kernels for node in x.nodes), grid_stride=loop)
        start = Point((*self.current, *self.next, *self.rows), (*self.final, *self._homes(), *first))
        body = (kernel, Point(tuple(self.rows), tuple(following)))
        return [*self._copies_in(self.others), Loop(start, body, (), self.node, self.times, (), self.flag, at_once)]
