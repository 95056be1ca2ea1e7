"""The table from ATen's operators to functions of our tensors.

A function takes the operator's arguments, less those that say how its result is stored. It need not mind dtypes:
`translation.py` converts the operands as the entry says, and each result to the dtype that PyTorch gives it.
"""

import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ..._array.creation import zeros
from ..._array.devices import ANYWHERE
from ..._tracing import Tensor
from ..._transforms.derivatives import vjp

Function = TypeVar("Function", bound=Callable[..., Any])


class Operands(enum.Enum):
    """What the tensors among the arguments are converted to. As in PyTorch, float16 is computed in float32."""

    UNCHANGED = enum.auto()
    WIDENED = enum.auto()  # each one's own dtype
    PROMOTED = enum.auto()  # the result's
    COMPARED = enum.auto()  # the one that the first two promote to


class Entry(NamedTuple):
    function: Callable[..., Any]
    operands: Operands
    accepts: Callable[..., Any] | None  # of the same arguments, as PyTorch's fake tensors: whether `function` serves
    takes_dtype: bool  # the result's, by name


TABLE: dict[Any, Entry] = {}


def translates(
    names: str, operands: Operands = Operands.WIDENED, accepts: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """`names` are such as "abs add.Tensor,Scalar prims::iota". One with no overload means the default."""

    def register(function: Function) -> Function:
        dtype = inspect.signature(function).parameters.get("dtype")
        entry = Entry(function, operands, accepts, dtype is not None and dtype.default is dtype.empty)
        for name, _, overloads in (each.partition(".") for each in names.split()):
            namespace, _, name = name.rpartition("::")
            packet = getattr(getattr(torch.ops, namespace or "aten"), name)
            TABLE.update((getattr(packet, overload), entry) for overload in (overloads or "default").split(","))
        return function

    return register


def translate(operands: Operands, functions: dict[str, Callable[..., Any]]) -> None:
    for names, function in functions.items():
        translates(names, operands)(function)


def pulled_back(gradient: Tensor, function: Callable[..., Tensor], *primals: Tensor) -> Any:
    """A backward operator is our own autodiff of the forward one. The forward work is then mostly dead code."""
    result, pullback = vjp(function, *primals)
    found = pullback(gradient.astype(result.dtype, copy=False).view(result.shape))
    return found[0] if len(primals) == 1 else found


def zeros_of(shape: Sequence[int], like: Tensor) -> Tensor:
    return zeros(tuple(shape), dtype=like.dtype, device=ANYWHERE)
