"""Padding in place: the kernel that makes an image writes it straight into the middle of its padded buffer.

before:  y = relu(conv(x))       z = pad(y)                  a kernel that copies all of y
after:   z[1:-1, 1:-1] = relu(conv(x))      z[border] = 0    one that writes only the border
"""

from collections.abc import Container, Sequence

from .. import primitives as p
from ..costs import CostModel
from ..ir import Kind, Node, is_symbolic, typical
from ..loops.elements import Elements, Indices
from ..loops.index import ZERO, flatten
from .definitions import Body, Definition


class Interior(Definition):
    """`node` holds `pad` with its `axes` in that order. Others have length 1."""

    is_partial = True

    def __init__(self, node: Node, pad: Node, axes: Sequence[int]) -> None:
        _, self.part, *starts = pad.inputs
        super().__init__(node, tuple(self.part.shape[axis] for axis in axes))
        self.own_axes, self.whole = list(axes), [pad.shape[axis] for axis in axes]
        self.starts = [int(p.constant(starts[axis])) for axis in axes]

    def body(self, elements: Elements, index: Indices) -> Body:
        own = dict(zip(self.own_axes, index, strict=True))
        value = elements.read(self.part, tuple(own.get(axis, ZERO) for axis in range(self.part.ndim)))
        return [value], flatten([i + start for i, start in zip(index, self.starts, strict=True)], self.whole)


class Border(Definition):
    """Both ends of one axis."""

    fuses = False

    def __init__(self, interior: Interior, fill: Node, axis: int) -> None:
        self.interior, self.fill, self.axis = interior, fill, axis
        self.width = interior.whole[axis] - interior.shape[axis]
        super().__init__(interior.node, (*interior.whole[:axis], self.width, *interior.whole[axis + 1 :]))

    def body(self, elements: Elements, index: Indices) -> Body:
        at, interior = list(index), self.interior
        is_after = (at[self.axis] + (self.width - interior.starts[self.axis])) // self.width
        at[self.axis] += is_after * interior.shape[self.axis]
        return [elements.read(self.fill, (ZERO,) * self.fill.ndim)], flatten(at, interior.whole)


def _long_axes(node: Node) -> list[int]:
    return [axis for axis, length in enumerate(node.shape) if length != 1]


def padded_in_place(node: Node, stored: Container[Node], costs: CostModel) -> list[Definition]:
    """If `node` is a large image that this program computes, with a thin border around all but its last axis."""
    pad, axes = node, _long_axes(node)
    while pad.op in (p.copy, p.permute, p.reshape) and pad.inputs[0] not in stored:
        (inner,), outer = pad.inputs, _long_axes(pad)
        if pad.op is p.permute:
            axes = [pad.params["axes"][axis] for axis in axes]
        elif [pad.shape[axis] for axis in outer] == [inner.shape[axis] for axis in _long_axes(inner)]:
            axes = [_long_axes(inner)[outer.index(axis)] for axis in axes]
        else:
            return []
        pad = inner
    if pad.op is not p.update_slice or not costs.pads_in_place or typical(node.size) < costs.large:
        return []
    fill, part, *starts = pad.inputs
    widths = [pad.shape[axis] - part.shape[axis] for axis in axes]
    is_fixed = all(x.op is p.literal for x in (fill, *starts)) and not any(map(is_symbolic, widths))
    is_thin = 2 * typical(part.size) > typical(node.size) and set(pad.params["steps"]) == {1}
    while part.op.kind is Kind.VIEW:
        part = part.inputs[0]
    if not (is_fixed and is_thin) or widths[-1] or part.op is p.parameter:
        return []
    interior = Interior(node, pad, axes)
    return [interior, *(Border(interior, fill, axis) for axis, width in enumerate(widths) if width)]
