"""A tensor's operators, and the array functions that are also methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._array import elementwise, indexing, logic, manipulation, reductions
from .._array.axes import integers
from .._array.dtypes import DTypeLike
from .._array.matmul import matmul
from .._array.operands import TensorLike, is_tensor_like
from .._tracing import Tensor, here, tensor_methods, updates
from .._tracing.lost_writes import warns_if_lost
from .._tracing.turns import updates_in_place
from ..compiler import primitives as p
from ..compiler.ir.dtypes import FLOAT32
from .gradients import Gradients

Function = Callable[[TensorLike, TensorLike], "Tensor"]
Operator = Callable[[Any, TensorLike], "Tensor"]


def _forward(function: Function) -> Operator:
    return lambda self, other: function(self, other) if is_tensor_like(other) else NotImplemented


def _operators(function: Function) -> tuple[Operator, Operator, Operator]:
    """`x + y`, `y + x` and `x += y`."""

    @updates_in_place
    def in_place(self: Tensor, other: TensorLike) -> Tensor:
        old, new = here(self)._node, function(self, other)._node
        if new.shape != old.shape:
            raise ValueError(f"{function.__name__}: a result of shape {new.shape} cannot update shape {old.shape}")
        if not np.can_cast(new.dtype, FLOAT32 if old.dtype.kind == "f" else old.dtype, "same_kind"):
            raise TypeError(f"{function.__name__}: a {new.dtype} result cannot update an {old.dtype} tensor")
        updates.update(self, p.convert(new, old.dtype), by_tracked=isinstance(other, Tensor) and other.requires_grad)
        return self

    in_place.__doc__ = f"`{function.__name__}` of this tensor and `other`, in place."
    return _forward(function), _forward(lambda self, other: function(other, self)), in_place


@tensor_methods
class Operators(Tensor):
    __array_priority__ = 1000  # so that `array + tensor` comes here

    # Shapes

    def reshape(self, shape: Any = (), *lengths: int) -> Tensor:
        """`reshape(2, 3)` or `reshape((2, 3))`. One length may be -1."""
        return manipulation.reshape(self, (shape, *lengths))

    def permute(self, axes: Any = (), *more: int) -> Tensor:
        """The axes in another order: `permute(2, 0, 1)` or `permute((2, 0, 1))`."""
        return manipulation.permute_dims(self, (axes, *more))

    def transpose(self, axes: Any = None, *more: int) -> Tensor:
        """With no argument, reverse the axes. Two axes are swapped, and a tuple of all of them is a permutation."""
        if axes is None:
            return self.permute(range(self.ndim)[::-1])
        named = integers("transpose", "axes", (axes, *more))
        if len(named) == 2 and (more or self.ndim != 2):
            return manipulation.swap_axes("transpose", self, named)
        return self.permute(named)

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """The last two axes swapped."""
        return manipulation.swap_axes("mT", self, (-2, -1))

    __getitem__ = indexing.getitem
    __setitem__ = warns_if_lost(indexing.setitem)

    # Arithmetic

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """This tensor converted to `dtype`. With `copy=False`, itself if it has that already."""
        return elementwise.astype(self, dtype, copy=copy)

    abs = __abs__ = elementwise.abs
    cos = elementwise.cos
    erf = elementwise.erf
    exp = elementwise.exp
    log = elementwise.log
    pow = elementwise.pow
    sin = elementwise.sin
    sqrt = elementwise.sqrt
    tanh = elementwise.tanh

    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    sum = reductions.sum

    __neg__ = elementwise.negative
    __pos__ = Gradients.clone
    __invert__ = elementwise.bitwise_invert
    __add__, __radd__, __iadd__ = _operators(elementwise.add)
    __sub__, __rsub__, __isub__ = _operators(elementwise.subtract)
    __mul__, __rmul__, __imul__ = _operators(elementwise.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(elementwise.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(elementwise.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(elementwise.remainder)
    __pow__, __rpow__, __ipow__ = _operators(elementwise.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(matmul)
    __and__, __rand__, __iand__ = _operators(elementwise.bitwise_and)
    __or__, __ror__, __ior__ = _operators(elementwise.bitwise_or)
    __lshift__, __rlshift__, __ilshift__ = _operators(logic.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(logic.bitwise_right_shift)
    __xor__, __rxor__, __ixor__ = _operators(elementwise.bitwise_xor)

    __eq__ = _forward(elementwise.equal)
    __ne__ = _forward(elementwise.not_equal)
    __lt__ = _forward(elementwise.less)
    __le__ = _forward(elementwise.less_equal)
    __gt__ = _forward(elementwise.greater)
    __ge__ = _forward(elementwise.greater_equal)
    __hash__ = object.__hash__
