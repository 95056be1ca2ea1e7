"""Tensor methods and attributes from tiny-pytorch, Tricycle, Nabla and EaZyGrad, and JAX's `at`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self

import numpy as np

from .._array import indexing, manipulation
from .._array.axes import checked_axis, integers
from .._array.creation import tensor
from .._array.devices import cpu, cuda, placed
from .._array.einsum import einsum
from .._array.operands import TensorLike, as_node, stretched
from .._array.scattering import order_reversed
from .._methods.values import Values
from .._tracing import Tensor, here, lazy, record, recording, tensor_methods, updates
from .._tracing.batch_marks import BatchMark
from .._transforms.vmap import vmap
from ..compiler import primitives as p
from ..compiler.ir import Array, Lengths
from ..runtime.cuda.errors import GPUDisabledException
from . import graph
from .op import Op, from_back_fns


def select_backend(*tensors: Any) -> ModuleType:
    """The array library for these tensors: CuPy if any is on a GPU, and else NumPy."""
    if not any(getattr(tensor, "on_gpu", False) for tensor in tensors):
        return np
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise GPUDisabledException("the array library for a GPU is CuPy: pip install cupy-cuda13x") from error


class _At:
    """`x.at(key, value)`, and `x.at[key]` with `set`, `add`, `max`, `min` or `get`. Each gives a new tensor."""

    def __init__(self, whole: Tensor, key: Any = ()) -> None:
        self._whole, self._key = whole, key

    def __call__(self, key: Any, value: TensorLike) -> Tensor:
        return self[key].set(value)

    def __getitem__(self, key: Any) -> _At:
        return _At(self._whole, key)

    def get(self) -> Tensor:
        return self._whole[self._key].clone()

    def set(self, value: TensorLike) -> Tensor:
        return record(indexing.assigned(self._whole, self._key, value))

    def add(self, value: TensorLike) -> Tensor:
        """An index that is repeated gets each of its values."""
        return record(indexing.assigned(self._whole, self._key, value, accumulate=True))

    def max(self, value: TensorLike) -> Tensor:
        """The greatest of what is there and the values for it. Those that tie share the gradient."""
        return record(indexing.assigned(self._whole, self._key, value, accumulate="max"))

    def min(self, value: TensorLike) -> Tensor:
        whole, values = (record(order_reversed(as_node(x, self._whole.dtype))) for x in (self._whole, value))
        return record(order_reversed(indexing.assigned(whole, self._key, values, accumulate="max")))


@tensor_methods
class LibraryMethods(Tensor):
    _from_back_fns = staticmethod(from_back_fns)  # for the constructor

    # Values

    to_numpy = realize_cached_data = Values.numpy

    @property
    def array(self) -> Array:
        """`numpy()`, as an attribute."""
        return self.numpy()

    @array.setter
    def array(self, value: TensorLike) -> None:
        self.data = value

    @property
    def xp(self) -> ModuleType:
        """The array library for this tensor: CuPy on a GPU, and else NumPy."""
        return select_backend(self)

    @property
    def on_gpu(self) -> bool:
        """Whether this tensor lives on a GPU."""
        return self._gpu is not None

    is_cuda = on_gpu
    block_until_ready = Values.realize

    def type(self, dtype: Any) -> Tensor:
        """This tensor as `dtype`, or itself if it has that already."""
        return self.astype(dtype, copy=False)

    def to_gpu(self, device: int = 0) -> Self:
        """Move this tensor itself, and its gradient, to a GPU."""
        return self._move_to(self.to_device(cuda(device)))

    def from_gpu(self) -> Self:
        """Move this tensor itself, and its gradient, to the CPU."""
        return self._move_to(self.to_device(cpu()))

    def close_to(self, other: TensorLike, equal_nan: bool = False, rtol: float = 1e-4, **kwargs: Any) -> bool:
        """`np.allclose` of the values."""
        theirs = other.numpy(force=True) if isinstance(other, Tensor) else other
        return np.allclose(self.numpy(force=True), theirs, rtol=rtol, equal_nan=equal_nan, **kwargs)

    def copy_from(self, other: TensorLike) -> None:
        """Take the value of `other`, in this tensor's shape and dtype, unseen by autodiff."""
        value = stretched("copy_from", as_node(other, self.dtype), self.shape)
        self.data = record(placed("copy_from", value, self.device))

    def impl_(self, value: TensorLike | None) -> None:
        """As `copy_from`. None leaves the tensor without data."""
        self.copy_from(record(p.unset(type=here(self)._node.type, reason="")) if value is None else value)

    @property
    def at(self) -> _At:
        """Updates that give a new tensor, as in JAX: `x.at[key].set(value)`, `.add`, `.max` and `.min`.

        >>> nb.zeros(3).at[[0, 0, 2]].add(1).tolist()
        [2.0, 0.0, 1.0]
        """
        return _At(self)

    def set(self, key: Any, value: TensorLike) -> Tensor:
        """A new tensor like this one, with `value` at `key`."""
        return self.at(key, value)

    # The graph

    @staticmethod
    def from_constant(data: TensorLike, requires_grad: bool = False) -> Tensor:
        """A leaf with a copy of `data`, as `nb.tensor` makes."""
        return tensor(data, requires_grad)

    @staticmethod
    def from_operation(op: Op, inputs: Any) -> Any:
        """The result of calling `op` on `inputs`."""
        return op(*inputs)

    op = property(graph.op_of)
    inputs = property(graph.inputs_of)

    @property
    def args(self) -> tuple[Any, ...] | None:
        """`inputs`, or None for a leaf."""
        return graph.inputs_of(self) or None

    @property
    def _parents(self) -> Any:
        return {*self.args} if self.args else None

    @property
    def _id(self) -> int:
        return int(vars(self).get("_id", id(self)))

    @property
    def back_fns(self) -> tuple[Callable[[Any], Any], ...] | None:
        """For each of `args`, a function from this tensor's gradient to that one's share."""
        op, count = graph.op_of(self), len(self.args or ())
        if op is None:
            return None
        if count == 1:
            return (lambda gradient: op.gradient(gradient, self),)
        return tuple(lambda gradient, n=n: op.gradient(gradient, self)[n] for n in range(count))

    def is_leaf(self) -> bool:
        """Whether this tensor has no history."""
        node = here(self)._node
        return node.is_leaf or not node.tracked

    def zero_grad(self) -> Self:
        """Drop the gradient and the history."""
        self.clear_grad()
        if not self.is_leaf():
            self.requires_grad_(False).requires_grad_(True)
        return self

    def get_arguments(self) -> list[Any]:
        """What `add_arguments` has given this tensor, or else its `args`."""
        return list(vars(self).get("_arguments") or self.args or ())

    def add_arguments(self, *arg_nodes: Tensor) -> None:
        """Add to what the function given to `set_maxpr` gets."""
        vars(self)["_arguments"] = [*vars(self).get("_arguments", ()), *arg_nodes]
        vars(self)["_given"] = [*vars(self).get("_given", ()), *(record(as_node(argument)) for argument in arg_nodes)]
        if "_maxpr" in vars(self):
            self.set_maxpr(vars(self)["_maxpr"])

    def set_maxpr(self, fn: Callable[[list[Any], Any], Any]) -> None:
        """Define this tensor as `fn(args, output)`, which returns a tensor or sets `output.tensor_value`."""
        vars(self)["_maxpr"], own = fn, here(self)._node.type
        try:
            returned = fn(list(vars(self).get("_given", ())), self)
        except (IndexError, ValueError) as error:  # more arguments may be on their way
            returned = record(p.unset(type=own, reason=f", and the function given to set_maxpr raised {error!r}"))
        node = as_node(vars(self).pop("tensor_value", None) if returned is None else returned, own.dtype)
        if node.shape != own.shape:
            raise ValueError(f"set_maxpr: the function gave shape {node.shape} for a tensor of shape {own.shape}")
        updates.update(self, node, by_tracked=False)

    # Batches

    @property
    def is_batched(self) -> bool:
        """Whether the leading axis is a batch, which the `reshape` and `einsum` methods skip. Results inherit it."""
        node = here(self)._node
        return bool(node.batch_mark == (1, *node.shape[:1]))

    @is_batched.setter
    def is_batched(self, wanted: bool) -> None:
        own, mark = here(self), BatchMark(1, len(self)) if wanted else None
        own._node = recording.leaf(own._node, own) if own._node.is_leaf else lazy.alias(p.identity, own._node)
        own._node.batch_mark = mark

    def to_batched(self) -> Tensor:
        """The same value, with its leading axis marked as a batch. See `is_batched`."""
        return self._with_batch(BatchMark(1, len(self)))

    def from_batched(self) -> Tensor:
        """The same value, with no axis marked as a batch."""
        return self._with_batch(None)

    def _with_batch(self, mark: BatchMark | None) -> Tensor:
        marked = record(lazy.alias(p.identity, recording.read(self)))
        marked._node.batch_mark = mark
        return marked

    @property
    def batch_dims(self) -> Lengths:
        """The lengths of the axes that the enclosing `vmap`s hide, outermost first."""
        lengths, trace = [], self._trace
        while trace:
            lengths += [trace.lanes] * (trace.lane is not None)
            trace = trace.parent
        return tuple(reversed(lengths))

    def reshape(self, shape: Any = (), *lengths: int) -> Tensor:
        """`reshape(2, 3)` or `reshape((2, 3))`. One length may be -1."""
        return manipulation.reshape(
            self, (*self.shape[: self.is_batched], *integers("reshape", "a shape", (shape, *lengths)))
        )

    def einsum(self, subscript: str) -> Tensor:
        """`nb.einsum` of this tensor alone, or of each example if it `is_batched`."""
        if not self.is_batched:
            return einsum(subscript, self)
        return vmap(lambda example: einsum(subscript, example))(self).to_batched()  # type: ignore[no-any-return]

    # Shapes

    broadcast_to = manipulation.broadcast_to

    def repeat(self, n_repeats: int, *more: int) -> Tensor:
        """Add a last axis of that length. `nb.repeat` is NumPy's, and `nb.tile` is what PyTorch calls repeat."""
        if more or isinstance(n_repeats, tuple | list):
            counts = (n_repeats, *more) if more else n_repeats
            raise TypeError(f"x.repeat(n) adds a last axis here. For PyTorch's repeat, use nb.tile(x, {counts})")
        return manipulation.broadcast_to(self[..., None], (*self.shape, n_repeats))

    def split(self, n_splits: int, axis: int = -1, *, dim: int | None = None) -> list[Tensor]:
        """Cut this tensor into `n_splits` equal parts along an axis."""
        if dim is not None:
            raise TypeError(
                "split(n, axis) gives n parts, and PyTorch's split(n, dim=) parts of size n. Use chunk(n, dim)"
            )
        axis = checked_axis("split", axis, self.shape)
        if n_splits < 1 or self.shape[axis] % n_splits:
            raise ValueError(f"split: axis {axis} of shape {self.shape} does not divide into {n_splits} equal parts")
        size = self.shape[axis] // n_splits
        return [self[(*[slice(None)] * axis, slice(n * size, (n + 1) * size))] for n in range(n_splits)]
