"""A tracing tensor compiler: PyTorch's way of writing, compiled to fused native kernels.

The names in `__all__` are the public API. Every module inside this package is internal.
"""

from numpy import bool, float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from ._array.creation import arange, from_numpy, full, full_like, ones, ones_like, tensor, zeros, zeros_like
from ._array.elementwise import (
    abs,
    add,
    astype,
    bitwise_and,
    bitwise_invert,
    bitwise_or,
    bitwise_xor,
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
    pow,
    remainder,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from ._array.indexing import take, take_along_axis
from ._array.manipulation import broadcast_to, concat, permute_dims, reshape, stack
from ._array.matmul import matmul
from ._array.reductions import argmax, argmin, max, mean, min, sum
from ._inspect import show_graph, stats, xpr
from ._jit.jitted import jit
from ._random import manual_seed, rand, randint, randn
from ._recording.modes import enable_grad, no_grad
from ._tensor import Tensor, realize
from ._transforms.control import cond, scan, while_loop
from ._transforms.custom import checkpoint, custom_vjp
from ._transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from ._transforms.jacobians import hessian, jacfwd, jacrev
from ._transforms.vmap import vmap
from .runtime.threads import set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "abs",
    "add",
    "arange",
    "argmax",
    "argmin",
    "astype",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_or",
    "bitwise_xor",
    "bool",
    "broadcast_to",
    "checkpoint",
    "concat",
    "cond",
    "cos",
    "custom_vjp",
    "divide",
    "enable_grad",
    "equal",
    "erf",
    "exp",
    "float16",
    "float32",
    "float64",
    "floor_divide",
    "from_numpy",
    "full",
    "full_like",
    "grad",
    "greater",
    "greater_equal",
    "hessian",
    "int8",
    "int16",
    "int32",
    "int64",
    "isnan",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "less",
    "less_equal",
    "log",
    "manual_seed",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "negative",
    "no_grad",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pow",
    "rand",
    "randint",
    "randn",
    "realize",
    "remainder",
    "reshape",
    "scan",
    "set_num_threads",
    "show_graph",
    "sin",
    "sqrt",
    "stack",
    "stats",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tanh",
    "tensor",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "xpr",
    "zeros",
    "zeros_like",
]  # fmt: skip
