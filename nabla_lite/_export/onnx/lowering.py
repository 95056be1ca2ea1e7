"""Rewrites a graph until each node is one that ONNX has an operator for, in a dtype that ONNX Runtime has it in."""

import math
from collections.abc import Callable
from typing import Any

from ...compiler import primitives as p
from ...compiler.backends.cpu.backend import host
from ...compiler.expand.complex_parts import split_complex
from ...compiler.expand.half import COMPUTES, widen_half
from ...compiler.expand.inlining import inline_calls
from ...compiler.expand.linear_algebra import expand_linear_algebra
from ...compiler.ir import (
    BOOL,
    FLOAT32,
    HALVES,
    INT64,
    UINT64,
    Graph,
    Kind,
    Node,
    Primitive,
    Type,
    is_symbolic,
    rewrite,
)
from ...compiler.pipeline import new_job
from ...compiler.primitives.aliases import composite
from ...compiler.primitives.fourier import fft
from ...compiler.primitives.windows import along, every
from ...compiler.simplify.algebra import simplify
from ...compiler.simplify.cse import merge_common_subexpressions
from .formulas import FORMULAS, with_one_index

# One of ONNX's operators, as a node of ours
operator = Primitive("operator", Kind.SELECT, infer=lambda *_, type, **__: type, numpy=NotImplemented)

_LOGIC = (p.bitwise_and, p.bitwise_or, p.bitwise_xor, p.bitwise_not)
_ORDERS = ("less", "less_equal", "maximum", "minimum", "max", "min", "sort", "argsort")


def lowered(graph: Graph) -> Graph:
    job = new_job(host())
    graph = rewrite(expand_linear_algebra(inline_calls(graph, job), job), _fourier)
    graph = simplify(widen_half(split_complex(graph, job), job), job)
    for rule in (_widened, _own_operator, _formula, with_one_index):
        graph = rewrite(graph, rule)
    return merge_common_subexpressions(simplify(rewrite(simplify(graph, job), _widened), job), job)


def _apply(name: str, type: Type, *operands: Node, **attributes: Any) -> Node:
    return operator(*operands, name=name, type=type, attributes=tuple(attributes.items()))


def _formula(node: Node) -> Node:
    formula: Callable[..., Node | None] | None = FORMULAS.get(node.op.name)
    return (formula and formula(*node.inputs, **node.params)) or node


def _widened(node: Node) -> Node:
    """Integers and bools are worked on as int64. For uint64, flipping the top bit gives the same order."""
    if node.op.kind not in COMPUTES or node.op in (p.cast, p.copy) or (node.op in _LOGIC and node.dtype == BOOL):
        return node
    first = int(node.op is p.where)
    dtype = node.inputs[first].dtype
    if dtype in HALVES:
        wide = (p.convert(x, FLOAT32) if x.dtype == dtype else x for x in node.inputs)
        return p.convert(node.op(*wide, **node.params), node.dtype)
    if (
        dtype.kind == "f"
        or dtype == INT64
        or (dtype == UINT64 and node.op.name in ("floor_divide", "remainder", "shift_right", "abs", "sign"))
    ):
        return node
    flips = dtype == UINT64 and (node.op.name in _ORDERS or node.params.get("accumulate") == "max")

    def flipped(x: Node) -> Node:
        return p.bitwise_xor(x, -(2**63)) if flips else x

    operands = [
        flipped(p.convert(x, INT64)) if n >= first and x.dtype == dtype else x for n, x in enumerate(node.inputs)
    ]
    result = node.op(*operands, **node.params)
    return p.convert(flipped(result) if node.dtype == dtype else result, node.dtype)


def _own_operator(node: Node) -> Node:
    if node.op is p.conv:
        return _convolution(node)
    if node.op is composite:
        return _apply(node.params["name"], node.type, *node.inputs[1:], **dict(node.params["attributes"]))
    return node


def _swapped(x: Node) -> Node:
    return p.permute(x, axes=(1, 0, *range(2, x.ndim)))


def _convolution(node: Node) -> Node:
    """The permutations cancel those that the layer made."""
    (x, w), steps, dilations, before = node.inputs, *(node.params[name] for name in ("steps", "dilations", "before"))
    (groups, examples, outputs, *lengths), channels = node.shape, x.shape[2]
    images = p.reshape_to(_swapped(x), (examples, groups * channels, *x.shape[3:]))
    spans = [(size - 1) * gap + 1 for size, gap in zip(w.shape[3:], dilations, strict=True)]
    after = list(map(_padding_after, x.shape[3:], spans, steps, before, lengths))
    if None in after:
        images = p.framed(
            images, 2, before, [(n - 1) * s + span for n, s, span in zip(lengths, steps, spans, strict=True)]
        )
        before = after = [0] * len(steps)
    kernel = p.reshape_to(w, (groups * outputs, *w.shape[2:]))
    type = Type((examples, groups * outputs, *lengths), node.dtype)
    result = _apply(
        "Conv", type, images, kernel, group=groups, strides=steps, dilations=dilations, pads=(*before, *after)
    )
    return _swapped(p.reshape_to(result, (examples, groups, outputs, *lengths)))


def _padding_after(length: int, span: int, step: int, before: int, count: int) -> int | None:
    if is_symbolic(before) or is_symbolic(span) or before < 0:
        return None
    return next((n for n in (before, *range(span + step)) if (length + before + n - span) // step + 1 == count), None)


def _fourier(node: Node) -> Node:
    """Each kind is ONNX's whole complex transform, whose inverse divides by the length."""
    if node.op is not fft:
        return node
    (x,), (axis, kind, samples, inverse) = node.inputs, (node.params[n] for n in ("axis", "kind", "samples", "inverse"))
    x = p.convert(x, x.dtype.complex)
    if kind == "to_real" and samples > 2:
        mirrored = p.conjugate(every(p.framed(x, axis, [-1], [(samples - 1) // 2]), axis, -1))
        x = p.concat(x, mirrored, axis=axis, starts=(0, x.shape[axis]))
    lines = (math.prod(x.shape[:axis]), samples, math.prod(x.shape[axis + 1 :]), 1)
    pairs = p.concat(*(p.reshape_to(part(x), lines) for part in (p.real, p.imag)), axis=3, starts=(0, 1))
    pairs = _apply("DFT", pairs.type, pairs, p.full((), samples, INT64), p.full((), 1, INT64), inverse=int(inverse))
    pairs = p.multiply(pairs, samples) if inverse else pairs
    real, imag = (p.reshape_to(p.framed(pairs, 3, [-n], [1]), along(node.shape, axis, samples)) for n in range(2))
    return real if kind == "to_real" else p.framed(p.from_parts(real, imag), axis, [0], [node.shape[axis]])
