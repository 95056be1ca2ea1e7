"""Decides whether a result differs from the evaluator's by more than rounding can explain.

No fixed tolerance can: a `floor` turns one rounding into 1, and a cancellation into anything. So the evaluator runs
again with noise, of the size of the error that each op is allowed. An element may be off by a few times as much as it
moves under that noise. Ops that must be exact get no noise, and their results must match bit for bit.
"""

import contextlib
import functools

import numpy as np

from nabla_lite.compiler import primitives as p
from nabla_lite.compiler.ir.dtypes import float_info, kind_of
from nabla_lite.compiler.linalg import factorizations, solves
from nabla_lite.compiler.primitives import fourier, scientific, special

ULPS = 4  # the bound on the math functions
MARGIN = 4
# Of the noise in each run. A chain of sums that overflow has many outcomes, so there are many at full strength. The
# faint ones are for a value near a pole, which a small error takes closer, and a large one only further away.
STRENGTHS = [*[1] * 400, *np.geomspace(1, 2**-52, 300).tolist()]


class Noise(np.random.Generator):
    def __init__(self, seed, strength):
        super().__init__(np.random.PCG64(seed))
        self.strength = strength


def nudged(rng, result, size):
    """Moved either way by a quarter of `size` to all of it, times the noise's strength.

    Or to 0 if that is within `size`, since a pole may follow.
    """
    noise = size * rng.strength * rng.choice([-1, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1], np.shape(result))
    noise = np.where((abs(result) <= size) & (rng.random(np.shape(result)) < 0.1), -result, noise)
    return np.where(np.isfinite(result) & (size != 0), result + noise, result).astype(result.dtype)


def either(rng, where, one, other):
    return np.where(where & (rng.random(np.shape(one)) < 0.5), other, one).astype(one.dtype)


def anything(rng, where, result):
    """What overflows on the way depends on the order. Elements with like terms all go the same way."""
    shape = result.shape if rng.random() < 0.5 else ()
    return np.where(where, rng.choice([np.nan, np.inf, -np.inf, 0], shape), result).astype(result.dtype)


def math_function(rng, exact, result, *operands):
    has_underflowed = functools.reduce(np.logical_and, (np.isfinite(x) & (x != 0) for x in operands))
    return nudged(rng, result, ULPS * np.spacing(abs(result)).astype(float) * ((result != 0) | has_underflowed))


def logaddexp(rng, exact, result, x, y):
    return nudged(rng, result, ULPS * np.spacing(np.maximum(abs(result), abs(np.maximum(x, y)))).astype(float))


def summation(rng, exact, result, *operands):
    """The error of a sum is in proportion to the sum of the sizes of its terms, and grows with their number."""

    def total(change):
        return np.asarray(
            exact(*(change(np.asarray(x, float)) if kind_of(x.dtype) == "f" else x for x in operands)), float
        )

    sizes, limits = total(lambda x: np.where(np.isfinite(x), abs(x), 0)), float_info(result.dtype)
    are_whole = all(np.all(x == np.floor(x), where=np.isfinite(x)) for x in operands)
    terms = total(np.ones_like)
    error = (limits.eps * sizes + limits.smallest_subnormal * (sizes != 0)) * 2 * np.sqrt(terms)
    result = nudged(rng, result, np.where(are_whole & (sizes < 2.0**limits.nmant), 0, error))
    return anything(rng, sizes > limits.max, either(rng, sizes == 0, result, -result))


def special_function(rng, exact, result, x):
    return math_function(rng, exact, math_function(rng, exact, math_function(rng, exact, result, x), x), x)


def normwise(rng, result, *operands):
    """For complex arithmetic, transforms and factorisations: each element is as exact as the largest on the way."""
    if kind_of(result.dtype) not in "fc":
        return result
    limits, numbers = (
        float_info(result.dtype),
        [abs(x[np.isfinite(x)]) for x in (result, *operands) if kind_of(x.dtype) in "fc"],
    )
    size = ULPS * (limits.eps * max(float(x.max(initial=0)) for x in numbers) + limits.smallest_subnormal)
    real, imag = (either(rng, x == 0, moved := nudged(rng, x, float(size)), -moved) for x in (result.real, result.imag))
    return p.from_parts.numpy(real, imag) if result.dtype.kind == "c" else real


