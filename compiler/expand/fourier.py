"""Plans each FFT as passes of `backends/cpu/fft.py`, whose vectors run across transforms and never along one.

    before:  y = fft(x[1000])
    after:   t = twiddled fft of the columns of x[25, 40]      y[40, 25] = fft of the rows of t, written as columns

That is the four-step method, which makes many short transforms of a few long ones. A length with a large prime factor
becomes a convolution of a longer, smoother length, by Bluestein's method. On a GPU each pass is a short sum, and fusion
keeps a transform in shared memory.
"""

import itertools
import math
from operator import itemgetter

from .. import primitives as p
from ..backend import Job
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
        planned = _columns(x, kind, length, inverse, job)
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


def _columns(x: Node, kind: str, length: int, inverse: bool, job: Job) -> Node:
    """Along the middle axis of three."""
    matrices, terms, columns = x.shape
    fills_vectors = job.backend.runs_routines and typical(columns) >= job.costs.few_transforms
    if kind == "complex" and fills_vectors and length <= job.costs.long_fft and radices(length):
        return _pass(x, kind, length, inverse, False, False)
    rows = _rows(Formula(swapped(x)).reshape(matrices * columns, terms), kind, length, inverse, job)
    return swapped(rows.reshape(matrices, columns, rows.shape[1]).node)


def _rows(x: Formula, kind: str, length: int, inverse: bool, job: Job) -> Formula:
    count, is_smooth = x.shape[0], radices(length) is not None
    fills_vectors = job.backend.runs_routines and (
        typical(count) >= job.costs.few_transforms or length <= job.costs.short_fft
    )
    if is_smooth and fills_vectors and length <= job.costs.long_fft and (kind == "complex" or length % 2 == 0):
        made = Formula(_pass(x.reshape(1, *x.shape).node, kind, length, inverse, True, True))
        return made.reshape(*made.shape[1:])
    if kind == "from_real":
        whole = _rows(x.astype(x.dtype.complex), "complex", length, inverse, job)
        return with_mirrored_terms_scaled(_first(whole, length // 2 + 1), 1, length, 1)
    if kind == "to_real":
        whole = _first(with_mirrored_terms_scaled(x, 1, length, 2), length)
        return _rows(whole, "complex", length, inverse, job).real
    if not is_smooth:
        return _by_convolution(x, inverse, job)
    if not job.backend.runs_routines:
        return _by_sums(x, inverse)
    height = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    first = _pass(x.reshape(count, height, length // height).node, kind, height, inverse, False, False, twiddles=True)
    return Formula(_pass(first, kind, length // height, inverse, True, False)).reshape(count, length)


def _by_sums(x: Formula, inverse: bool) -> Formula:
    """Stockham's algorithm. After each pass, `x[:, k, j]` is term k of the transform of the samples `j::rest`."""
    (count, length), done = x.shape, 1
    for radix in radices(length) or ():
        rest = length // (done * radix)
        terms, parts = positions(done * radix).reshape(radix, done, 1, 1), positions(radix).reshape(radix, 1)
        weights = Formula(p.copy(_roots(terms * parts, done * radix, inverse, x).node))
        x, done = (x.reshape(count, 1, done, radix, rest) * weights).sum(3), done * radix
    return x.reshape(count, length)


def _roots(turns: Formula, whole: int, inverse: bool, like: Formula) -> Formula:
    """exp(-2 i pi turns / whole). The whole turns go while they are still an integer, and quarter turns are exact."""
    turns = f.function(p.remainder)(turns + whole // 2, whole) - whole // 2
    angle = turns.astype(FLOAT64) * (2 * math.pi / whole * (1 if inverse else -1))
    parts = select(abs(turns * 4).equals(whole), 0, f.cos(angle)), select(abs(turns * 2).equals(whole), 0, f.sin(angle))
    return f.from_parts(*parts).astype(like.dtype)


def _first(x: Formula, length: int) -> Formula:
    return Formula(p.framed(x.node, 1, [0], [length]))


def _chirp(steps: Formula, length: int, inverse: bool, like: Formula) -> Formula:
    return _roots(steps * steps, 2 * length, inverse, like).reshape(1, *steps.shape)


def _by_convolution(x: Formula, inverse: bool, job: Job) -> Formula:
    """j k = (j**2 + k**2 - (k - j)**2) / 2"""
    length = x.shape[1]
    longer = next(n for n in itertools.count(2 * length - 1) if n % 16 == 0 and max(radices(n) or [9]) <= 8)
    chirp, steps = _chirp(positions(length), length, inverse, x), positions(longer)
    kernel = _chirp(select(steps < length, steps, longer - steps), length, not inverse, x)
    signal, response = (_rows(y, "complex", longer, False, job) for y in (_first(x * chirp, longer), kernel))
    return _first(_rows(signal * response, "complex", longer, True, job), length) * (chirp / longer)
