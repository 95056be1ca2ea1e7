"""The graph IR: types, nodes and graphs, with their printer, verifier, rewriter and NumPy evaluator."""

from .dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    HALVES,
    INEXACT,
    INT32,
    INT64,
    UINT8,
    UINT32,
    UINT64,
    Array,
    DType,
)
from .graph import Graph, Kind, Node, Origin, Primitive, ancestry, new_node, require, require_real, stamp
from .ops import Elementwise, Reduction
from .rewriting import rewrite, substitute
from .sizes import Size, divides, greatest, is_symbolic, known_factor, least, possibly, surely, typical
from .sources import full, full_like, literal, parameter
from .types import TUPLE, Lengths, Type
