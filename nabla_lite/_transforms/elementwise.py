"""`@elementwise`: a scalar Python function, compiled into the fused kernel around it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from .._array.dtypes import floating
from .._array.operands import TensorLike, broadcast_together, promoted
from .._tracing import record
from ..compiler import primitives as p
from ..compiler.ir import FLOAT32, DType, Node
from ..compiler.ir.dtypes import HALVES
from ..compiler.primitives.scalar_function import scalar_function

Derivatives = Callable[..., Any] | Sequence[Callable[..., Any] | None] | None


class ElementwiseFunction:
    def __init__(self, function: Callable[..., Any], derivative: Derivatives) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._name = function, getattr(function, "__name__", "elementwise")
        given = () if derivative is None else derivative if isinstance(derivative, Sequence) else [derivative]
        self._derivatives = [d if d is None or isinstance(d, ElementwiseFunction) else elementwise(d) for d in given]
        self._primitives: dict[tuple[DType, int], p.Elementwise] = {}

    def __call__(self, *operands: TensorLike) -> Any:
        return record(self._apply(broadcast_together(self._name, promoted(operands))))

    def _apply(self, nodes: Sequence[Node]) -> Node:
        """Numba widens to float64 at the first Python float, so a float result goes back to the operands' dtype."""
        given = nodes[0].dtype
        key = FLOAT32 if given in HALVES else given, len(nodes)
        if key not in self._primitives:
            partials: list[Any] = [functools.partial(self._partial, position) for position in range(len(nodes))]
            self._primitives[key] = scalar_function(self._function, key[0], partials)
        result = self._primitives[key](*(p.convert(node, key[0]) for node in nodes))
        return p.convert(result, floating(given)) if result.dtype.kind == "f" else result

    def _partial(self, position: int, tangent: Node, result: Node, *operands: Node) -> Node:
        derivative = self._derivatives[position] if position < len(self._derivatives) else None
        if derivative is None:
            raise TypeError(
                f"{self._name} has no derivative for argument {position}. Pass one to nb.elementwise as derivative=; "
                "for a second derivative, make that one an nb.elementwise function with a derivative of its own."
            )
        return p.multiply(p.convert(tangent, result.dtype), p.convert(derivative._apply(operands), result.dtype))


@overload
def elementwise(function: Callable[..., Any], *, derivative: Derivatives = None) -> ElementwiseFunction: ...
@overload
def elementwise(*, derivative: Derivatives = None) -> Callable[[Callable[..., Any]], ElementwiseFunction]: ...
def elementwise(function: Callable[..., Any] | None = None, *, derivative: Derivatives = None) -> Any:
    """Make a function of tensors from a function of numbers, which may have branches and loops, and use `math`.

    `derivative` is another function of the same numbers, or a tuple with one (or None) for each argument.
    """
    if function is None:
        return functools.partial(ElementwiseFunction, derivative=derivative)
    return ElementwiseFunction(function, derivative)