def extreme(rng, exact, result, *operands):
    """Of 0 and -0, either may win."""
    signed = [np.where(x == 0, np.copysign(0.5, x), np.sign(x)) for x in operands]
    flipped = exact(*(np.where(abs(x) == 0.5, -x, x) for x in signed))
    return either(rng, (result == 0) & (exact(*signed) == flipped), result, -result)


def scattered(rng, exact, result, whole, parts, *indices):
    """Only sums round. Noise in a maximum would part it from the operand that it equals, and so lose its gradient."""
    rule = {True: summation, "max": extreme}.get(exact.keywords["accumulate"])
    return rule(rng, lambda *operands: exact(*operands, *indices), result, whole, parts) if rule else result


def sign_of_last(rng, exact, result, *operands):
    """A NaN has either sign."""
    *others, last = operands
    return np.asarray(exact(*others, either(rng, np.isnan(last), np.asarray(last), -last)))


SPECIAL = "expm1 log1p log2 log10 sigmoid tan asin acos atan hypot atan2 sinh cosh asinh atanh acosh"
NOISE = {
    **dict.fromkeys([p.exp, p.log, p.tanh, p.erf, p.sin, p.cos, p.power], math_function),
    **{getattr(special, name): math_function for name in SPECIAL.split()},
    special.logaddexp: logaddexp,
    **{op: special_function for op in vars(scientific).values() if isinstance(op, p.Elementwise) and op.cost > 20},
    **dict.fromkeys([p.multiply, p.divide, p.sqrt]),  # exact, unless they are complex
    **dict.fromkeys([fourier.fft, solves.solve, solves.solve_triangular], normwise),
    **{getattr(factorizations, name): normwise for name in ("cholesky", "lu", "qr", "eigh", "eig", "svd")},
    special.normal_cdf: lambda rng, exact, result, x: nudged(rng, result, float_info(result.dtype).eps),
    **dict.fromkeys([p.reduce_sum, p.cumsum, p.matmul, p.conv], summation),
    p.scatter: scattered,
    **dict.fromkeys([p.maximum, p.minimum, p.reduce_max, p.reduce_min], extreme),
    **dict.fromkeys([special.signbit, special.copysign], sign_of_last),
}


@contextlib.contextmanager
def noise(rng):
    meanings = {op: op.numpy for op in NOISE}

    def noisy(op, *operands, **params):
        operands, exact = list(map(np.asarray, operands)), functools.partial(meanings[op], **params)
        if isinstance(op, p.Region):
            return [normwise(rng, np.asarray(result), *operands) for result in exact(*operands)]
        result = np.asarray(exact(*operands))
        if NOISE[op] is normwise or result.dtype.kind == "c":
            return normwise(rng, result, *operands)
        is_exact = not NOISE[op] or kind_of(operands[0].dtype) != "f"
        return result if is_exact else NOISE[op](rng, exact, result, *operands)

    try:
        for op in NOISE:
            object.__setattr__(op, "numpy", functools.partial(noisy, op))
        yield
    finally:
        for op, meaning in meanings.items():
            object.__setattr__(op, "numpy", meaning)


def distance(one, other):
    """0 for the same bits or two NaNs; the least that is not 0 for 0 and -0; infinite if no distance makes sense."""
    if kind_of(one.dtype) != "f":
        return np.where(one == other, 0, np.inf)
    is_same = ((one == other) & (np.signbit(one) == np.signbit(other))) | (np.isnan(one) & np.isnan(other))
    gap = abs(one.astype(float) - other.astype(float))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, np.maximum(gap, 5e-324)))


def assert_within_rounding(results, reference):
    """`reference()` runs the evaluator, and gives a list of arrays like `results`."""
    expected = reference()
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    with np.errstate(all="ignore"):
        unexplained = list(map(distance, results, expected))
        for seed, strength in enumerate(STRENGTHS):
            if not any(gaps.any() for gaps in unexplained):
                return
            with noise(Noise(seed, strength)):
                moves = map(distance, reference(), expected)
            unexplained = [
                np.where(gaps > MARGIN * move, gaps, 0) for gaps, move in zip(unexplained, moves, strict=True)
            ]
    for number, (got, wanted, gaps) in enumerate(zip(results, expected, unexplained, strict=True)):
        at = tuple(map(int, np.unravel_index(np.argmax(gaps), gaps.shape))) if gaps.size else ()
        assert not gaps.any(), (
            f"{np.count_nonzero(gaps)} of {gaps.size} elements of result {number} are wrong: "
            f"at {at} it has {got[at]!r} for {wanted[at]!r}"
        )
