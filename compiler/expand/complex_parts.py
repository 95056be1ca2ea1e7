"""Scalar replacement of complex numbers: each becomes two real values, which then fuse like any others.

    before:  z: c64[n] = a * b
    after:   re = a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1]      im = ...      z: f32[n, 2] = stack(re, im)

Inputs, outputs and the operands of regions keep the parts side by side, along a new last axis, as NumPy has them in
memory. No later pass, and no back end, knows of complex numbers.
"""

from collections.abc import Sequence
from typing import Any

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Kind, Node, Type, stamp, substitute
from ..primitives.formulas import Formula
from ..regions.callback import callback
from .complex_math import FUNCTIONS

Parts = tuple[Node, Node]


def split_complex(graph: Graph, job: Job) -> Graph:
    has_complex = any(_is_complex(x) for node in (*graph.inputs, *graph.nodes) for x in _types(node))
    return _Splitter(graph).graph if has_complex else graph


def _is_complex(value: Node | Type) -> bool:
    return value.dtype.kind == "c"


def _types(node: Node) -> Sequence[Type]:
    return p.result_types(node) if isinstance(node.op, p.Region) else [node.type]


def _are_complex(node: Node) -> tuple[bool, ...]:
    """For each operand, and then each result."""
    return (*map(_is_complex, node.inputs), *map(_is_complex, _types(node)))


def _in_memory(type: Type) -> Type:
    return Type((*type.shape, 2), type.dtype.real) if _is_complex(type) else type


def _parts_of(pairs: Node) -> Parts:
    real, imag = (p.reshape(p.framed(pairs, pairs.ndim - 1, [-n], [1]), shape=pairs.shape[:-1]) for n in range(2))
    return real, imag


def _interleaved(*parts: Node) -> Node:
    return p.concat(*(p.reshape(x, shape=(*x.shape, 1)) for x in parts), axis=parts[0].ndim, starts=(0, 1))


def _on_pairs(body: Graph) -> Graph:
    """Only its ends change. The rest is split when the body goes through the passes itself."""
    inputs = tuple(Node(p.parameter, (), {"type": type}, type) for type in (_in_memory(x.type) for x in body.inputs))
    given = [p.from_parts(*_parts_of(x)) if _is_complex(old) else x for x, old in zip(inputs, body.inputs, strict=True)]
    inner = body.copied_as(substitute(body, given))
    outputs = (stamp(_interleaved(p.real(x), p.imag(x)), x.origin) if _is_complex(x) else x for x in inner.outputs)
    return Graph(inputs, tuple(outputs), inner.effects)


def _is_zero(node: Node) -> bool:
    while node.op.kind is Kind.VIEW:
        node = node.inputs[0]
    return bool(p.constant(node) == 0)


def _apart(part: Node) -> Node:
    """A matmul reads its operands many times, so one that lies between the other part's elements is copied out."""
    source = part
    while source.op in (p.reshape, p.permute):
        source = source.inputs[0]
    return p.copy(part) if source.op is p.slice_ and source.inputs[0].shape[-1] == 2 else part


class _Splitter:
    def __init__(self, graph: Graph) -> None:
        self.copies: dict[Node, Node] = {}  # of a complex node, its pairs, if it has been given any
        self.parts: dict[Node, Parts] = {}
        for node in graph.inputs:
            self.note(node, Node(p.parameter, (), {"type": _in_memory(node.type)}, _in_memory(node.type)))
        for node in graph.nodes:
            self.note(node, self.rewritten(node))
        self.graph = graph.copied_as({x: self.whole(x) for x in (*graph.inputs, *graph.outputs, *graph.effects)})

    def note(self, node: Node, new: Node | Parts) -> None:
        if isinstance(new, Node):
            self.copies[node] = stamp(new, node.origin)
        if _is_complex(node):
            real, imag = _parts_of(new) if isinstance(new, Node) else new
            self.parts[node] = stamp(real, node.origin), stamp(imag, node.origin)

    def whole(self, node: Node) -> Node:
        if node not in self.copies:
            self.copies[node] = stamp(_interleaved(*self.parts[node]), node.origin)
        return self.copies[node]

    def rewritten(self, node: Node) -> Node | Parts:
        op, first = node.op, node.inputs[0] if node.inputs else node
        if op is p.result:
            return op(self.copies[first], **node.params)
        if not any(_are_complex(node)):
            return node.with_inputs(map(self.copies.__getitem__, node.inputs))
        if op.kind is Kind.REGION:
            return op(*map(self.whole, node.inputs), **self.region_params(node))
        if op is p.reshape and first in self.copies:
            return p.reshape(self.copies[first], shape=(*node.shape, 2))
        if op is p.reduce_sum and first in self.copies and node.ndim - 1 not in node.params["axes"]:
            return op(self.copies[first], **node.params)
        if op in (p.real, p.imag):
            return self.parts[first][op is p.imag]
        if op is p.from_parts:
            return self.copies[first], self.copies[node.inputs[1]]
        if op is p.cast:
            return self.cast(first, node)
        if op.kind is Kind.SOURCE:
            return self.source(node)
        if op in (p.equal, p.not_equal):
            return (p.bitwise_and if op is p.equal else p.bitwise_or)(*self.each_part(node))
        if op.kind is Kind.MATMUL:
            return self.product(node)
        if op is p.divide and _is_zero((divisor := self.parts[node.inputs[1]])[1]):
            return p.divide(self.parts[first][0], divisor[0]), p.divide(self.parts[first][1], divisor[0])
        if op in FUNCTIONS:
            real, imag = FUNCTIONS[op](*(Formula(part) for x in node.inputs for part in self.parts[x]))
            return real.node, imag.node
        return self.each_part(node)

    def each_part(self, node: Node) -> Parts:
        """For what only moves or adds elements."""
        sides = zip(*(self.parts.get(x) or [self.copies[x]] * 2 for x in node.inputs), strict=True)
        real, imag = (node.op(*operands, **node.params) for operands in sides)
        return real, imag

    def region_params(self, node: Node) -> dict[str, Any]:
        params = {name: _on_pairs(x) if isinstance(x, Graph) else x for name, x in node.params.items()}
        if "types" in params:
            params["types"] = tuple(map(_in_memory, node.params["types"]))
        if node.op is callback:
            params["are_pairs"] = _are_complex(node)
        return params

    def source(self, node: Node) -> Parts:
        type = Type(node.shape, node.dtype.real)
        if (number := p.constant(node)) is not None:
            return p.full(type.shape, number.real, type.dtype), p.full(type.shape, number.imag, type.dtype)
        return node.op(**{**node.params, "type": type}), p.full(type.shape, 0, type.dtype)

    def cast(self, x: Node, node: Node) -> Node | Parts:
        if not _is_complex(x):
            return p.convert(self.copies[x], node.dtype.real), p.full(node.shape, 0, node.dtype.real)
        real, imag = (p.convert(part, node.dtype.real) for part in self.parts[x])
        return (real, imag) if _is_complex(node) else p.bitwise_or(real, imag)

    def product(self, node: Node) -> Parts:
        """Four real ones, or two if an operand was real."""
        (a, b), (c, d) = (map(_apart, self.parts[x]) for x in node.inputs)

        def times(x: Node, y: Node) -> Node:
            return node.op(x, y, **node.params)

        if _is_zero(b) or _is_zero(d):
            return times(a, c), times(a, d) if _is_zero(b) else times(b, c)
        return p.subtract(times(a, c), times(b, d)), p.add(times(a, d), times(b, c))
