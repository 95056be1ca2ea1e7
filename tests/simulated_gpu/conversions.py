"""The forms of `cvt`."""

import numpy as np

from .floats import flush, saturate
from .integers import U32
from .rules import Rule, rule

_INTEGER, _FLOAT = "([su](?:8|16|32|64))", "(f16|f32|f64)"
_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


@rule(rf"cvt(\.sat)?\.{_INTEGER}\.{_INTEGER}")
def _between_integers(saturates, target, source):
    low, high = max(np.iinfo(target).min, np.iinfo(source).min), min(np.iinfo(target).max, np.iinfo(source).max)
    return Rule(target, [source], lambda x: (x.clip(low, high) if saturates else x).astype(target))


@rule(rf"cvt\.(r[nzmp]i)(\.ftz)?(?:\.sat)?\.{_INTEGER}\.{_FLOAT}")
def _to_integer(rounding, flushes, target, source):
    """Always saturates. A NaN gives zero, or the top bit alone if either type has 64 bits."""
    low, high = np.iinfo(target).min, np.iinfo(target).max
    for_nan = target.type(low or high // 2 + 1) if 8 in (target.itemsize, source.itemsize) else target.type(0)

    def convert(x):
        whole = _WHOLE[rounding](flush(x) if flushes else x).astype(np.float64)
        inside = np.where(whole >= float(high + 1), target.type(high), np.maximum(whole, low).astype(target))
        return np.where(np.isnan(x), for_nan, inside)

    return Rule(target, [source], convert)


def _rounded(x, target, rounding):
    """To nearest, then one step back if that went the wrong way."""
    nearest = x.astype(target)
    if rounding in (None, "rn"):
        return nearest
    if x.dtype.kind == "f" or x.itemsize < 8:
        above, below = nearest > x.astype(np.float64), nearest < x.astype(np.float64)
    else:  # no NumPy float is sure to hold 64 bits, but Python compares ints with floats exactly
        near, exact = nearest.astype(np.float64).astype(object), x.astype(object)
        above, below = near > exact, near < exact
    wrong = {"rm": above, "rp": below, "rz": np.where(x < 0, below, above)}[rounding]
    return np.where(wrong, np.nextafter(nearest, np.where(above, -np.inf, np.inf).astype(target)), nearest)


@rule(rf"cvt(?:\.(r[nzmp]i?))?(\.ftz)?(\.sat)?\.{_FLOAT}\.(f16|f32|f64|[su](?:8|16|32|64))")
def _to_float(rounding, flushes, saturates, target, source):
    def flushed(x):
        return flush(x) if flushes and x.dtype == np.float32 else x

    def convert(x):
        x = flushed(x)
        result = flushed(_WHOLE[rounding](x).astype(target) if rounding in _WHOLE else _rounded(x, target, rounding))
        return saturate(result) if saturates else result

    return Rule(target, [source], convert)


@rule(r"cvt\.(rn|rz)\.f16x2\.(f32)")
def _to_two_halves(rounding, source):
    def convert(*singles):
        high, low = (_rounded(x, np.float16, rounding).view(np.uint16).astype(U32) for x in singles)
        return high << 16 | low

    return Rule(U32, [source] * 2, convert)
