"""tiny-pytorch's operations, as classes and as functions. They compile and fuse like the array functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._array import namespace as xp
from ._array.activations import relu as _relu
from ._array.axes import Axes, ShapeLike, checked_axes, checked_integer
from ._array.convolution import convolve
from ._spellings.op import Composed, TensorOp, TensorTuple, TensorTupleOp

__all__ = [
    "BroadcastTo", "Conv", "Dilate", "EWiseAdd", "EWiseDivide", "EWiseMul", "EWisePower", "Exp", "Flip", "Log",
    "LogSumExp", "MakeTensorTuple", "MatMul", "Negate", "ReLU", "Reshape", "ScalarAdd", "ScalarDivide", "ScalarMul",
    "ScalarPower", "Split", "Stack", "Summation", "Tanh", "TensorOp", "TensorTupleOp", "Transpose", "TupleGetItem",
    "UnDilate", "add", "add_scalar", "broadcast_to", "conv", "dilate", "divide", "divide_scalar", "exp", "flip", "log",
    "logsumexp", "make_tuple", "matmul", "mul_scalar", "multiply", "negate", "power", "power_scalar", "relu", "reshape",
    "split", "stack", "summation", "tanh", "transpose", "tuple_get_item", "undilate",
]  # fmt: skip


class _One(Composed, TensorOp):
    pass


class _Several(Composed, TensorTupleOp, TensorOp):
    pass


class EWiseAdd(_One):
    """Adds two tensors, element by element."""

    _apply = staticmethod(xp.add)


class EWiseMul(_One):
    """Multiplies two tensors, element by element."""

    _apply = staticmethod(xp.multiply)


class EWiseDivide(_One):
    """Divides one tensor by another, element by element."""

    _apply = staticmethod(xp.divide)


class EWisePower(_One):
    """Raises one tensor to the power of another, element by element."""

    _apply = staticmethod(xp.pow)


class MatMul(_One):
    """The matrix product of two tensors."""

    _apply = staticmethod(xp.matmul)


class Negate(_One):
    """Negates each element."""

    _apply = staticmethod(xp.negative)


class Exp(_One):
    """e to the power of each element."""

    _apply = staticmethod(xp.exp)


class Log(_One):
    """The natural logarithm of each element."""

    _apply = staticmethod(xp.log)


class Tanh(_One):
    """The hyperbolic tangent of each element."""

    _apply = staticmethod(xp.tanh)


class ReLU(_One):
    """Replaces each negative element with 0."""

    _apply = staticmethod(_relu)


@dataclass(eq=False)
class _WithScalar(_One):
    scalar: float


class ScalarAdd(_WithScalar):
    """Adds `scalar` to each element."""

    def _apply(self, a: Any) -> Any:
        return a + self.scalar


class ScalarMul(_WithScalar):
    """Multiplies each element by `scalar`."""

    def _apply(self, a: Any) -> Any:
        return a * self.scalar


class ScalarDivide(_WithScalar):
    """Divides each element by `scalar`."""

    def _apply(self, a: Any) -> Any:
        return a / self.scalar


class ScalarPower(_WithScalar):
    """Raises each element to the power `scalar`."""

    def _apply(self, a: Any) -> Any:
        return a**self.scalar


@dataclass(eq=False)
class Reshape(_One):
    """Gives the same elements another `shape`."""

    shape: ShapeLike

    def _apply(self, a: Any) -> Any:
        return a.reshape(self.shape)


@dataclass(eq=False)
class BroadcastTo(_One):
    """Broadcasts to `shape`."""

    shape: ShapeLike

    def _apply(self, a: Any) -> Any:
        return xp.broadcast_to(a, self.shape)


@dataclass(eq=False)
class _OverAxes(_One):
    axes: Axes = None


class Summation(_OverAxes):
    """Sums over `axes`, or over all."""

    def _apply(self, a: Any) -> Any:
        return xp.sum(a, self.axes)


class LogSumExp(_OverAxes):
    """`log(sum(exp(a)))` over `axes`, or over all."""

    def _apply(self, a: Any) -> Any:
        return xp.logsumexp(a, self.axes)


class Flip(_OverAxes):
    """Reverses the order along `axes`, or along all."""

    def _apply(self, a: Any) -> Any:
        return xp.flip(a, axis=self.axes)


class Transpose(_OverAxes):
    """With no axes it swaps the last two. Otherwise it is `Tensor.transpose`."""

    def _apply(self, a: Any) -> Any:
        return a.mT if self.axes is None else a.transpose(self.axes)


@dataclass(eq=False)
class _Spaced(_One):
    axes: Axes
    dilation: int

    def _steps(self, a: Any) -> list[int]:
        name = type(self).__name__
        axes, step = (
            checked_axes(name, self.axes, a.shape),
            checked_integer(name, "dilation", self.dilation, least=0) + 1,
        )
        return [step if axis in axes else 1 for axis in range(a.ndim)]


class Dilate(_Spaced):
    """Puts `dilation` zeros between the elements along `axes`."""

    def _apply(self, a: Any) -> Any:
        steps = self._steps(a)
        zeros = xp.zeros(
            [max(0, (n - 1) * step + 1) for n, step in zip(a.shape, steps, strict=True)], dtype=a.dtype, device=a.device
        )
        return zeros.set(tuple(slice(None, None, step) for step in steps), a)


class UnDilate(_Spaced):
    """The inverse of `Dilate`: along `axes`, it skips `dilation` elements after each that it keeps."""

    def _apply(self, a: Any) -> Any:
        return a.at[tuple(slice(None, None, step) for step in self._steps(a))].get()


@dataclass(eq=False)
class Conv(_One):
    """A 2-d cross-correlation of an NHWC input with a KKIO kernel."""

    stride: int = 1
    padding: int = 0

    def _apply(self, a: Any, b: Any) -> Any:
        stride = checked_integer("conv", "stride", self.stride, least=1)
        padding = checked_integer("conv", "padding", self.padding, least=0)
        if a.ndim != 4 or b.ndim != 4 or a.shape[3] != b.shape[2]:
            raise ValueError(
                f"conv: needs an NHWC input and a KKIO kernel with equal channels, not {a.shape} and {b.shape}"
            )
        images, kernel = xp.permute_dims(a, (0, 3, 1, 2)), xp.permute_dims(b, (3, 2, 0, 1))
        return convolve("conv", images, kernel, (stride,) * 2, [(padding, padding)] * 2, (1, 1)).permute(0, 2, 3, 1)


@dataclass(eq=False)
class Stack(_One):
    """Joins a tuple of tensors along a new `axis`."""

    axis: int

    def _apply(self, arrays: Any) -> Any:
        return xp.stack(arrays, self.axis)


@dataclass(eq=False)
class Split(_Several):
    """The inverse of `Stack`: the axis is removed."""

    axis: int

    def _apply(self, a: Any) -> Any:
        return TensorTuple(xp.unstack(a, axis=self.axis))


class MakeTensorTuple(_Several):
    """Packs its arguments into a `TensorTuple`."""

    def _apply(self, *args: Any) -> Any:
        return TensorTuple(args)


@dataclass(eq=False)
class TupleGetItem(_One):
    """Takes the tensor at `index` from a `TensorTuple`."""

    index: int

    def _apply(self, value: Any) -> Any:
        return value[self.index]


def add(a: Any, b: Any) -> Any:
    """`a + b`."""
    return EWiseAdd()(a, b)


def multiply(a: Any, b: Any) -> Any:
    """`a * b`."""
    return EWiseMul()(a, b)


def divide(a: Any, b: Any) -> Any:
    """`a / b`."""
    return EWiseDivide()(a, b)


def power(a: Any, b: Any) -> Any:
    """`a ** b`."""
    return EWisePower()(a, b)


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`."""
    return MatMul()(a, b)


