"""The rows of `op_table.py` for further elementwise functions and reductions."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from helpers import NUMPY
from op_rows import (
    ALL,
    CUBES,
    FLOATS,
    INTEGERS,
    LANES,
    LARGE,
    MATRICES,
    NUMBERS,
    ONE,
    TWO,
    Op,
    anything,
    as_float,
    binary,
    f32,
    few_values,
    positive,
)

import nabla_lite as nb
from nabla_lite._array import activations

# The loops around an op are the same for all, so these rows try one shape of each sort.
FEW = [*ONE[:2], [(0,)]]
FEW_PAIRS = [*TWO[:2], TWO[-1], [(), (LANES + 1,)], [(LANES + 1,), ()]]


def between(low, high):
    return lambda rng, shape, dtype: rng.uniform(low, high, shape).astype(dtype)


def shift_counts(rng, shape, dtype):
    """Of every size as the first operand. As the second, which is a vector, up to and past the width."""
    return anything(rng, shape, dtype) if len(shape) != 1 else rng.integers(-2, 70, shape).astype(dtype)


def near_one(rng, shape, dtype):
    """Factors whose long products stay in range."""
    if dtype not in FLOATS:
        return anything(rng, shape, dtype) | np.ones((), dtype)
    return (rng.choice([-1, 1], shape) * np.exp(rng.uniform(-0.02, 0.02, shape))).astype(dtype)


def smooth(name, values=anything, function=None, numpy=None):
    return Op(name, function or getattr(nb, name), as_float(numpy or getattr(np, name)), FEW, [*FLOATS, "int8"], values)


def exact(name, dtypes=NUMBERS, numpy=None, **options):
    return Op(name, getattr(nb, name), numpy or getattr(np, name), FEW, dtypes, **options)


def rounding(name):
    """An integer stays one, as in NumPy from 2.1 on."""
    return exact(name, [*FLOATS, "int32", "uint8"], lambda x: getattr(np, name)(x).astype(x.dtype))


def pair(name, numpy=None, **options):
    return replace(binary(name, getattr(nb, name), numpy or getattr(np, name), **options), shapes=FEW_PAIRS)


def refuses_bool(name):
    return [(TypeError, [f"{name}:", "bool", "(2,)"], f32(2) > 0)]


ELEMENTWISE = [
    *(smooth(name) for name in ["expm1", "atan", "sinh", "cosh", "asinh"]),
    *(smooth(name, positive) for name in ["log1p", "log2", "log10", "reciprocal"]),
    *(smooth(name, between(-0.95, 0.95)) for name in ["asin", "acos", "atanh"]),
    smooth("tan", between(-1.4, 1.4)),
    smooth("acosh", between(1.1, 9)),
    smooth("sigmoid", function=activations.sigmoid, numpy=lambda x: 1 / (1 + np.exp(-x))),
    smooth(
        "normal_cdf",
        between(-1.5, 6),
        activations.normal_cdf,
        np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2, otypes=[float]),
    ),
    smooth("softplus", function=activations.softplus, numpy=lambda x: np.logaddexp(x, 0)),
    Op("relu", activations.relu, lambda x: np.maximum(x, 0), FEW, NUMBERS, errors=refuses_bool("relu")),
    *(
        pair(name, as_float(getattr(np, name)), dtypes=[*FLOATS, "int8"])
        for name in ["atan2", "hypot", "logaddexp", "copysign"]
    ),
    pair("nextafter", dtypes=FLOATS),
    *(rounding(name) for name in ["floor", "ceil", "trunc", "round"]),
    *(exact(name, [*FLOATS, "int32", "uint8"]) for name in ["real", "conj"]),
    *(exact(name, errors=refuses_bool(name)) for name in ["sign", "square", "positive"]),
    *(exact(name, [*FLOATS, "int64", "bool"], differentiable=False) for name in ["signbit", "isinf", "isfinite"]),
    exact("logical_not", ALL, values=few_values, differentiable=False),
    *(
        pair(f"logical_{name}", dtypes=["bool", "float32", "uint8"], values=few_values, differentiable=False)
        for name in ["and", "or", "xor"]
    ),
    *(
        pair(
            name,
            dtypes=INTEGERS,
            values=shift_counts,
            differentiable=False,
            errors=[(TypeError, [name, "float32"], f32(2), f32(2))],
        )
        for name in ["bitwise_left_shift", "bitwise_right_shift"]
    ),
    Op(
        "clip",
        nb.clip,
        np.clip,
        [[(3, LANES + 1), (LANES + 1,), (3, 1)], [(), (), ()]],
        errors=[(ValueError, ["clip:", "(2,)", "(3,)"], f32(2), f32(3), f32())],
    ),
    Op("clip(scalar)", lambda x: nb.clip(0.1, x, 1), lambda x: np.clip(0.1, x, 1).astype(x.dtype), FEW, FLOATS),
    Op("clip(min)", lambda x: nb.clip(x, 1), lambda x: np.clip(x, 1, None), FEW, ["float32", "int8"]),
    Op("clip(max)", lambda x: nb.clip(x, max=1), lambda x: np.clip(x, None, 1), FEW, ["float32", "int8"]),
    Op(
        "clip(wide)",
        lambda x: nb.clip(x, -1, 300),
        lambda x: NUMPY.clip(x, -1, 300),
        FEW,
        ["uint8", "int16"],
        differentiable=False,
    ),
]


def reduction(name, ours, numpy, dtypes=(*FLOATS, "int8"), shapes=(), **options):
    def row(axis, keepdims, shapes, dtypes, errors=()):
        return Op(
            f"{name}(axis={axis})",
            lambda x: ours(x, axis=axis, keepdims=keepdims),
            lambda x: numpy(x, axis=axis, keepdims=keepdims),
            shapes,
            dtypes,
            errors=errors,
            **options,
        )

    mistake = (ValueError, [f"{name}:", "axis 1", "(4,)"], f32(4))
    yield row(1, False, [*MATRICES[:1], [(3, 1)], [(0, 3)], *shapes], dtypes, [mistake])
    yield row((0, 2), True, CUBES[:1], dtypes[:1])
    yield row(None, False, [[(7, 3)], [()], *shapes], dtypes[:1])


def in_float64(function, **fixed):
    return lambda x, **options: as_float(lambda x: function(x, **fixed, **options))(x)


def wide_prod(x, **options):
    return (in_float64(np.prod) if x.dtype.kind == "f" else np.prod)(x, **options)


def logsumexp(x, **options):
    return np.log(np.sum(np.exp(x), **options))


def norm(x, ord, **options):
    if ord == 0:
        return np.count_nonzero(x, **options)
    if np.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), **options)
    return np.sum(abs(x) ** ord, **options) ** (1 / ord)


def signs(rng, shape, dtype):
    return rng.choice([-1, 1], shape).astype(dtype)


def mostly(value):
    """So that some rows hold nothing else."""
    return lambda rng, shape, dtype: ((rng.random(shape) < 0.98) == value).astype(dtype)


EMPTY_AND_LONG = [[(3, 0)], LARGE[2]]
TRUTHS = {"dtypes": ["bool", "float32", "int16"], "shapes": EMPTY_AND_LONG, "differentiable": False}

REDUCTIONS = [
    *reduction("all", nb.all, np.all, values=mostly(True), **TRUTHS),
    *reduction("any", nb.any, np.any, values=mostly(False), **TRUTHS),
    *reduction("count_nonzero", nb.count_nonzero, np.count_nonzero, values=few_values, **TRUTHS),
    *reduction("prod", nb.prod, wide_prod, ALL, [[(3, 0)]], values=near_one),
    Op("long prod", lambda x: nb.prod(x, 0), lambda x: np.prod(x, 0), LARGE, ["float32"], signs, differentiable=False),
    *reduction("var", nb.var, in_float64(np.var), shapes=LARGE[1:]),
    *reduction("std", nb.std, in_float64(np.std)),
    *reduction("logsumexp", nb.logsumexp, in_float64(logsumexp), shapes=EMPTY_AND_LONG),
    *reduction("vector_norm", nb.linalg.vector_norm, in_float64(norm, ord=2), shapes=[[(3, 0)]]),
    *(
        Op(
            f"vector_norm(ord={ord})",
            partial(nb.linalg.vector_norm, axis=-1, ord=ord),
            partial(in_float64(norm), axis=-1, ord=ord),
            [[(3, 5)]],
            FLOATS[:2],
            differentiable=ord != 0,
        )
        for ord in [0, 1, 3, 0.5, -1, math.inf, -math.inf]
    ),
    *(
        Op(
            f"{name}(correction)",
            partial(getattr(nb, name), axis=0, correction=1.5),
            partial(in_float64(getattr(np, name)), axis=0, ddof=1.5),
            MATRICES[:1],
            FLOATS[:1],
        )
        for name in ["var", "std"]
    ),
    *(
        Op(
            f"{name}(dtype={dtype})",
            partial(getattr(nb, name), axis=0, dtype=dtype),
            partial(getattr(np, name), axis=0, dtype=dtype),
            MATRICES[:1],
            ["float32", "int32"],
            positive,
            differentiable=dtype == "float64",
        )
        for name in ["sum", "prod"]
        for dtype in ["int8", "float64"]
    ),
]
