"""The workloads. Each takes a framework's vocabulary, an input maker and its sizes.

It returns a function, the arguments, and the floating-point operations of a call. A model counts only its matmuls, and
elsewhere a special function counts as one. Every function returns a list of tensors. Inputs are float32 or int64.
"""

# ruff: noqa: I001 - the order of the imports is that of the report

from . import fused, models, small, vision, irregular, loops, awkward, science  # noqa: F401 - they register workloads
from .registry import CEILINGS, SIZES, WORKLOADS
from .training import with_gradients

__all__ = ["CEILINGS", "SIZES", "WORKLOADS", "with_gradients"]
