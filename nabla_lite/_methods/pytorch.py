"""Tensor methods that PyTorch's users reach for. Where one would clash with the array API, it is left out."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, Self

from .. import _random
from .._array import (
    activations,
    complex_numbers,
    creation,
    diagonals,
    distances,
    elementwise,
    grids,
    indexing,
    manipulation,
    ordering,
    reductions,
    repetition,
    rounding,
    scattering,
    shifting,
    special,
    statistics,
    transcendental,
)
from .._array.axes import checked_axis, checked_integer, integers
from .._array.devices import ANYWHERE, Device, cuda
from .._array.matmul import matmul
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, record, tensor_methods
from .._tracing.lost_writes import warns_if_lost
from .._tracing.turns import updates_in_place
from ..compiler.ir.dtypes import kind_of
from ..compiler.primitives import reduce_max, reduce_min, windows
from .operators import Operators

Int = builtins.int  # the class below has a method called `int`


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self.copy_(function(self, *args, **kwargs))

    return warns_if_lost(updates_in_place(method))


@tensor_methods
class PyTorchMethods(Tensor):
    all = reductions.all
    any = reductions.any
    prod = reductions.prod
    logsumexp = statistics.logsumexp
    std = statistics.std
    var = statistics.var
    cumsum = ordering.cumsum
    argsort = ordering.argsort
    topk = ordering.topk
    clamp = clip = elementwise.clip
    relu = activations.relu
    sigmoid = activations.sigmoid
    softmax = activations.softmax
    log_softmax = activations.log_softmax
    square = elementwise.square
    rsqrt = elementwise.rsqrt
    reciprocal = elementwise.reciprocal
    log1p = transcendental.log1p
    sign = rounding.sign
    round = rounding.round
    floor = rounding.floor
    isnan = elementwise.isnan
    isfinite = rounding.isfinite
    neg = elementwise.negative
    add = elementwise.add
    sub = elementwise.subtract
    mul = elementwise.multiply
    div = elementwise.divide
    eq = elementwise.equal
    ne = elementwise.not_equal
    lt = elementwise.less
    le = elementwise.less_equal
    gt = elementwise.greater
    ge = elementwise.greater_equal
    tril = grids.tril
    triu = grids.triu
    roll = shifting.roll
    nan_to_num = rounding.nan_to_num
    isclose = distances.isclose
    allclose = distances.allclose
    scatter = scattering.scatter
    scatter_add = scattering.scatter_add
    scatter_reduce = scattering.scatter_reduce
    index_add = scattering.index_add
    index_select = scattering.index_select
    bincount = scattering.bincount
    real, imag = property(complex_numbers.real), property(complex_numbers.imag)
    diag = diagonals.diag
    diagonal = diagonals.diagonal
    trace = diagonals.trace
    lgamma = special.lgamma
    digamma = special.digamma
    erfc = special.erfc
    erfinv = special.erfinv
    conj = complex_numbers.conj
    angle = complex_numbers.angle

    @property
    def mH(self) -> Tensor:  # noqa: N802
        """The conjugate of `mT`."""
        return complex_numbers.conj(self.mT)

    def is_floating_point(self) -> bool:
        """Whether the dtype is a real floating-point one."""
        return kind_of(self.dtype) == "f"

    def is_complex(self) -> builtins.bool:
        """Whether the dtype is a complex one."""
        return self.dtype.kind == "c"

    def amax(self, /, axis: Any = None, keepdims: builtins.bool = False, **spellings: Any) -> Tensor:
        """The greatest elements along `axis`, without their positions."""
        request = reductions.Request("amax", self, axis, keepdims, spellings)
        return request.result(request.extreme(reduce_max))

    def amin(self, /, axis: Any = None, keepdims: builtins.bool = False, **spellings: Any) -> Tensor:
        """The least elements along `axis`, without their positions."""
        request = reductions.Request("amin", self, axis, keepdims, spellings)
        return request.result(request.extreme(reduce_min))

    def matmul(self, other: TensorLike) -> Tensor:
        """The matrix product, `self @ other`."""
        return matmul(self, other)

    mm = bmm = matmul

    def masked_fill(self, mask: TensorLike, value: TensorLike) -> Tensor:
        """This tensor, with `value` wherever `mask` is true."""
        return elementwise.where(mask, value, self).astype(self.dtype)

    def norm(self, p: Any = 2, dim: Any = None, keepdim: builtins.bool = False) -> Tensor:
        """The `p`-norm of the elements along `dim`, or of all."""
        return statistics.vector_norm(self, axis=dim, keepdims=keepdim, ord=2 if p == "fro" else p)

    def gather(self, dim: Int, index: TensorLike) -> Tensor:
        """The elements at `index` along `dim`.

        The result has the shape of `index`, which unlike that of `take_along_axis` does not broadcast.
        """
        axis, shape = checked_axis("gather", dim, self.shape), as_node(index).shape
        if len(shape) != self.ndim or any(n > self.shape[at] for at, n in enumerate(shape) if at != axis):
            raise ValueError(f"gather: an index of shape {shape} does not fit in shape {self.shape} off axis {axis}")
        covered = self[tuple(slice(None if at == axis else n) for at, n in enumerate(shape))]
        return indexing.take_along_axis(covered, index, axis)

    def unfold(self, dimension: Int, size: Int, step: Int) -> Tensor:
        """Windows of `size` along an axis, one at every `step`. A new last axis runs within each."""
        axis = checked_axis("unfold", dimension, self.shape)
        size, step = (checked_integer("unfold", *pair, least=1) for pair in (("size", size), ("step", step)))
        if size > self.shape[axis]:
            raise ValueError(f"unfold: a window of size {size} does not fit axis {dimension} of shape {self.shape}")
        return manipulation.moveaxis(record(windows(as_node(self), axis=axis, size=size, step=step)), axis + 1, -1)

    # Shapes

    def dim(self) -> Int:
        """The number of axes."""
        return self.ndim

    def numel(self) -> Int:
        """The number of elements."""
        return self.size

    def contiguous(self) -> Self:
        """This tensor itself, since the compiler chooses layouts."""
        return self

    def view(self, *shape: Any) -> Tensor:
        """As `reshape`: the result is a value, and an update of it does not reach this tensor."""
        return manipulation.reshape(self, shape)

    def view_as(self, other: TensorLike) -> Tensor:
        """`view` in the shape of `other`."""
        return self.view(as_node(other).shape)

    def t(self) -> Tensor:
        """The transpose of a matrix. A vector or a scalar stays as it is."""
        if self.ndim > 2:
            raise ValueError(f"t: shape {self.shape} has more than two axes; use mT or permute")
        return self.transpose()

    def unflatten(self, dim: Int, sizes: Any) -> Tensor:
        """Split one axis into several. One of `sizes` may be -1."""
        axis, asked = checked_axis("unflatten", dim, self.shape), integers("unflatten", "sizes", sizes)
        known = math.prod(size for size in asked if size != -1)
        parts = [self.shape[axis] // known if size == -1 and known else size for size in asked]
        if asked.count(-1) > 1 or not parts or any(n < 0 for n in parts) or math.prod(parts) != self.shape[axis]:
            raise ValueError(f"unflatten: axis {dim} of shape {self.shape} does not split into {asked}")
        return self.view(*self.shape[:axis], *parts, *self.shape[axis + 1 :])

    def flatten(self, start_dim: Int = 0, end_dim: Int = -1) -> Tensor:
        """Merge the axes from `start_dim` to `end_dim`, both included, into one."""
        shape = self.shape or (1,)
        start, end = (checked_axis("flatten", axis, self.shape, takes_scalars=True) for axis in (start_dim, end_dim))
        if start > end:
            raise ValueError(f"flatten: axis {start_dim} comes after axis {end_dim} in shape {shape}")
        return self.view(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])

    def expand(self, *sizes: Any) -> Tensor:
        """Broadcast. A length of -1 keeps that axis as it is."""
        asked = integers("expand", "a shape", sizes)
        own = (-1,) * (len(asked) - self.ndim) + self.shape
        return manipulation.broadcast_to(self, [n if m == -1 else m for n, m in zip(own, asked, strict=False)])

    def expand_as(self, other: TensorLike) -> Tensor:
        """Broadcast to the shape of `other`."""
        return self.expand(as_node(other).shape)

    def squeeze(self, *axes: Any, dim: Any = None, axis: Any = None) -> Tensor:
        """Remove those axes, which must have length 1, or else all that do."""
        return manipulation.squeeze(self, axes or (axis if dim is None else dim))

    def unsqueeze(self, *axes: Int, dim: Any = 0) -> Tensor:
        """Add axes of length 1 at those positions of the result."""
        return manipulation.expand_dims(self, integers("unsqueeze", "axes", axes or dim))

    def swapdims(self, dim1: Int, dim2: Int) -> Tensor:
        """This tensor with two axes swapped."""
        return manipulation.swap_axes("swapdims", self, (dim1, dim2))

    swapaxes = swapdims

    def flip(self, *axes: Any, dims: Any = None) -> Tensor:
        """Reverse the order along these axes."""
        return shifting.flip(self, axis=integers("flip", "axes", axes) if axes else dims)

    def repeat_interleave(self, repeats: TensorLike, dim: Int | None = None) -> Tensor:
        """Each element `repeats` times in a row, along `dim` or flattened."""
        return repetition.repeat(self, repeats, dim)

    def unbind(self, dim: Int = 0) -> tuple[Tensor, ...]:
        """The slices along `dim`, without that axis."""
        return shifting.unstack(self, axis=dim)

    def chunk(self, chunks: Int, dim: Int = 0) -> tuple[Tensor, ...]:
        """At most that many parts, of equal size but for the last."""
        axis = checked_axis("chunk", dim, self.shape)
        size = max(1, -(-self.shape[axis] // checked_integer("chunk", "chunks", chunks, least=1)))
        starts = range(0, max(1, self.shape[axis]), size)
        return tuple(self[(*[slice(None)] * axis, slice(start, start + size))] for start in starts)

    # Updates

    @warns_if_lost
    def copy_(self, source: TensorLike) -> Self:
        """Overwrite this tensor with `source`, broadcast and converted, and return it."""
        self[...] = source
        return self

    fill_ = copy_

    @warns_if_lost
    def zero_(self) -> Self:
        """Fill this tensor with zeros, and return it."""
        return self.copy_(0)

    @warns_if_lost
    def add_(self, other: TensorLike, *, alpha: Any = None) -> Tensor:
        """Add `other`, times `alpha` if there is one, in place."""
        return self.__iadd__(other if alpha is None else other * alpha)

    @warns_if_lost
    def sub_(self, other: TensorLike, *, alpha: Any = None) -> Tensor:
        """Subtract `other`, times `alpha` if there is one, in place."""
        return self.__isub__(other if alpha is None else other * alpha)

    mul_ = warns_if_lost(Operators.__imul__)
    div_ = warns_if_lost(Operators.__itruediv__)

    @warns_if_lost
    def addcmul_(self, tensor1: TensorLike, tensor2: TensorLike, *, value: Any = None) -> Tensor:
        """Add `value * tensor1 * tensor2` in place."""
        return self.add_(elementwise.multiply(tensor1, tensor2), alpha=value)

    @warns_if_lost
    def addcdiv_(self, tensor1: TensorLike, tensor2: TensorLike, *, value: Any = None) -> Tensor:
        """Add `value * tensor1 / tensor2` in place."""
        return self.add_(elementwise.divide(tensor1, tensor2), alpha=value)

    @warns_if_lost
    @updates_in_place
    def lerp_(self, end: TensorLike, weight: TensorLike) -> Self:
        """Move `weight` of the way to `end`, in place.

        Measured from the nearer end, so that weights of 0 and 1 give the ends exactly.
        """
        gap, is_near = elementwise.subtract(end, self), elementwise.less(weight, 0.5)
        return self._become("lerp_", elementwise.where(is_near, self + gap * weight, end - gap * (1 - weight)))

    @warns_if_lost
    @updates_in_place
    def clamp_(self, min: TensorLike = None, max: TensorLike = None) -> Self:
        """Raise the elements to `min` and lower them to `max`, in place."""
        return self._become("clamp_", self.clamp(min, max))

    @warns_if_lost
    @updates_in_place
    def masked_fill_(self, mask: TensorLike, value: TensorLike) -> Self:
        """Write `value` wherever `mask` is true, in place."""
        return self._become("masked_fill_", self.masked_fill(mask, value))

    scatter_ = _in_place(scattering.scatter)
    scatter_add_ = _in_place(scattering.scatter_add)
    scatter_reduce_ = _in_place(scattering.scatter_reduce)
    index_add_ = _in_place(scattering.index_add)
    nan_to_num_ = _in_place(rounding.nan_to_num)

    @warns_if_lost
    def uniform_(self, a: Any = 0.0, b: Any = 1.0) -> Self:
        """Fill this tensor with uniform random numbers from `a` to `b`."""
        if a > b:
            raise ValueError(f"uniform_: the lower bound {a} is above the upper bound {b}")
        return self.copy_(_random.rand(self.shape, dtype=self.dtype, device=ANYWHERE) * (b - a) + a)

    @warns_if_lost
    def normal_(self, mean: Any = 0.0, std: Any = 1.0) -> Self:
        """Fill this tensor with normal random numbers of that `mean` and `std`."""
        if std < 0:
            raise ValueError(f"normal_: std must not be negative, and is {std}")
        return self.copy_(_random.randn(self.shape, dtype=self.dtype, device=ANYWHERE) * std + mean)

    def _become(self, name: str, result: Tensor) -> Self:
        if result.shape != self.shape:
            raise ValueError(f"{name}: a result of shape {result.shape} cannot update shape {self.shape}")
        if kind_of(result.dtype) == "f" != kind_of(self.dtype):
            raise TypeError(f"{name}: a {result.dtype} result cannot update an {self.dtype} tensor")
        return self.copy_(result)

    # Dtypes and devices

    def type_as(self, other: TensorLike) -> Tensor:
        """This tensor, with the dtype and the device of `other`."""
        return elementwise.astype(
            self, as_node(other).dtype, device=other.device if isinstance(other, Tensor) else None
        )

    def new_zeros(self, *shape: Any, dtype: Any = None) -> Tensor:
        """Zeros of `shape`, on this tensor's device and by default of its dtype."""
        return creation.zeros(*shape, dtype=self.dtype if dtype is None else dtype, device=self.device)

    def new_ones(self, *shape: Any, dtype: Any = None) -> Tensor:
        """Ones of `shape`, on this tensor's device and by default of its dtype."""
        return creation.ones(*shape, dtype=self.dtype if dtype is None else dtype, device=self.device)

    def to(
        self, target: Any = None, /, dtype: Any = None, *, device: Any = None, non_blocking: builtins.bool = False
    ) -> Self | Tensor:
        """This tensor moved or converted.

        Takes a device, a dtype, both, or a tensor that has them. `non_blocking` changes nothing.
        """
        if isinstance(target, Tensor):
            target, dtype = target.device, target.dtype
        names_device = isinstance(target, Device) or (
            isinstance(target, str) and target.startswith(("cpu", "cuda", "mps"))
        )
        device, dtype = (target, dtype) if names_device else (device, dtype if target is None else target)
        moved = self.to_device(device)
        return moved if dtype is None else moved.astype(dtype, copy=False)

    def cpu(self) -> Tensor:
        """This tensor on the CPU: itself, or a copy through which gradients flow back."""
        return self.to_device("cpu")

    def cuda(self, device: Int = 0) -> Tensor:
        """This tensor on the GPU numbered `device`: itself, or a copy through which gradients flow back."""
        return self.to_device(cuda(device))

    def bfloat16(self) -> Tensor:
        """This tensor as bfloat16."""
        return self.astype("bfloat16")

    def half(self) -> Tensor:
        """This tensor as float16."""
        return self.astype("float16")

    def float(self) -> Tensor:
        """This tensor as float32."""
        return self.astype("float32")

    def double(self) -> Tensor:
        """This tensor as float64."""
        return self.astype("float64")

    def int(self) -> Tensor:
        """This tensor as int32."""
        return self.astype("int32")

    def long(self) -> Tensor:
        """This tensor as int64."""
        return self.astype("int64")

    def bool(self) -> Tensor:
        """Whether each element is nonzero."""
        return self.astype("bool")
