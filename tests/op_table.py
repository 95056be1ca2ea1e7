"""One row for each operation: what NumPy says it gives, the shapes and dtypes to try, and the mistakes it must name."""

import math
import operator

import numpy as np
from op_rows import (
    ALL,
    BITS,
    CUBES,
    FLOATS,
    LANES,
    LARGE,
    MATRICES,
    NUMBERS,
    ONE,
    TWO,
    Op,
    as_float,
    binary,
    f32,
    far_from_zero,
    few_values,
    index,
    math_function,
    positive,
    reductions,
    wide,
    wide_mean,
    wide_sum,
)
from op_table_math import ELEMENTWISE, REDUCTIONS
from op_table_order import ORDERED_OPS
from op_table_science import SCIENCE
from op_table_shapes import CONTRACTIONS, MANIPULATIONS

import nabla_lite as nb


def product(name, function, shapes, dtypes=("float32", "float64"), errors=()):
    return Op(name, function, lambda a, b: function(*wide(a, b)).astype(a.dtype), shapes, dtypes, errors=errors)


SIDES = [(7, 9, 2 * LANES + 1), (6, 16, 16), (5, 3, LANES - 1), (13, 257, 37), (131, 67, 139), (301, 521, 263)]
THIN = [(1, 1, 1), (1, 19, 23), (23, 19, 1), (11, 1, 13), (1, 1009, 1), (2, 2, 2), (0, 3, 4), (3, 0, 4), (3, 4, 0)]
PICKS = np.array([[2, 0, -1], [0, 0, 1]])
S = np.s_

REPEATED = np.array([3, 0, 3, -1, 2])


def accumulated_at(ufunc, x, updates):
    ufunc.at(result := x.copy(), REPEATED, updates)
    return result


