"""Turns a loop, a branch or a callback into steps of the program, with double buffering for a loop's carries.

    before:  carry = scan(f, initial, xs)
    after:   point the cursors; repeat { the kernels of f; swap the carries' cursors; advance the cursor in xs }

A *cursor* is a buffer with no memory of its own, which the program points at others. Moving on to the next step thus
copies nothing.
"""

from collections.abc import Callable, Sequence

from .. import primitives as p
from ..expand.predicated_updates import verdict
from ..ir import BOOL, UINT64, Graph, Node
from ..loops.ir import Buffer
from ..loops.program import Branch, Callback, Loop, Point, Step, Verdict
from ..regions.branches import cond, while_loop
from ..regions.scan import parts, scan

# (graph, the buffers of its inputs, the buffers that its outputs must go to) -> steps
LowerBody = Callable[[Graph, Sequence[Buffer], Sequence[Buffer]], tuple[Step, ...]]


def _cursor(node: Node) -> Buffer:
    return Buffer(node.dtype, node.size, is_cursor=True, holds=node)


def _window(buffer: Buffer, start: int) -> Buffer:
    return Buffer(buffer.dtype, 0, base=buffer, start=start)


class _Carries:
    """Each is read through one cursor and written through another. The first step reads the operand itself, and after
    that two temporaries take turns."""

    def __init__(self, initial: Sequence[Buffer], body: Graph) -> None:
        self.current, self.next, spare = (list(map(_cursor, body.inputs[: len(initial)])) for _ in range(3))
        self.cursors = (*self.current, *self.next, *spare)
        self.first = (*initial, *(Buffer(x.dtype, x.size) for x in (*initial, *initial)))
        self.following = (*self.next, *spare, *self.next)

    def copy_out(self, node: Node, outputs: Sequence[Buffer], lower_body: LowerBody) -> tuple[Step, ...]:
        values = tuple(p.parameter(type=type) for type in p.result_types(node)[: len(self.current)])
        return lower_body(Graph(values, values), self.current, outputs[: len(values)])


def lower_region(node: Node, inputs: Sequence[Buffer], outputs: Sequence[Buffer], lower_body: LowerBody) -> Step:
    if node.op is scan:
        return _scan(node, inputs, outputs, lower_body)
    if node.op is while_loop:
        return _while(node, inputs, outputs, lower_body)
    if node.op is cond:
        if_true, if_false = (lower_body(node.params[name], inputs[1:], outputs) for name in ("if_true", "if_false"))
        return Branch(inputs[0], if_true, if_false, node)
    if node.op is verdict:
        return Verdict(outputs[0], node)
    types = (*(operand.type for operand in node.inputs), *p.result_types(node))
    return Callback(tuple(inputs), tuple(outputs), Buffer(UINT64, 1), node, node.op, node.params, types)


def _scan(node: Node, inputs: Sequence[Buffer], outputs: Sequence[Buffer], lower_body: LowerBody) -> Step:
    length, backwards = node.params["length"], node.params["reverse"]
    initial, xs, constants = parts(inputs, node.params)
    graph: Graph = node.params["body"]
    carries, stacked = _Carries(initial, graph), [*xs, *outputs[len(initial) :]]
    rows = list(map(_cursor, (*parts(graph.inputs, node.params)[1], *graph.outputs[len(initial) :])))
    first = [
        _window(whole, whole.size - row.size if backwards else 0) for whole, row in zip(stacked, rows, strict=True)
    ]
    following = [_window(row, -row.size if backwards else row.size) for row in rows]

    body = lower_body(graph, [*carries.current, *rows[: len(xs)], *constants], [*carries.next, *rows[len(xs) :]])
    cursors = (*carries.cursors, *rows)
    advance = Point(cursors, (*carries.following, *following))
    finish = carries.copy_out(node, outputs, lower_body)
    return Loop(Point(cursors, (*carries.first, *first)), (*body, advance), finish, node, times=length)


def _while(node: Node, inputs: Sequence[Buffer], outputs: Sequence[Buffer], lower_body: LowerBody) -> Step:
    carries, flag = _Carries(inputs[: len(outputs)], node.params["body"]), Buffer(BOOL, 1)
    values = [*carries.current, *inputs[len(outputs) :]]
    test = lower_body(node.params["test"], values, [flag])
    body = (*lower_body(node.params["body"], values, carries.next), Point(carries.cursors, carries.following))
    finish = carries.copy_out(node, outputs, lower_body)
    return Loop(Point(carries.cursors, carries.first), body, finish, node, test=test, flag=flag)
