"""Linear algebra, under the names of the array API's `linalg` extension."""

from ._array.statistics import vector_norm

__all__ = ["vector_norm"]
