"""The kinds of primitive that carry more than `Primitive` does."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .dtypes import DType
from .graph import Node, Primitive, new_node
from .sources import full_like


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Primitive):
    """Computes each element from the operands' elements at the same index."""

    # (*operand values, **params) -> value, in LLVM IR, for any number of lanes
    emit: Callable[..., Any] = field(kw_only=True)
    # Kernels compute on filler in masked lanes and past the edges of a concat. A user's function could hang on that.
    accepts_filler: bool = field(default=True, kw_only=True)

    def __call__(self, *inputs: Node | float, **params: Any) -> Node:
        """A number among the operands stands for a literal like the last node."""
        model = next(operand for operand in reversed(inputs) if isinstance(operand, Node))
        nodes = tuple(operand if isinstance(operand, Node) else full_like(model, operand) for operand in inputs)
        return new_node(self, nodes, params, self.infer(*nodes, **params))


def _over_shifted_axes(node: Node, x: Node) -> Node:
    return node.op(x, axes=tuple(axis + 1 for axis in node.params["axes"]))


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Primitive):
    """Combines the elements along `axes`, which stay in the shape with length 1."""

    combine: Elementwise = field(kw_only=True)
    initial: Callable[[DType], Any] = field(kw_only=True)
    batch: Callable[..., Any] | None = field(default=_over_shifted_axes, kw_only=True)
