"""The convolution, over any number of axes. Both of its gradients are convolutions too.

    conv(x, w)[group, n, o, y] = sum over c and k of w[group, o, c, k] * x[group, n, c, y*step + k*dilation - before]

`x` is zero outside its bounds, and the result has `lengths` along those axes. `expand/im2col.py` lowers it.
"""

import itertools
import math
from functools import reduce

import numpy as np

from ..ir import Array, Kind, Lengths, Node, Primitive, Type, full, require, typical
from ..ir.dtypes import widest
from .elementwise import add, conjugate
from .shapes import lifted, permute, reshape_to
from .windows import along, every, framed, overlap_add

SPACE = 3  # the first axis that the kernel slides along
_DEEP = 32  # channels to sum over, from which the products cost more than storing them


def _type(x: Node, w: Node, *, steps: Lengths, dilations: Lengths, before: Lengths, lengths: Lengths) -> Type:
    require(x.dtype == w.dtype and x.dtype.kind in "iufc", "the operands must be numbers of one dtype")
    require({len(steps), len(dilations), len(before), len(lengths)} == {x.ndim - SPACE, w.ndim - SPACE}, "ranks differ")
    require(x.shape[0] == w.shape[0] and x.shape[2] == w.shape[2], "the groups or the channels differ")
    return Type((*x.shape[:2], w.shape[1], *lengths), x.dtype)


def _numpy(x: Array, w: Array, *, steps: Lengths, dilations: Lengths, before: Lengths, lengths: Lengths) -> Array:
    total = np.zeros((*x.shape[:2], w.shape[1], *lengths), widest(x.dtype))
    bordered = np.pad(x.astype(total.dtype), [(0, 0)] * SPACE + [(0, 1)] * len(steps))  # index -1 finds a zero
    for tap in np.ndindex(w.shape[SPACE:]):
        at = [
            np.arange(n) * s + k * d - b for n, s, k, d, b in zip(lengths, steps, tap, dilations, before, strict=True)
        ]
        at = [np.where((i >= 0) & (i < length), i, -1) for i, length in zip(at, x.shape[SPACE:], strict=True)]
        weights = w[(..., *tap)].copy()  # einsum takes a broadcast factor out of its sum, which may then overflow
        total += np.einsum("gnc...,goc->gno...", bordered[(..., *np.ix_(*at))], weights)
    return total.astype(x.dtype)


def _swapped(x: Node) -> Node:
    return permute(x, axes=(0, 2, 1, *range(SPACE, x.ndim)))


def _spread(w: Node, axis: int, dilation: int) -> Node:
    """With zeros between the taps."""
    spaced = framed(reshape_to(w, along(w.shape, axis, w.shape[axis], 1)), axis + 1, [0], [dilation])
    joined = reshape_to(spaced, along(w.shape, axis, w.shape[axis] * dilation))
    return framed(joined, axis, [0], [(w.shape[axis] - 1) * dilation + 1])


def transposed_conv(g: Node, w: Node, *, steps: Lengths, dilations: Lengths, before: Lengths, lengths: Lengths) -> Node:
    """The gradient of an `x` that has `lengths`."""
    has_even_phases = all(size <= step or size % step == 0 for size, step in zip(w.shape[SPACE:], steps, strict=True))
    method = _by_phases if has_even_phases or typical(w.shape[1]) < _DEEP else _by_overlap_add
    return method(g, w, steps, dilations, before, lengths)


def _by_overlap_add(g: Node, w: Node, steps: Lengths, dilations: Lengths, before: Lengths, lengths: Lengths) -> Node:
    """Col2im: one matmul gives each position's gradient of its window, and the windows are added up."""
    (groups, outputs, channels, *taps), counts, rank = w.shape, g.shape[SPACE:], len(steps)
    ones, w = (1,) * rank, permute(w, axes=(0, *range(SPACE, w.ndim), 2, 1))
    w = reshape_to(w, (groups, math.prod(taps) * channels, outputs, *ones))
    parts = conv(g, w, steps=ones, dilations=ones, before=(0,) * rank, lengths=counts)
    pairs = itertools.chain.from_iterable((SPACE + rank + n, 2 + n) for n in range(rank))
    parts = permute(reshape_to(parts, (*g.shape[:2], *taps, channels, *counts)), axes=(0, 1, 2 + rank, *pairs))
    for n, axis in enumerate(range(SPACE, g.ndim)):
        parts = _spread(parts, axis + 1, dilations[n])
        parts = overlap_add(parts, axis, steps[n], (counts[n] - 1) * steps[n] + parts.shape[axis + 1])
    return framed(parts, SPACE, [-n for n in before], lengths)


