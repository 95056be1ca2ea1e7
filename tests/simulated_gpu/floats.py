"""Instructions on floats. Those that a GPU only approximates, such as ex2.approx, are accurate here."""

import numpy as np

from .fma import fma
from .integers import ORDERED, PRED, U32, comparison
from .rules import Rule, rule, rule_for

_NAN32 = np.uint32(0x7FFFFFFF).view(np.float32)


def flush(x):
    """Subnormal numbers become zero."""
    return np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x)


def saturate(x):
    return np.where(x > 0, np.minimum(x, 1), 0)


def _finished(dtype, arity, compute, flushes=None, saturates=None):
    def with_modifiers(*operands):
        result = flush(compute(*map(flush, operands))) if flushes else compute(*operands)
        return saturate(result) if saturates else result

    modified = with_modifiers if flushes or saturates else compute

    def with_the_one_nan(*operands):
        """A CPU passes a NaN's sign and payload on. In float32 a GPU does not, and code that reads bits can tell."""
        result = modified(*operands)
        squares = result.dot(result)  # the quickest search for a NaN
        return result if squares == squares else np.where(np.isnan(result), _NAN32, result)

    return Rule(dtype, [dtype] * arity, with_the_one_nan if dtype == np.float32 else modified)


@rule(r"(add|sub|mul)(?:\.rn)?(\.ftz)?(\.sat)?\.(f16|f32|f64)")
def _binary(name, flushes, saturates, dtype):
    return _finished(dtype, 2, {"add": np.add, "sub": np.subtract, "mul": np.multiply}[name], flushes, saturates)


@rule(r"(?:fma|mad)\.rn(\.ftz)?(\.sat)?\.(f32|f64)")
def _fused(flushes, saturates, dtype):
    return _finished(dtype, 3, fma, flushes, saturates)


@rule(r"div\.(?:rn|approx|full)(\.ftz)?\.(f32|f64)")
def _divide(flushes, dtype):
    return _finished(dtype, 2, np.divide, flushes)


@rule(r"(sqrt|rcp)\.(?:rn|approx)(\.ftz)?\.(f32|f64)")
def _root_or_reciprocal(name, flushes, dtype):
    return _finished(dtype, 1, np.sqrt if name == "sqrt" else np.reciprocal, flushes)


@rule(r"(rsqrt|ex2|lg2|sin|cos|tanh)\.approx(\.ftz)?\.(f32|(?<=rsqrt\.approx\.)f64)")
def _approximate(name, flushes, dtype):
    exact = {"rsqrt": lambda x: 1 / np.sqrt(x), "ex2": np.exp2, "lg2": np.log2}.get(name) or getattr(np, name)
    return _finished(dtype, 1, lambda x: exact(x.astype(np.float64)).astype(dtype), flushes)


@rule(r"(neg|abs)(\.ftz)?\.(f16|f32|f64)")
def _sign(name, flushes, dtype):
    return _finished(dtype, 1, np.negative if name == "neg" else np.abs, flushes)


@rule(r"copysign\.(f32|f64)")
def _copy_sign(dtype):
    return Rule(dtype, [dtype] * 2, lambda sign, magnitude: np.copysign(magnitude, sign))


@rule(r"(min|max)(\.ftz)?(\.NaN(?!\.f64))?\.(f16|f32|f64)")
def _extreme(name, flushes, keeps_nan, dtype):
    choose = {"min": (np.fmin, np.minimum), "max": (np.fmax, np.maximum)}[name][bool(keeps_nan)]

    def extreme(a, b):
        chosen = np.where(np.signbit(a) == (name == "min"), a, b)  # between equals, so that -0 is below +0
        unequal = choose(a, b) if keeps_nan else np.where(np.isnan(a), b, np.where(np.isnan(b), a, choose(a, b)))
        return np.where(a == b, chosen, unequal)

    return _finished(dtype, 2, extreme, flushes)


_COMPARISONS = {
    **ORDERED,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


@rule(rf"setp\.({'|'.join(_COMPARISONS)})(?:\.(and|or|xor))?(\.ftz)?\.(f16|f32|f64)")
def _compare(name, combine, flushes, dtype):
    compare = _COMPARISONS[name]
    return comparison((lambda a, b: compare(flush(a), flush(b))) if flushes else compare, combine, dtype)


_CLASSES = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & (flush(x) == x),
    "subnormal": lambda x: (x != 0) & (flush(x) == 0),
}


@rule(rf"testp\.({'|'.join(_CLASSES)})\.(f32|f64)")
def _classify(name, dtype):
    return Rule(PRED, [dtype], _CLASSES[name])


@rule(r"((?:add|sub|mul|neg|abs|min|max)[.\w]*\.f16)x2")
def _on_both_halves(scalar_opcode):
    half, types, compute = rule_for(scalar_opcode)

    def on_pairs(*pairs):
        return compute(*(each.copy().view(half) for each in np.broadcast_arrays(*pairs))).view(U32)

    return Rule(U32, [U32] * len(types), on_pairs)
