"""Winograd convolution: with a 3 x 3 kernel and many channels, 16 products for each 2 x 2 pixels, not 36.

    before:  y = conv(x, w)
    after:   y = cond(is_safe(x, w), scan(winograd, pieces of x), conv(x, w))

It adds terms that later cancel. Those would leave NaN if they were infinite, and a rounding error where a masked kernel
should give 0, so such operands keep the plain convolution. The pieces keep the transformed image, which is four times
as large, in the cache.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import FLOAT32, INT64, Graph, Node, Origin, Type, is_symbolic, rewrite, stamp, typical
from ..regions.branches import cond
from ..regions.scan import scan
from .im2col import as_matmul
from .winograd_transforms import convolved, correlated, kernel_gradient, transformed_kernel

_SAFE = 2.0**120  # if the operands' sums of magnitudes have a smaller product, nothing can overflow
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)

_Function = Callable[..., Node]


class _Layer(NamedTuple):
    """The sizes of a convolution, or of the one whose kernel's gradient this is."""

    examples: int
    channels: int
    outputs: int
    lengths: Sequence[int]
    is_gradient: bool
    origin: Origin | None

    @property
    def patches(self) -> tuple[int, int]:
        """Down and across one example."""
        return -(-self.lengths[0] // 2), -(-self.lengths[1] // 2)


def _layer(node: Node) -> _Layer | None:
    """A kernel's gradient has the channels for examples, and the result's gradient for a kernel."""
    if node.op is not p.conv or node.dtype != FLOAT32 or not node.params["steps"] == node.params["dilations"] == (1, 1):
        return None
    (groups, examples, outputs, *lengths), (channels, *taps) = node.shape, node.inputs[1].shape[2:]
    if is_gradient := taps != [3, 3]:
        examples, channels, lengths, taps = channels, examples, taps, lengths
    if groups != 1 or taps != [3, 3] or any(map(is_symbolic, (*lengths, channels, outputs))):
        return None
    return _Layer(examples, channels, outputs, lengths, is_gradient, node.origin)


def _pays(layer: _Layer, job: Job, fewest_patches: int, margin: int = 1) -> bool:
    """The products that it saves go as the channels in times those out, and its transforms as their sum."""
    fewest = margin * max(job.costs.winograd_channels, job.costs.winograd_vectors * job.backend.lanes(FLOAT32))
    is_wide = 2 * layer.channels * layer.outputs >= fewest * (layer.channels + layer.outputs) > 0
    return is_wide and typical(layer.examples) * math.prod(layer.patches) >= fewest_patches


def convolve_by_winograd(graph: Graph, job: Job) -> Graph:
    def chosen(node: Node) -> _Layer | None:
        layer = _layer(node)
        return layer if layer and _pays(layer, job, job.costs.winograd_patches) else None

    def rule(node: Node) -> Node:
        layer = chosen(node)
        return (_gradient if layer.is_gradient else _convolution)(node, layer, job.costs) if layer else node

    return rewrite(graph, rule) if any(map(chosen, graph.nodes)) else graph


def with_frozen_kernel(node: Node, job: Job) -> Node | None:
    """In one piece and with no guard, so that it fuses with its neighbours. None if it would not pay."""
    if convolve_by_winograd not in job.backend.passes or not (layer := _layer(node)) or layer.is_gradient:
        return None
    stays_in_cache = 4 * typical(node.nbytes) <= job.costs.last_cache
    if not _pays(layer, job, job.costs.few_rows, margin=2 - stays_in_cache):
        return None
    x, w = map(_ungrouped, node.inputs)
    pixels = p.framed(convolved(_padded(x, node, layer), transformed_kernel(w)), 1, [0, 0], layer.lengths)
    return _grouped(pixels, _CHANNELS_FIRST)


def _convolution(node: Node, layer: _Layer, costs: CostModel) -> Node:
    def fast(image: Node, w: Node) -> Node:
        pixels = _Pieces(layer, costs).stacked(convolved, image, transformed_kernel(w))
        return p.framed(pixels, 1, [0, 0], layer.lengths)

    def plain(image: Node, w: Node) -> Node:
        return p.permute(_plain(node, _grouped(image, _CHANNELS_FIRST), _grouped(w, range(4))), axes=_CHANNELS_LAST)

    x, w = map(_ungrouped, node.inputs)
    image, columns = _padded(x, node, layer), p.reduce_sum(p.absolute(w), axes=(0,))
    is_unmasked = p.less(0, p.reshape(p.reduce_min(p.reduce_sum(columns, axes=(1,)), axes=(2, 3)), shape=()))
    is_safe = p.bitwise_and(_cannot_overflow(image, columns), is_unmasked)
    return _grouped(_either(is_safe, fast, plain, (image, w), layer), _CHANNELS_FIRST)


def _gradient(node: Node, layer: _Layer, costs: CostModel) -> Node:
    def fast(image: Node, dy: Node) -> Node:
        blocks = p.framed(dy, 1, [0, 0], [2 * count for count in layer.patches])
        return kernel_gradient(_Pieces(layer, costs).summed(correlated, image, blocks))

    def plain(image: Node, dy: Node) -> Node:
        return p.permute(_plain(node, *(_grouped(each, (3, 0, 1, 2)) for each in (image, dy))), axes=(1, 0, 2, 3))

    x, dy = (p.permute(_ungrouped(each), axes=(1, 0, 2, 3)) for each in node.inputs)
    operands = _padded(x, node, layer), p.permute(dy, axes=_CHANNELS_LAST)
    return _grouped(_either(_cannot_overflow(*operands), fast, plain, operands, layer), (1, 0, 2, 3))


def _padded(x: Node, node: Node, layer: _Layer) -> Node:
    return p.permute(p.framed(x, 2, node.params["before"], [2 * n + 2 for n in layer.patches]), axes=_CHANNELS_LAST)


def _ungrouped(x: Node) -> Node:
    return p.reshape(x, shape=x.shape[1:])


def _grouped(x: Node, order: Sequence[int]) -> Node:
    return p.reshape(turned := p.permute(x, axes=tuple(order)), shape=(1, *turned.shape))


def _plain(node: Node, padded: Node, w: Node) -> Node:
    """As a matmul at once, since a branch goes through this pass again."""
    return _ungrouped(as_matmul(p.conv(padded, w, **{**node.params, "before": (0, 0)})))


def _cannot_overflow(*operands: Node) -> Node:
    """False for a NaN too."""
    sums = (p.reduce_sum(p.absolute(x), axes=tuple(range(x.ndim))) for x in operands)
    return p.less(p.reshape(p.multiply(*sums), shape=()), _SAFE)


def _body(function: _Function, types: Iterable[Type], layer: _Layer) -> Graph:
    inputs = tuple(p.parameter(type=each) for each in types)
    return Graph(inputs, (stamp(function(*inputs), layer.origin),))


def _either(is_safe: Node, fast: _Function, plain: _Function, operands: Sequence[Node], layer: _Layer) -> Node:
    if_true, if_false = (_body(method, (x.type for x in operands), layer) for method in (fast, plain))
    return p.results(cond(is_safe, *operands, if_true=if_true, if_false=if_false))[0]


def _divisors(number: int) -> list[int]:
    return [1, number] if is_symbolic(number) else [n for n in range(1, number + 1) if number % n == 0]


class _Pieces:
    """Equal parts of the images: several examples, or some rows of one's patches."""

    def __init__(self, layer: _Layer, costs: CostModel) -> None:
        (rows, columns), self.layer = layer.patches, layer
        in_cache = costs.winograd_piece // (16 * (layer.channels + layer.outputs) * FLOAT32.itemsize)
        wanted = max(in_cache, layer.channels, layer.outputs)  # or reading the kernel would cost more than the image
        shapes = [*((1, n) for n in _divisors(rows)), *((n, rows) for n in _divisors(layer.examples))]
        patches = {shape: typical(math.prod(shape)) * columns for shape in shapes}
        enough = (shape for shape in shapes if patches[shape] >= costs.winograd_patches)
        self.examples, self.rows = min(enough, key=lambda shape: abs(math.log(patches[shape] / wanted)))
        self.bands = rows // self.rows
        self.count = layer.examples // self.examples * self.bands

    def stacked(self, function: _Function, image: Node, kernel: Node) -> Node:
        if self.count == 1:
            return function(image, kernel)
        parts = self._scanned(lambda n, image, kernel: function(self._piece(image, n), kernel), (), image, kernel)
        return p.reshape(parts, shape=(self.layer.examples, 2 * self.rows * self.bands, *parts.shape[3:]))

    def summed(self, function: _Function, *images: Node) -> Node:
        def step(total: Node, n: Node, *images: Node) -> Node:
            return p.add(total, function(*(self._piece(image, n) for image in images)))

        zero = p.full((16, self.layer.outputs, self.layer.channels), 0, FLOAT32)
        return function(*images) if self.count == 1 else self._scanned(step, (zero,), *images)

    def _scanned(self, step: _Function, carries: tuple[Node, ...], *constants: Node) -> Node:
        types = *(x.type for x in carries), Type((), INT64), *(x.type for x in constants)
        params = {"carries": len(carries), "xs": 1, "length": self.count, "reverse": False}
        body = _body(step, types, self.layer)
        return p.results(scan(*carries, p.iota(shape=(self.count,)), *constants, body=body, **params))[0]

    def _piece(self, image: Node, number: Node) -> Node:
        example = p.multiply(p.floor_divide(number, self.bands), self.examples)
        row = p.multiply(p.remainder(number, self.bands), 2 * self.rows)
        halo = image.shape[1] - 2 * self.rows * self.bands
        shape = self.examples, 2 * self.rows + halo, *image.shape[2:]
        return p.slice_(image, p.copy(example), p.copy(row), p.offset(0), p.offset(0), shape=shape, steps=(1,) * 4)
