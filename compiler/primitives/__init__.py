"""The operations of the graph IR. Each is one record: type rule, NumPy meaning, derivative and lowering.

Primitives neither broadcast nor convert. The front end spells that out, with `broadcast` and `cast` nodes.
"""

from ..ir.ops import Elementwise, Reduction
from ..ir.sources import constant, full, full_like, literal, parameter
from .aliases import alongside, barrier, exported, identity, outer, overwrite, spelled, stop_gradient, to
from .convolution import conv, transposed_conv
from .elementwise import (
    absolute,
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    conjugate,
    convert,
    copy,
    cos,
    divide,
    equal,
    erf,
    exp,
    floor_divide,
    from_parts,
    imag,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    real,
    remainder,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from .indexing import check_index, fail_if_nonzero, gather, index_error, scatter
from .matmul import matmul
from .ordered import argsort, cumsum, sort
from .shapes import (
    batch_size,
    broadcast,
    broadcast_to,
    inverse_order,
    lift,
    lifted,
    permute,
    reduce_max,
    reduce_min,
    reduce_sum,
    reshape,
    reshape_to,
)
from .slices import concat, offset, slice_, update_slice
from .sources import iota, or_zeros, unset
from .tuples import Region, is_opaque, result, result_types, results
from .windows import framed, sliding, windows
