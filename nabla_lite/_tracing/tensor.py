"""The `Tensor` class: a mutable cell that points at an immutable node.

Array functions make tensors, and most methods are array functions. So the class stands below both, with only its state,
and the layers above add its methods, as JAX does for its arrays.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from ..compiler.ir import Node

if TYPE_CHECKING:
    from .trace import Trace

Methods = TypeVar("Methods", bound=type)


class View(NamedTuple):
    """Where an update of `x[basic index]` or `x.data` is written through to."""

    parent: Callable[[], Tensor | None]
    version: int  # the parent's, when this was taken
    take: Callable[[Node], Node] | None = None  # whole -> part. None for `.data`, as is the next.
    put_back: Callable[[Node, Node], Node] | None = None  # (whole, part) -> whole


class Tensor:
    """An array whose operations are recorded, and run as one compiled program when a value is needed.

    `Tensor(array)` copies its data and requires a gradient by default, unless an integer or bool `dtype` is asked for.
    `nb.tensor` is the same with no gradient by default. With `args` and `back_fns`, the gradient flows on to each of
    `args` through the matching function.

    `Tensor(shape=...)` has no data until `impl_` or `set_maxpr`, or zeros with `materialize`, and requires no gradient.
    """

    __module__ = "nabla_lite"  # the name that pickles keep
    __slots__ = ("__dict__", "__weakref__", "_grad", "_node", "_trace", "_version", "_view")  # `__dict__` is the user's
    _is_parameter: ClassVar[bool] = False

    _node: Node
    _trace: Trace | None  # the one that it was made in
    _grad: Any
    _version: int
    _view: View | None

    if TYPE_CHECKING:  # what the layers above add
        shape: tuple[int, ...]
        dtype: np.dtype[Any]
        ndim: int
        size: int
        requires_grad: bool
        grad: Tensor | None
        device: Any
        mT: Tensor  # noqa: N815
        mH: Tensor  # noqa: N815
        real: Tensor
        imag: Tensor

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __len__(self) -> int: ...
        def __index__(self) -> int: ...
        def __float__(self) -> float: ...
        def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray[Any, Any]: ...
        def numpy(self, force: bool = False) -> np.ndarray[Any, Any]: ...
        def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]: ...
        def _itself(self, *args: Any, **kwargs: Any) -> Self: ...
        def _op(self, *args: Any, **kwargs: Any) -> Tensor: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __and__ = _op
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __rmatmul__ = _op
        __or__ = __xor__ = __lshift__ = __rshift__ = __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _op
        __neg__ = __pos__ = __abs__ = __invert__ = __lt__ = __le__ = __gt__ = __ge__ = _op
        __iadd__ = __isub__ = __getitem__ = _op
        __eq__ = __ne__ = _op  # type: ignore[assignment]
        abs = exp = log = log1p = sqrt = rsqrt = square = sin = cos = tanh = erf = sigmoid = relu = clip = sub = _op
        sum = mean = max = min = var = std = norm = argmax = argmin = softmax = log_softmax = masked_fill = _op
        reshape = view = permute = transpose = flatten = unflatten = squeeze = unsqueeze = expand = flip = _op
        astype = conj = clamp = sign = long = to = to_device = detach = clone = swapdims = repeat_interleave = _op
        realize = requires_grad_ = _move_to = copy_ = fill_ = add_ = mul_ = uniform_ = normal_ = _itself


def tensor_methods(methods: Methods) -> Methods:
    """A class decorator that gives `Tensor` all that the class defines."""
    for name, value in vars(methods).items():
        if name not in ("__module__", "__doc__"):
            setattr(Tensor, name, value)
    return methods


def adopt(cell: Tensor, node: Node, trace: Trace | None) -> None:
    cell._node, cell._trace, cell._grad, cell._version, cell._view = node, trace, None, 0, None
    node.tensor = weakref.ref(cell)
    if trace is not None:
        trace.made.append(node.tensor)
