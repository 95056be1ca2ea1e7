"""The rows of `op_table.py` for functions that rearrange axes or contract them."""

from dataclasses import replace
from functools import partial

import numpy as np
from helpers import NUMPY
from op_rows import ALL, LANES, Op, f32

import nabla_lite as nb

CUBE = (3, 5, LANES + 1)


def call(name, use, shapes=([CUBE], [(2, 0, 3)]), dtypes=("float32", "int8"), wrong=None):
    """`use(function, *arrays)` calls ours, or NumPy's of the same name. Arguments of the `wrong` shapes must raise."""
    short = name.partition("(")[0]
    errors = [(ValueError, [f"{short}:", *map(str, wrong)], *(f32(*shape) for shape in wrong))] if wrong else []
    return Op(
        name, partial(use, getattr(nb, short)), partial(use, getattr(NUMPY, short)), shapes, dtypes, errors=errors
    )


def weighted(parts):
    """Several results as one, in which each still counts."""
    return sum(part * (number + 1) for number, part in enumerate(parts))


WIDTHS = ((1, 0), (7, 12), (0, 2))

MANIPULATIONS = [
    call("matrix_transpose", lambda f, x: f(x), wrong=[(3,)]),
    call("moveaxis", lambda f, x: f(x, 0, -1)),
    call("moveaxis(two)", lambda f, x: f(x, (2, 0), (0, 1)), wrong=[(2, 3)]),
    call("expand_dims", lambda f, x: f(x, axis=-3), wrong=[(3,)]),
    call("expand_dims(two)", lambda f, x: f(x, (4, 1))),
    call("squeeze", lambda f, x: f(x, (0, -1)), [[(1, 3, 1, 1)], [(1, 1)]], wrong=[(1, 3)]),
    call("squeeze(all)", lambda f, x: f(x), [[(1, 3, 1, 2)], [()]]),
    call("broadcast_arrays", lambda f, x, y: weighted(f(x, y)), [[(3, 1), (5,)], [(), ()]], wrong=[(2,), (3,)]),
    call("flip", lambda f, x: f(x), [[CUBE], [()], [(0, 1)]]),
    call("flip(axis)", lambda f, x: f(x, axis=(0, -2)), wrong=[(3,)]),
    call("roll", lambda f, x: f(x, 7), [[CUBE], [()], [(0, 2)]]),
    call("roll(axes)", lambda f, x: f(x, (-4, 100, 1), axis=(0, 2, -1)), wrong=[(2, 3)]),
    call("roll(one shift)", lambda f, x: f(x, 3, axis=(0, 1))),
    call("unstack", lambda f, x: weighted(f(x, axis=1)), [[CUBE], [(0, 2)]], wrong=[(3,)]),
    call("diff", lambda f, x: f(x), [[CUBE], [(1,)], [(2, 0)]], ALL, wrong=[()]),
    call("diff(n)", lambda f, x: f(x, n=3, axis=1), [[CUBE], [(2, 2)]]),
    call("diff(ends)", lambda f, x, y, z: f(x, axis=0, prepend=y, append=z), [[(4, 3), (), (2, 3)]]),
    call("diff(append)", lambda f, x, y: f(x, n=2, append=y), [[(4, 3), (4, 1)]], wrong=[(4, 3), (2, 1)]),
    call("repeat", lambda f, x: f(x, 3), [[CUBE], [()], [(0, 2)]]),
    call("repeat(axis)", lambda f, x: f(x, 2, axis=1), wrong=[(3,)]),
    call("repeat(none)", lambda f, x: f(x, 0, axis=-1)),
    call("repeat(each)", lambda f, x: f(x, [2, 0, 3], axis=0), [[CUBE], [(3,)]], wrong=[(4, 2)]),
    call("tile", lambda f, x: f(x, (2, 3)), [[CUBE], [(3,)], [()], [(0, 1)]]),
    call("pad", lambda f, x: f(x, 2), [[CUBE], [(0, 3)], [(1,)]], ALL),
    call("pad(pair)", lambda f, x: f(x, (0, 3), constant_values=7)),
    call("pad(each)", lambda f, x, y: f(x, WIDTHS, constant_values=y), [[CUBE, (3, 2)], [CUBE, (2,)]]),
    *(
        call(f"pad({mode})", lambda f, x, mode=mode: f(x, WIDTHS, mode), [[CUBE], [(1, 1, 1)]], wrong=[shape])
        for mode, shape in [("edge", (2, 3)), ("reflect", (2, 0, 3)), ("symmetric", (0, 1, 1)), ("wrap", (4, 5))]
    ),
    call("tril", lambda f, x: f(x), dtypes=ALL, wrong=[(3,)]),
    call("tril(k)", lambda f, x: f(x, k=-2)),
    call("triu", lambda f, x: f(x, k=3)),
    call("meshgrid", lambda f, *vectors: weighted(f(*vectors)), [[(3,), (LANES + 1,), (2,)], [(3,)], [(0,), (1,)]]),
    call("meshgrid(ij)", lambda f, *vectors: weighted(f(*vectors, indexing="ij")), [[(3,), (5,)]]),
]


