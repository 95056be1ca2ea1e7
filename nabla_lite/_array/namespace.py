"""Every public array function, constant and dtype. The package exports exactly these from `_array`."""

from math import e, inf, nan, pi

from numpy import (
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

from .activations import log_softmax, relu, sigmoid, softmax
from .complex_numbers import angle, conj, imag, real, view_as_complex, view_as_real
from .contraction import tensordot, vecdot
from .creation import arange, empty, empty_like, from_numpy, full, full_like, ones, ones_like, tensor, zeros, zeros_like
from .devices import Device, cpu
from .diagonals import cross, diag, diagonal, kron, outer, trace
from .distances import allclose, cdist, isclose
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
from .rounding import ceil, copysign, floor, isfinite, isinf, nan_to_num, nextafter, round, sign, signbit, trunc
from .samples import cov, interp, median, quantile
from .scattering import bincount, index_add, index_select, scatter, scatter_add, scatter_reduce
from .sets import nonzero, unique_all, unique_counts, unique_inverse, unique_values
from .shifting import diff, flip, roll, unstack
from .special import digamma, erfc, erfinv, lgamma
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
    "Device", "__array_api_version__", "__array_namespace_info__", "abs", "acos", "acosh", "add", "all", "allclose",
    "angle", "any", "arange", "argmax", "argmin", "argsort", "asarray", "asin", "asinh", "astype", "atan", "atan2",
    "atanh", "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "bool", "broadcast_arrays", "broadcast_to", "can_cast", "cat", "cdist", "ceil", "clamp", "clip",
    "complex64", "complex128", "concat", "conj", "copysign", "cos", "cosh", "count_nonzero", "cov", "cpu", "cross",
    "cumsum", "cumulative_prod", "cumulative_sum", "diag", "diagonal", "diff", "digamma", "divide", "e", "einsum",
    "empty", "empty_like", "equal", "erf", "erfc", "erfinv", "exp", "expand_dims", "expm1", "eye", "finfo", "flip",
    "float16", "float32", "float64", "floor", "floor_divide", "from_dlpack", "from_numpy", "full", "full_like",
    "greater", "greater_equal", "hypot", "iinfo", "imag", "index_add", "index_select", "inf", "int8", "int16", "int32",
    "int64", "interp", "isclose", "isdtype", "isfinite", "isinf", "isnan", "kron", "less", "less_equal", "lgamma",
    "linspace", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logsumexp", "matmul", "matrix_transpose", "max", "maximum", "mean", "median", "meshgrid", "min",
    "minimum", "moveaxis", "multiply", "nan", "nan_to_num", "negative", "newaxis", "nextafter", "nonzero", "not_equal",
    "ones", "ones_like", "outer", "pad", "permute_dims", "pi", "positive", "pow", "prod", "quantile", "real",
    "reciprocal", "relu", "remainder", "repeat", "reshape", "result_type", "roll", "round", "rsqrt", "scatter",
    "scatter_add", "scatter_reduce", "searchsorted", "sigmoid", "sign", "signbit", "sin", "sinh", "softmax", "sort",
    "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "take", "take_along_axis", "tan", "tanh", "tensor",
    "tensordot", "tile", "topk", "trace", "tril", "triu", "trunc", "uint8", "uint16", "uint32", "uint64", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unstack", "var", "vecdot", "view_as_complex", "view_as_real",
    "where", "zeros", "zeros_like",
]  # fmt: skip