OPS = [
    binary("add", operator.add),
    binary(
        "subtract", operator.sub, dtypes=NUMBERS, errors=[(TypeError, ["subtract:", "bool"], f32(2) > 0, f32(2) > 0)]
    ),
    binary("multiply", operator.mul),
    binary("divide", operator.truediv, as_float(np.divide), values=positive),
    binary("floor_divide", operator.floordiv, dtypes=NUMBERS, smooth_values=far_from_zero),
    binary("remainder", operator.mod, dtypes=NUMBERS, smooth_values=far_from_zero),
    binary("pow", operator.pow, dtypes=NUMBERS, values=positive),
    binary("maximum", nb.maximum, np.maximum),
    binary("minimum", nb.minimum, np.minimum),
    *(
        binary(name, getattr(operator, method), values=few_values, differentiable=False)
        for name, method in [
            ("equal", "eq"),
            ("not_equal", "ne"),
            ("less", "lt"),
            ("less_equal", "le"),
            ("greater", "gt"),
            ("greater_equal", "ge"),
        ]
    ),
    *(
        binary(
            name, function, dtypes=BITS, differentiable=False, errors=[(TypeError, [name, "float32"], f32(2), f32(2))]
        )
        for name, function in [
            ("bitwise_and", operator.and_),
            ("bitwise_or", operator.or_),
            ("bitwise_xor", operator.xor),
        ]
    ),
    Op("bitwise_invert", operator.invert, dtypes=BITS, differentiable=False, errors=[(TypeError, ["float32"], f32(2))]),
    Op("negative", operator.neg, dtypes=NUMBERS, errors=[(TypeError, ["negative:", "bool", "(2,)"], f32(2) > 0)]),
    Op("abs", abs),
    Op("isnan", nb.isnan, np.isnan, dtypes=["float32", "int32"], differentiable=False),
    Op("scalars", lambda x: (3 - x) * 2 + x // 2 - 7 % (x * x + 1), dtypes=["float32", "float64", "int32", "uint8"]),
    Op("whole powers", lambda x: x**0 + x**1 + x**2 + x**3 + x**4 + x**5, dtypes=["float32", "int64"], values=positive),
    Op("other powers", lambda x: x**-1 + x**0.5 + x**-0.5 + x**2.0 + 2**x, dtypes=FLOATS[:2], values=positive),
    math_function("exp"),
    math_function("log", values=positive),
    math_function("sqrt", values=positive),
    math_function("tanh"),
    math_function("erf", np.vectorize(math.erf, otypes=[float])),
    math_function("sin"),
    math_function("cos"),
    Op(
        "where",
        lambda x, y: nb.where(x > y, x, y),
        lambda x, y: np.where(x > y, x, y),
        TWO,
    ),
    Op(
        "where(condition)",
        lambda x, y: nb.where(x, y, 2),
        lambda x, y: np.where(x, y, 2),
        TWO[:1],
        NUMBERS,
        few_values,
        differentiable=False,
        errors=[(ValueError, ["where:", "(2,)", "(3,)"], f32(2), f32(3))],
    ),
    *(
        Op(
            f"astype({to})",
            lambda x, to=to: x.astype(to),
            shapes=ONE[:1],
            values=positive,
            differentiable=to == "float64",
        )
        for to in ALL
    ),
    *reductions("sum", wide_sum),
    *reductions("mean", wide_mean),
    *reductions("max"),
    *reductions("min"),
    *reductions("argmax", values=few_values, differentiable=False),
    *reductions("argmin", values=few_values, differentiable=False),
    Op(
        "reshape",
        lambda x: (x.reshape(-1, 3) * 2).reshape(1, 3, -1),
        shapes=[[(3, LANES + 1)], [(3,)], [(7, 6, 5)]],
        errors=[(ValueError, ["reshape:", "(2, 4)", "(-1, 3)"], f32(2, 4))],
    ),
    Op("T", lambda x: x.T, shapes=[*MATRICES, *LARGE, *CUBES, [()], [(0, 3)]]),
    Op("mT", lambda x: x.mT, shapes=CUBES, dtypes=["float32"], errors=[(ValueError, ["mT:", "(3,)"], f32(3))]),
    Op(
        "permute_dims",
        lambda x: nb.permute_dims(x, (1, -1, 0)).reshape(-1) + 1,
        lambda x: np.permute_dims(x, (1, -1, 0)).reshape(-1) + 1,
        CUBES,
        ["float32", "int8"],
        errors=[(ValueError, ["permute_dims:", "(2, 3)"], f32(2, 3)), (ValueError, ["(2, 3, 4, 5)"], f32(2, 3, 4, 5))],
    ),
    Op(
        "broadcast_to",
        lambda x: nb.broadcast_to(x, (3, 5, LANES + 1)),
        lambda x: np.broadcast_to(x, (3, 5, LANES + 1)),
        [[(5, 1)], [()], [(LANES + 1,)], [(3, 1, 1)]],
        errors=[(ValueError, ["broadcast_to:", "(2,)", "(3, 5"], f32(2))],
    ),
    *(
        Op(
            f"concat({copies} pairs, axis={axis})",
            lambda x, y, axis=axis, copies=copies: nb.concat([x, y] * copies, axis),
            lambda x, y, axis=axis, copies=copies: np.concat([x, y] * copies, axis),
            [
                [shape[::order] for shape in pair]
                for pair in [[(5, 3), (LANES + 1, 3)], [(1, 1), (1, 1)], [(0, 9), (2, 9)]]
            ],
            ALL if copies == 1 else ["float32"],
            errors=[(ValueError, ["concat:", "(2, 3)", "(4, 5)"], f32(2, 3), f32(4, 5))],
        )
        for axis, order in [(0, 1), (-1, -1)]
        for copies in (1, 3)
    ),
    Op(
        "stack",
        lambda x, y: nb.stack([x, y, x], 1),
        lambda x, y: np.stack([x, y, x], 1),
        [[(n, 3), (n, 3)] for n in (LANES + 1, 1, 0)],
        ["float32"],
        errors=[(ValueError, ["stack:", "(2,)", "(3,)"], f32(2), f32(3))],
    ),
    *index(S[1], errors=[(IndexError, ["index 1", "axis 0", "size 1"], f32(1, 2))], dtypes=ALL),
    *index(S[:, 1:-1, 2], errors=[(IndexError, ["3 indices", "(4, 5)"], f32(4, 5))]),
    *index(S[..., ::2], dtypes=ALL),
    *index(S[::-1, None, -2:0:-2, ::-1]),
    *index(S[2:2, :, 100:]),
    *index(S[-1, -1, -1]),
    *index(S[PICKS], errors=[(IndexError, ["index 2", "axis 0", "size 2"], f32(2))], dtypes=ALL),
    *index(S[:, [3, 0]]),
    *index(S[..., PICKS], dtypes=ALL),
    *index(S[[0, 2], :, [1, -1]], errors=[(IndexError, ["index 1", "axis 2"], f32(3, 1, 1))]),
    *index(S[1:, [[0], [2]], [1, 3, 4]]),
    *index(S[0, :, [1, 2]]),
    *index(S[None, :, 0, [1, 2]]),
    *index(S[:, [0, 1], ..., [1, 2]]),
    *index(S[[]]),
    Op(
        "take",
        lambda x: nb.take(x, PICKS, axis=1),
        lambda x: np.take(x, PICKS, axis=1),
        [[(4, 3)], [(0, 5)], [(LANES + 1, 7, 3)]],
        ["float32"],
        errors=[(ValueError, ["take:", "axis 1", "(3,)"], f32(3))],
    ),
    Op(
        "take_along_axis",
        lambda x: nb.take_along_axis(x, PICKS, axis=1),
        lambda x: np.take_along_axis(x, PICKS, axis=1),
        [[(2, 3)], [(1, 31)]],
        ["float32"],
        errors=[(ValueError, ["take_along_axis:", "(2, 3)", "(4, 3)"], f32(4, 3))],
    ),
    *(
        Op(
            f"at.{name}",
            lambda x, y, name=name: getattr(x.at[REPEATED], name)(y),
            lambda x, y, ufunc=ufunc: accumulated_at(ufunc, x, y),
            [[(4, LANES + 1), (5, LANES + 1)], [(4,), (5,)], [(6, 3), ()]],
        )
        for name, ufunc in (("max", np.maximum), ("min", np.minimum))
    ),
    product(
        "matmul",
        operator.matmul,
        [[(m, k), (k, n)] for m, k, n in SIDES + THIN],
        ALL,
        errors=[
            (ValueError, ["matmul:", "(2, 3)", "(4, 5)"], f32(2, 3), f32(4, 5)),
            (ValueError, ["matmul:", "(2, 3, 4)", "(5, 4, 3)"], f32(2, 3, 4), f32(5, 4, 3)),
            (ValueError, ["matmul:", "()", "(3,)"], f32(), f32(3)),
        ],
    ),
    product("a.T @ b", lambda a, b: a.T @ b, [[(k, m), (k, n)] for m, k, n in SIDES]),
    product("a @ b.T", lambda a, b: a @ b.T, [[(m, k), (n, k)] for m, k, n in SIDES], NUMBERS),
    product("a.T @ b.T", lambda a, b: a.T @ b.T, [[(k, m), (n, k)] for m, k, n in SIDES]),
    product("strided matmul", lambda a, b: a[::-1, ::2] @ b[::2, 1:], [[(m, k), (k, n)] for m, k, n in SIDES[:4]]),
    product(
        "batched matmul",
        operator.matmul,
        [
            [(3, 7, 5), (3, 5, 11)],
            [(2, 1, 7, 5), (3, 5, 4)],
            [(7, 5), (2, 5, 9)],
            [(2, 3, 7, 5), (5, 9)],
            [(5,), (2, 5, 3)],
            [(2, 3, 5), (5,)],
            [(5,), (5,)],
            [(0, 3, 5), (0, 5, 2)],
        ],
    ),
    *ELEMENTWISE,
    *REDUCTIONS,
    *MANIPULATIONS,
    *CONTRACTIONS,
    *ORDERED_OPS,
    *SCIENCE,
]
