"""Activation functions that stay finite, and have the right gradient at 0 and far from it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._recording.cell import record
from ..compiler import primitives as p
from ..compiler.primitives import special
from .dtypes import floating
from .elementwise import aligned, on_floats
from .operands import TensorLike

if TYPE_CHECKING:
    from .._tensor import Tensor


def sigmoid(x: TensorLike, /) -> Tensor:
    return on_floats(special.sigmoid, x)


def softplus(x: TensorLike, /) -> Tensor:
    return record(special.logaddexp(*aligned("softplus", x, adjust=floating), 0))


def relu(x: TensorLike, /) -> Tensor:
    """NaN stays NaN. The gradient at 0 is 0, where that of `maximum(x, 0)` is a half."""
    (node,) = aligned("relu", x, kinds="iuf")
    return record(p.where(p.less_equal(node, 0), 0, node))