def negate(a: Any) -> Any:
    """`-a`."""
    return Negate()(a)


def exp(a: Any) -> Any:
    """e to the power of each element."""
    return Exp()(a)


def log(a: Any) -> Any:
    """The natural logarithm of each element."""
    return Log()(a)


def tanh(a: Any) -> Any:
    """The hyperbolic tangent of each element."""
    return Tanh()(a)


def relu(a: Any) -> Any:
    """`a` where it is positive, and 0 elsewhere."""
    return ReLU()(a)


def add_scalar(a: Any, scalar: float) -> Any:
    """`a + scalar`."""
    return ScalarAdd(scalar)(a)


def mul_scalar(a: Any, scalar: float) -> Any:
    """`a * scalar`."""
    return ScalarMul(scalar)(a)


def divide_scalar(a: Any, scalar: float) -> Any:
    """`a / scalar`."""
    return ScalarDivide(scalar)(a)


def power_scalar(a: Any, scalar: float) -> Any:
    """`a ** scalar`."""
    return ScalarPower(scalar)(a)


def reshape(a: Any, shape: ShapeLike) -> Any:
    """The same elements in another `shape`."""
    return Reshape(shape)(a)


def broadcast_to(a: Any, shape: ShapeLike) -> Any:
    """`a`, broadcast to `shape`."""
    return BroadcastTo(shape)(a)


def summation(a: Any, axes: Axes = None) -> Any:
    """The sum over `axes`, or over all."""
    return Summation(axes)(a)


def logsumexp(a: Any, axes: Axes = None) -> Any:
    """`log(sum(exp(a)))` over `axes`, or over all."""
    return LogSumExp(axes)(a)


def flip(a: Any, axes: Axes = None) -> Any:
    """`a` in reverse order along `axes`, or along all."""
    return Flip(axes)(a)


def transpose(a: Any, axes: Axes = None) -> Any:
    """`Transpose` as a function, but with no `axes` it reverses them all."""
    return Transpose(tuple(range(a.ndim))[::-1] if axes is None else axes)(a)


def dilate(a: Any, axes: Axes, dilation: int) -> Any:
    """`a`, with `dilation` zeros between its elements along `axes`."""
    return Dilate(axes, dilation)(a)


def undilate(a: Any, axes: Axes, dilation: int) -> Any:
    """The inverse of `dilate`."""
    return UnDilate(axes, dilation)(a)


def conv(a: Any, b: Any, stride: int = 1, padding: int = 1) -> Any:
    """A 2-d cross-correlation of an NHWC input `a` with a KKIO kernel `b`. Unlike `Conv`, it pads by 1 by default."""
    return Conv(stride, padding)(a, b)


def stack(arrays: Sequence[Any], axis: int) -> Any:
    """Join `arrays` along a new `axis`."""
    return Stack(axis)(make_tuple(*arrays))


def split(a: Any, axis: int) -> Any:
    """The slices along `axis`, without that axis, as a `TensorTuple`."""
    return Split(axis)(a)


def make_tuple(*args: Any) -> Any:
    """The arguments as a `TensorTuple`."""
    return MakeTensorTuple()(*args)


def tuple_get_item(value: Any, index: int) -> Any:
    """The tensor at `index` in a `TensorTuple`."""
    return TupleGetItem(index)(value)
