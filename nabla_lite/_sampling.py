"""Drawing indices in proportion to weights.

It works in float64. A float32 draw has 2**24 values, too few to give each of 50,000 unlikely tokens its true chance.
"""

import math
import operator

from ._array import namespace as xp
from ._array.devices import ANYWHERE
from ._array.operands import TensorLike, as_node
from ._jit.jitted import jit
from ._random import rand
from ._tracing import Tensor, record
from ._transforms.vmap import vmap
from .compiler import primitives as p
from .compiler.ir import FLOAT64


def multinomial(weights: TensorLike, num_samples: int, replacement: bool = False) -> Tensor:
    """`num_samples` indices into the last axis for each row of `weights`, which need not sum to 1.

    A row with a negative, infinite or NaN weight, or with none above 0, raises ValueError. Inside a traced function
    it raises IndexError when the program runs.
    """
    given, count = xp.tensor(weights), operator.index(num_samples)
    if not given.shape or not given.shape[-1]:
        raise ValueError(f"multinomial: needs weights along a last axis, and has shape {given.shape}")
    if count < 1 or (count > given.shape[-1] and not replacement):
        raise ValueError(
            f"multinomial: cannot draw {count} samples from {given.shape[-1]} weights, with {replacement=}"
        )
    try:
        picks: Tensor = _draw(given, count, bool(replacement))
    except IndexError:
        raise ValueError("multinomial: weights must be finite and not negative, with one above 0 in each row") from None
    return picks


@jit(static_argnums=1, dynamic=True)
def _draw(weights: Tensor, count: int, replacement: bool) -> Tensor:
    *leading, length = weights.shape
    rows = record(p.convert(as_node(weights), FLOAT64)).reshape(math.prod(leading), length)
    greatest = rows.max(1, keepdims=True)
    is_valid = (rows.min(1, keepdims=True) >= 0) & (greatest > 0) & (greatest < math.inf)
    picks = _independent(rows / greatest, count) if replacement or count == 1 else _distinct(rows, count)
    # The one check that a program can make is that of an index, so an invalid row gets one that is out of range.
    return xp.arange(length, device=ANYWHERE)[xp.where(is_valid, picks, length)].reshape(*leading, count)


def _independent(rows: Tensor, count: int) -> Tensor:
    """Lay the weights end to end, and see which one a uniform point falls in."""
    ends = xp.cumulative_sum(rows, axis=1)
    points = rand(rows.shape[0], count, dtype=FLOAT64, device=ANYWHERE) * ends[:, -1:]
    if count == 1:
        return (ends <= points).sum(1, keepdims=True)
    picks: Tensor = vmap(lambda row, wanted: xp.searchsorted(row, wanted, side="right"))(ends, points)
    return picks


def _distinct(rows: Tensor, count: int) -> Tensor:
    """A race: each entry arrives after an exponential time whose rate is its weight, and the first `count` win."""
    log_times = xp.log(-xp.log1p(-rand(rows.shape, dtype=FLOAT64, device=ANYWHERE))) - xp.log(rows)
    return xp.topk(xp.where(rows > 0, log_times, math.inf), count, largest=False).indices
