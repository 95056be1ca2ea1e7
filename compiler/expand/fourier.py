"""Plans each FFT as passes of `backends/cpu/fft.py`, whose vectors run across transforms and never along one.

    before:  y = fft(x[1000])
    after:   t = twiddled fft of the columns of x[25, 40]      y[40, 25] = fft of the rows of t, written as columns

That is the four-step method, which makes many short transforms of a few long ones. A length with a large prime factor
becomes a convolution of a longer, smoother length, by Bluestein's method.
"""

import itertools
import math
from operator import itemgetter

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import FLOAT64, Graph, Node, Type, rewrite, typical
from ..linalg.matrices import positions
from ..primitives import formulas as f
from ..primitives.formulas import Formula, select
from ..primitives.fourier import fft, radices, with_mirrored_terms_scaled
from ..primitives.matmul import swapped
from ..regions.routines import fft_pass


def plan_ffts(graph: Graph, job: Job) -> Graph:
    def rule(node: Node) -> Node:
        if node.op is not fft:
            return node
        if not node.size:
            return p.full_like(node, 0)
        (x,), (axis, kind, length, inverse) = node.inputs, itemgetter("axis", "kind", "samples", "inverse")(node.params)
        x = p.reshape_to(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
        if job.backend.runs_routines:
            planned = _columns(x, kind, length, inverse, job.costs)
        else:
            planned = _pass(x, kind, length, inverse, reads_rows=False, writes_rows=False)
        return p.reshape_to(planned, node.shape)

    return rewrite(graph, rule) if any(node.op is fft for node in graph.nodes) else graph


def _pass(
    x: Node, kind: str, length: int, inverse: bool, reads_rows: bool, writes_rows: bool, twiddles: bool = False
) -> Node:
    made = fft.infer(x if reads_rows else swapped(x), 2, kind, length, inverse)
    matrices, transforms, terms = made.shape
    type = Type((matrices, transforms, terms) if writes_rows else (matrices, terms, transforms), made.dtype)
    layout = {"reads_rows": reads_rows, "writes_rows": writes_rows, "twiddles": twiddles}
    return p.results(fft_pass(x, kind=kind, length=length, inverse=inverse, types=(type,), sources=(None,), **layout))[
        0
    ]


def _columns(x: Node, kind: str, length: int, inverse: bool, costs: CostModel) -> Node:
    """Along the middle axis of three."""
    matrices, terms, columns = x.shape
    if kind == "complex" and typical(columns) >= costs.few_transforms and length <= costs.long_fft and radices(length):
        return _pass(x, kind, length, inverse, False, False)
    rows = _rows(Formula(swapped(x)).reshape(matrices * columns, terms), kind, length, inverse, costs)
    return swapped(rows.reshape(matrices, columns, rows.shape[1]).node)


def _rows(x: Formula, kind: str, length: int, inverse: bool, costs: CostModel) -> Formula:
    count, is_smooth = x.shape[0], radices(length) is not None
    fills_vectors = typical(count) >= costs.few_transforms or length <= costs.short_fft
    if is_smooth and fills_vectors and length <= costs.long_fft and (kind == "complex" or length % 2 == 0):
        made = Formula(_pass(x.reshape(1, *x.shape).node, kind, length, inverse, True, True))
        return made.reshape(*made.shape[1:])
    if kind == "from_real":
        return _first(_rows(x.astype(x.dtype.complex), "complex", length, inverse, costs), length // 2 + 1)
    if kind == "to_real":
        whole = _first(with_mirrored_terms_scaled(x, 1, length, 2), length)
        return _rows(whole, "complex", length, inverse, costs).real
    if not is_smooth:
        return _by_convolution(x, inverse, costs)
    height = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    first = _pass(x.reshape(count, height, length // height).node, kind, height, inverse, False, False, twiddles=True)
    return Formula(_pass(first, kind, length // height, inverse, True, False)).reshape(count, length)


def _first(x: Formula, length: int) -> Formula:
    return Formula(p.framed(x.node, 1, [0], [length]))


def _chirp(steps: Formula, length: int, inverse: bool, like: Formula) -> Formula:
    """exp(-i pi k**2 / length). The whole turns go while k**2 is still an integer."""
    turns = f.function(p.remainder)(steps * steps + length, 2 * length) - length
    angle = turns.astype(FLOAT64) * (math.pi / length * (1 if inverse else -1))
    return f.from_parts(f.cos(angle), f.sin(angle)).astype(like.dtype).reshape(1, *steps.shape)


def _by_convolution(x: Formula, inverse: bool, costs: CostModel) -> Formula:
    """j k = (j**2 + k**2 - (k - j)**2) / 2"""
    length = x.shape[1]
    longer = next(n for n in itertools.count(2 * length - 1) if n % 16 == 0 and max(radices(n) or [9]) <= 8)
    chirp, steps = _chirp(positions(length), length, inverse, x), positions(longer)
    kernel = _chirp(select(steps < length, steps, longer - steps), length, not inverse, x)
    signal, response = (_rows(y, "complex", longer, False, costs) for y in (_first(x * chirp, longer), kernel))
    return _first(_rows(signal * response, "complex", longer, True, costs), length) * (chirp / longer)
