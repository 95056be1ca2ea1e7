"""The ways to construct a tensor."""

from collections.abc import Callable, Sequence
from typing import Any

from .._array import creation
from .._array.axes import ShapeLike, checked_shape
from .._array.devices import DeviceLike, placed
from .._array.dtypes import DTypeLike, as_dtype, or_default_float
from .._array.operands import TensorLike
from .._tracing import lazy, recording
from .._tracing.batch_marks import BatchMark
from .._tracing.modes import modes
from .._tracing.tensor import Tensor, adopt, tensor_methods
from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Type
from .hints import add_hints


@tensor_methods
class Construction(Tensor):
    def __init__(
        self,
        array: TensorLike = None,
        requires_grad: bool | None = None,
        is_batched: bool = False,
        args: Sequence[Tensor] | None = None,
        back_fns: Sequence[Callable[[Tensor], Tensor]] | None = None,
        dtype: DTypeLike = None,
        name: str | None = None,
        _id: int | None = None,
        *,
        device: DeviceLike = None,
        shape: ShapeLike | None = None,
        materialize: bool = False,
        batch_dims: Sequence[int] = (),
    ) -> None:
        if (array is None) == (shape is None):
            raise TypeError("Tensor takes either data or shape=")
        if requires_grad not in (None, False, True) or (isinstance(array, int) and requires_grad.__class__ is int):
            raise TypeError(f"Tensor: the second argument is requires_grad. For a shape, use nb.empty({array}, ...)")
        if requires_grad is None:
            requires_grad = shape is None and (dtype is None or as_dtype(dtype).kind in INEXACT)
        if shape is None:
            node = creation.copied(array, dtype, requires_grad)
        else:
            type = Type(checked_shape("Tensor", shape), or_default_float(dtype))
            node = p.full(type.shape, 0, type.dtype) if materialize else p.unset(type=type, reason="")
        node = placed("Tensor", node, device)
        if requires_grad:
            node = self._from_back_fns(node, args, back_fns) if args or back_fns else recording.leaf(node, self)
        adopt(self, node if requires_grad else lazy.alias(p.identity, node), modes.trace)

        if is_batched:
            self._node.batch_mark = BatchMark(1, len(self))
        if batch_dims and tuple(batch_dims) != self.batch_dims:
            raise ValueError(f"Tensor: batch_dims={batch_dims} must be those of the enclosing vmaps, {self.batch_dims}")
        if name is not None:
            self.name = name
        if _id is not None:
            vars(self)["_id"] = _id

    @property
    def T(self) -> Any:  # noqa: N802
        """The axes in reverse. Called, as `x.T()`, it swaps only the last two."""
        reversed_axes = self.transpose()
        reversed_axes.__class__ = _Transposed
        return reversed_axes


class _Transposed(Tensor):
    def __call__(self) -> Tensor:
        return self.transpose().mT

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, *super().__reduce__()[1:]


add_hints(Tensor)
