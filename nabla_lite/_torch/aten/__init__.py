"""ATen's operators in terms of ours. Each file adds a family of them to the one table."""

from . import elementwise, images, indexing, layers, reductions, shapes  # noqa: F401
from .table import TABLE, Entry, Operands

__all__ = ["TABLE", "Entry", "Operands"]