def contraction(name, use, shapes, dtypes=("float32",), wrong=None):
    row = call(name, use, shapes, dtypes, wrong)

    def in_float64(*arrays):
        wide = (array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays)
        return np.asarray(row.numpy(*wide)).astype(arrays[0].dtype)

    return replace(row, numpy=in_float64)


def einsum(equation, *shapes, **options):
    return contraction(f"einsum({equation})", lambda f, *arrays: f(equation, *arrays), shapes, **options)


CONTRACTIONS = [
    contraction(
        "tensordot", lambda f, x, y: f(x, y), [[(2, 3, 4), (3, 4, 5)], [(3, 0), (3, 0)]], ALL, [(2, 3), (3, 2)]
    ),
    contraction("tensordot(outer)", lambda f, x, y: f(x, y, axes=0), [[(2, 3), (1, 4)], [(), ()]]),
    contraction("tensordot(pairs)", lambda f, x, y: f(x, y, axes=((2, 0), (0, -1))), [[(2, 3, 4), (4, 5, 2)]]),
    contraction(
        "vecdot", lambda f, x, y: f(x, y), [[(2, 1, 9), (3, 9)], [(5,), (5,)], [(2, 0), (0,)]], ALL, [(3,), (1,)]
    ),
    contraction("vecdot(axis)", lambda f, x, y: f(x, y, axis=-2), [[(2, 7, 3), (7, 3)]], wrong=[(7, 2), (7, 3)]),
    einsum("ij,jk->ik", [(5, 7), (7, 9)], [(1, 1), (4, 1)], [(2, 0), (0, 3)], dtypes=ALL, wrong=[(2, 3), (4, 5)]),
    einsum("bhqd, bhkd -> bhqk", [(2, 3, 5, 4), (2, 3, 7, 4)], [(2, 1, 5, 4), (1, 3, 7, 4)], wrong=[(2, 3), (2, 3)]),
    einsum("kj,Ba", [(2, 3), (4, 5)]),
    einsum("ii", [(5, 5)], [(1, 1)], [(0, 0)], dtypes=ALL, wrong=[(1, 3)]),
    einsum("ijiki->kij", [(3, 2, 3, 4, 3)]),
    einsum("iij,jkk,->ki", [(3, 3, 4), (4, 5, 5), ()]),
    einsum("...ij,j...->i...", [(2, 1, 3, 4), (4, 5)], [(3, 4), (4,)], wrong=[(2, 3, 4), (4, 5)]),
    einsum("i...i", [(3, 2, 4, 3)]),
    einsum("ij,ij,ij->j", [(3, 4), (3, 4), (3, 1)], wrong=[(3, 4), (3, 4)]),
    einsum("ab,bc,cd,de,xa->e", [(3, 4), (4, 2), (2, 5), (5, 3), (2, 3)], dtypes=["float64", "int8", "bool"]),
]
