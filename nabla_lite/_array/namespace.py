"""Every public array function, constant and dtype. The package exports exactly these from `_array`."""

from math import e, inf, nan, pi

from numpy import bool, float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from .activations import log_softmax, relu, sigmoid, softmax
from .contraction import tensordot, vecdot
from .creation import arange, empty, empty_like, from_numpy, full, full_like, ones, ones_like, tensor, zeros, zeros_like
from .devices import Device, cpu
from .einsum import einsum
from .elementwise import (
    abs,
    add,
    astype,
    bitwise_and,
    bitwise_invert,
    bitwise_or,
    bitwise_xor,
    clip,
    conj,
    cos,
    divide,
    equal,
    erf,
    exp,
    floor_divide,
    greater,
    greater_equal,
    isnan,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    rsqrt,
    sin,
    sqrt,
    square,
    subtract,
    tanh,
    where,
)
from .grids import eye, linspace, meshgrid, tril, triu
from .indexing import take, take_along_axis
from .interchange import asarray, from_dlpack
from .introspection import __array_namespace_info__, can_cast, finfo, iinfo, isdtype, result_type
from .logic import bitwise_left_shift, bitwise_right_shift, logical_and, logical_not, logical_or, logical_xor
from .manipulation import (
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    stack,
)
from .matmul import matmul
from .ordering import argsort, cumsum, cumulative_prod, cumulative_sum, searchsorted, sort, topk
from .reductions import all, any, argmax, argmin, count_nonzero, max, mean, min, prod, sum
from .repetition import pad, repeat, tile
from .rounding import ceil, copysign, floor, isfinite, isinf, nextafter, round, sign, signbit, trunc
from .sets import nonzero, unique_all, unique_counts, unique_inverse, unique_values
from .shifting import diff, flip, roll, unstack
from .statistics import logsumexp, std, var
from .transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cosh,
    expm1,
    hypot,
    log1p,
    log2,
    log10,
    logaddexp,
    sinh,
    tan,
)

__array_api_version__ = "2024.12"
newaxis = None
cat = concat
clamp = clip

__all__ = [
    "Device", "__array_api_version__", "__array_namespace_info__", "abs", "acos", "acosh", "add", "all", "any",
    "arange", "argmax", "argmin", "argsort", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool",
    "broadcast_arrays", "broadcast_to", "can_cast", "cat", "ceil", "clamp", "clip", "concat", "conj", "copysign", "cos",
    "cosh", "count_nonzero", "cpu", "cumsum", "cumulative_prod", "cumulative_sum", "diff", "divide", "e", "einsum",
    "empty", "empty_like", "equal", "erf", "exp", "expand_dims", "expm1", "eye", "finfo", "flip", "float16", "float32",
    "float64", "floor", "floor_divide", "from_dlpack", "from_numpy", "full", "full_like", "greater", "greater_equal",
    "hypot", "iinfo", "inf", "int8", "int16", "int32", "int64", "isdtype", "isfinite", "isinf", "isnan", "less",
    "less_equal", "linspace", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logsumexp", "matmul", "matrix_transpose", "max", "maximum", "mean", "meshgrid", "min",
    "minimum", "moveaxis", "multiply", "nan", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "ones",
    "ones_like", "pad", "permute_dims", "pi", "positive", "pow", "prod", "real", "reciprocal", "relu", "remainder",
    "repeat", "reshape", "result_type", "roll", "round", "rsqrt", "searchsorted", "sigmoid", "sign", "signbit", "sin",
    "sinh", "softmax", "sort", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "take",
    "take_along_axis", "tan", "tanh", "tensor", "tensordot", "tile", "topk", "tril", "triu", "trunc", "uint8", "uint16",
    "uint32", "uint64", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack", "var", "vecdot",
    "where", "zeros", "zeros_like",
]  # fmt: skip
