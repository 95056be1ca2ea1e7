"""What a row of the op table is, and the shapes, dtypes and values that rows share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu.backend import host

LANES = host().lanes(np.dtype("float32"))
LENGTHS = [0, 1, 2, LANES - 1, LANES, LANES + 1, 2 * LANES + 1, 4 * LANES - 1, 131]

FLOATS = ["float32", "float64", "float16"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8"]
NUMBERS = [*FLOATS, *INTEGERS]
BITS = [*INTEGERS, "bool"]
ALL = [*NUMBERS, "bool"]

# Each entry is the shapes of the arguments. The first is tried in every dtype, and the rest in the row's first dtype.
ONE = [[(3, 2 * LANES + 3)], [()], *([(n,)] for n in LENGTHS), [(5, 0, 2)], [(67, 151)]]
TWO = [
    [(3, 2 * LANES + 3), (2 * LANES + 3,)],
    [(), ()],
    *([(n,), (n,)] for n in LENGTHS),
    [(7, 1), (1, LANES + 1)],
    [(101, 3), (3,)],
    [(2, 1, 5), ()],
    [(0, 3), (1, 3)],
]
MATRICES = [[(5, 2 * LANES + 3)], *([(n, m)] for n, m in [(1, 1), (1, 37), (37, 1), (LANES + 1, LANES - 1), (67, 131)])]
LARGE = [[(1031, 67)], [(3, 20011)], [(20011, 3)]]
CUBES = [[(3, 5, LANES + 1)], [(1, 1, 1)], [(7, 1, 3)], [(13, 37, 11)]]


def anything(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in INTEGERS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (2 * rng.standard_normal(shape)).astype(dtype)


def positive(rng, shape, dtype):
    return rng.uniform(1 if dtype in INTEGERS else 0.2, 6, shape).astype(dtype)


def far_from_zero(rng, shape, dtype):
    return positive(rng, shape, dtype) * rng.choice([-1, 1], shape)


def few_values(rng, shape, dtype):
    return rng.integers(0 if dtype[0] in "ub" else -2, 3, shape).astype(dtype)


@dataclass
class Op:
    name: str
    function: Callable
    numpy: Callable | None = None  # by default `function` itself, which then runs on arrays
    shapes: Sequence = tuple(ONE)
    dtypes: Sequence = tuple(ALL)
    values: Callable = anything
    differentiable: bool = True
    smooth_values: Callable | None = None  # for finite differences, if `values` would put them across a jump
    errors: Sequence = ()  # (exception, pieces of its message, *arguments)

    def terms(self, arrays):
        """For an op that adds: the size of each element's terms, which is what it gives for the operands' sizes."""
        if not re.search("sum|mean|matmul|@|dot|logaddexp", self.name):
            return 0
        with np.errstate(all="ignore"):
            sizes = (self.numpy or self.function)(*(abs(x.astype(float)) for x in arrays))
        return np.nan_to_num(abs(np.asarray(sizes, float)), posinf=0) / 8  # their errors do not all go one way

    def arguments(self, rng, shapes, dtype, values=None):
        return [np.asarray((values or self.values)(rng, shape, dtype)) for shape in shapes]


def f32(*shape):
    return np.ones(shape, np.float32)


def as_float(function):
    """Integers give float32, and float16 is computed in float32."""

    def reference(*arrays):
        dtype = arrays[0].dtype if arrays[0].dtype.kind == "f" else np.float32
        return np.asarray(function(*(array.astype(dtype).astype(np.float64) for array in arrays))).astype(dtype)

    return reference


def binary(name, function, numpy=None, **options):
    mismatch = (ValueError, [f"{name}:", "(2, 3)", "(4,)"], np.ones((2, 3), "i4"), np.ones(4, "i4"))
    return Op(name, function, numpy, TWO, errors=[mismatch, *options.pop("errors", [])], **options)


def math_function(name, numpy=None, values=anything):
    return Op(name, getattr(nb, name), as_float(numpy or getattr(np, name)), dtypes=[*FLOATS, "int8"], values=values)


def reductions(name, numpy=None, **options):
    ours, numpy = getattr(nb, name), numpy or getattr(np, name)
    has_empty = [[(0, 3)], [(3, 0)]] if name in ("sum", "mean") else []

    def row(axis, shapes, keepdims=False, dtypes=("float32", "int32"), errors=()):
        return Op(
            f"{name}(axis={axis})",
            lambda x: ours(x, axis, keepdims=keepdims),
            lambda x: numpy(x, axis=axis, keepdims=keepdims),
            shapes,
            dtypes,
            errors=errors,
            **options,
        )

    mistakes = [(ValueError, [f"{name}:", "axis 1", "(4,)"], f32(4))]
    mistakes += [] if has_empty else [(ValueError, [f"{name}:", "(3, 0)", "no elements"], f32(3, 0))]
    yield row(1, MATRICES + LARGE + has_empty, dtypes=ALL, errors=mistakes)
    yield row(0, MATRICES + LARGE + has_empty, keepdims=True)
    yield row(None, [*MATRICES, *LARGE, [()], *has_empty])
    yield row(-2, CUBES)
    if not name.startswith("arg"):
        yield row((0, 2), [*CUBES, [(600, 7, 9)]])


def wide_sum(x, **options):
    return np.sum(x, dtype=np.float64, **options).astype(x.dtype) if x.dtype.kind == "f" else np.sum(x, **options)


def wide_mean(x, axis, keepdims):
    count = np.sum(np.ones(x.shape), axis, keepdims=keepdims)
    return as_float(lambda x: np.sum(x, axis, keepdims=keepdims) / count)(x)


def index(key, shapes=CUBES[:1] + CUBES[3:], errors=(), dtypes=("float32",)):
    def assigned(x):
        x, value = x * 1, x[key] * 2 + 1
        x[key] = value
        return x

    name = " ".join(str(key).split())
    yield Op(f"x[{name}]", lambda x: x[key], shapes=shapes, dtypes=dtypes, errors=errors)
    yield Op(f"x[{name}] = y", assigned, shapes=shapes, dtypes=[dtype for dtype in dtypes if dtype != "bool"])


def wide(*arrays):
    return [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