def _by_phases(g: Node, w: Node, steps: Lengths, dilations: Lengths, before: Lengths, lengths: Lengths) -> Node:
    """A convolution of `g` with the kernel turned round.

    With a step of s, a position meets only every s-th tap. So the kernel is split into s phases, which become channels,
    and their results are interleaved. That spares the work on the zeros that spreading `g` out would bring.
    """
    (groups, outputs, channels), rank = w.shape[:SPACE], len(steps)
    for n in reversed(range(rank)):
        axis = SPACE + n
        w = _spread(w, axis, dilations[n]) if steps[n] > 1 else w
        taps, phases = -(-w.shape[axis] // steps[n]), min(steps[n], w.shape[axis])
        w = every(reshape_to(framed(w, axis, [0], [taps * phases]), along(w.shape, axis, taps, phases)), axis, -1)
    sizes, all_phases = w.shape[SPACE::2], w.shape[SPACE + 1 :: 2]
    w = permute(w, axes=(0, 2, *range(SPACE + 1, w.ndim, 2), 1, *range(SPACE, w.ndim, 2)))
    w = reshape_to(w, (groups, channels * math.prod(all_phases), outputs, *sizes))

    dilations = tuple(dilation if step == 1 else 1 for dilation, step in zip(dilations, steps, strict=True))
    skipped, extra = zip(*map(divmod, before, steps), strict=True)
    counts = tuple(-(-(length + n) // step) for length, n, step in zip(lengths, extra, steps, strict=True))
    reach = tuple((size - 1) * dilation - n for size, dilation, n in zip(sizes, dilations, skipped, strict=True))
    result = conv(g, w, steps=(1,) * rank, dilations=dilations, before=reach, lengths=counts)

    leading = (groups, g.shape[1], channels)
    result = framed(reshape_to(result, (*leading, *all_phases, *counts)), SPACE, [0] * rank, steps)
    pairs = itertools.chain.from_iterable((SPACE + rank + n, SPACE + n) for n in range(rank))
    result = permute(result, axes=(*range(SPACE), *pairs))
    result = reshape_to(result, (*leading, *(count * step for count, step in zip(counts, steps, strict=True))))
    return framed(result, SPACE, [-n for n in extra], lengths)


def _jvp(node: Node, dx: Node | None, dw: Node | None) -> Node:
    x, w = node.inputs
    return reduce(add, filter(None, [dx and conv(dx, w, **node.params), dw and conv(x, dw, **node.params)]))


def _transpose(node: Node, g: Node, position: int) -> Node:
    (x, w), params, wanted = node.inputs, node.params, node.inputs[position]
    if not (g.size and wanted.size):
        return full(wanted.shape, 0, g.dtype)
    if position == 0:
        return transposed_conv(g, conjugate(w), **{**params, "lengths": x.shape[SPACE:]})
    # The taps and the positions change roles, and so do the examples and the channels.
    roles = {"steps": params["dilations"], "dilations": params["steps"], "lengths": w.shape[SPACE:]}
    return _swapped(conv(_swapped(conjugate(x)), _swapped(g), **{**params, **roles}))


def _batch(node: Node, x: Node, w: Node) -> Node:
    """The lanes become more examples if they share the kernel, and else more groups."""
    size, groups = x.shape[0] if x.ndim > node.ndim else w.shape[0], node.shape[0]
    if w.ndim == node.ndim:
        order = (1, 0, *range(2, x.ndim))
        examples = reshape_to(permute(x, axes=order), (groups, size * x.shape[2], *x.shape[3:]))
        return permute(reshape_to(conv(examples, w, **node.params), (groups, size, *node.shape[1:])), axes=order)
    grouped = (reshape_to(operand, (size * groups, *operand.shape[2:])) for operand in lifted(node, (x, w)))
    return reshape_to(conv(*grouped, **node.params), (size, *node.shape))


conv: Primitive = Primitive("conv", Kind.MATMUL, _type, _numpy, _jvp, _transpose, batch=_batch)
