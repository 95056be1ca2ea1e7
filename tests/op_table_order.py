"""The op table's rows for running totals, sorting and masks."""

import numpy as np
from helpers import NUMPY
from op_rows import ALL, CUBES, LARGE, MATRICES, NUMBERS, Op, f32, few_values, index, wide

import nabla_lite as nb


def running(name, axis, shapes, dtypes=("float32",), initial=False, **options):
    def numpy(x):
        totals = getattr(NUMPY, name)(*wide(x), axis=axis, include_initial=initial)
        return totals.astype(x.dtype) if x.dtype.kind == "f" else totals

    def ours(x):
        return getattr(nb, name)(x, axis=axis, include_initial=initial)

    errors = [(ValueError, [f"{name}:", f"axis {axis}", "(4,)"], f32(4))] * (axis == 1)
    return Op(f"{name}(axis={axis})", ours, numpy, shapes, dtypes, errors=errors, **options)


def near_one(rng, shape, dtype):
    return few_values(rng, shape, dtype) if dtype in NUMBERS[3:] else rng.uniform(0.8, 1.2, shape).astype(dtype)


def descending(x, axis):
    return np.argsort(-x.astype(np.float64), axis, kind="stable")


WIDE = [*MATRICES, *LARGE, [(0, 3)], [(3, 0)]]
MASK = np.array([True, False, True])

ORDERED_OPS = [
    running("cumulative_sum", 1, WIDE, ALL),
    running("cumulative_sum", 0, WIDE, initial=True),
    running("cumulative_sum", -2, CUBES),
    running("cumulative_prod", 1, [*MATRICES, [(3, 0)]], ["float32", "float64", "int8"], True, values=near_one),
    Op("cumsum", lambda x: nb.cumsum(x.T), lambda x: np.cumsum(x.T), CUBES, ["float64", "int32"]),
    Op("sort", nb.sort, np.sort, WIDE),
    Op(
        "sort(axis=1)",
        lambda x: nb.sort(x, 1, descending=True),
        lambda x: -np.sort(-x, 1),
        CUBES,
        ["float32"],
        errors=[(ValueError, ["sort:", "()"], f32())],
    ),
    Op("argsort", nb.argsort, lambda x: np.argsort(x, kind="stable"), WIDE, values=few_values, differentiable=False),
    Op(
        "argsort(descending)",
        lambda x: nb.argsort(x, 0, descending=True),
        lambda x: descending(x, 0),
        WIDE,
        values=few_values,
        differentiable=False,
    ),
    Op(
        "topk",
        lambda x: nb.topk(x, 3).values,
        lambda x: np.take_along_axis(x, descending(x, -1)[..., :3], -1),
        [[(4, 19)], [(3,)]],
        ["float32", "int8"],
        errors=[(ValueError, ["topk:", "k=3", "(2,)"], f32(2))],
    ),
    *(
        Op(
            f"searchsorted({side})",
            lambda a, b, side=side: nb.searchsorted(nb.sort(a), b, side=side),
            lambda a, b, side=side: np.searchsorted(np.sort(a), b, side=side),
            [[(n,), (3, 5)] for n in (13, 0, 1, 8)],
            ["float32", "uint8"],
            few_values,
            differentiable=False,
            errors=[(ValueError, ["searchsorted:", "(2, 2)"], f32(2, 2), f32(2))],
        )
        for side in ("left", "right")
    ),
    *index(np.s_[MASK], [[(3, 4)]]),
    *index(np.s_[1:, MASK, [0, 2]], [[(4, 3, 5)]]),
    *index(np.s_[..., np.outer(MASK, MASK), ::2], [[(2, 3, 3, 5)]]),
    *index(np.s_[:, True], [[(3, 4)]]),
    *index(np.s_[False], [[(3, 4)]]),
]
