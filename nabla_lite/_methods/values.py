"""A tensor's value: computing it, reading it, and sharing it with other libraries."""

import operator
import sys
import weakref
from types import ModuleType
from typing import Any, Self

import numpy as np

from .._array.dtypes import DTypeLike
from .._tracing import Tensor, backward, here, lazy, recording, tensor_methods, warn
from .._tracing.modes import modes
from ..compiler.ir import Array
from ..runtime import dlpack
from ..runtime.cuda import interchange

_lent: dict[
    int, dict[int, interchange.DeviceArray]
] = {}  # by tensor, the memory on a GPU that other libraries were told of


@tensor_methods
class Values(Tensor):
    def realize(self) -> Self:
        """Compute the value now. Inside a jitted function this does nothing."""
        if modes.trace is None and self._node.value is None:
            lazy.realize([here(self)._node])
        return self

    @property
    def cached_data(self) -> Array | None:
        """`numpy()` if the value is computed, and else None."""
        return None if here(self)._node.value is None or modes.trace else self.numpy()

    def numpy(self, force: bool = False) -> Array:
        """The value, in memory that this tensor shares: later operations see writes to it.

        With `force`, or from a GPU, it is a copy.
        """
        return self._array("numpy()", None, force or None)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        self._warn_if_cut("NumPy")
        return self._array("converting to a NumPy array", dtype, copy)

    def _warn_if_cut(self, reader: str) -> None:
        if modes.derivatives and modes.grad_enabled and modes.trace is None and self._node.tracked:
            warn(
                f"{reader} has read a tensor in a function that is being differentiated, and no gradient flows through "
                "that. Use nabla_lite's own functions, as in nb.sin(x), or x.detach() if that is what you mean."
            )

    def _array(self, doing: str, dtype: DTypeLike, copy: bool | None) -> Array:
        if self._gpu is None:
            return np.array((recording.peek if copy else recording.export)(self, doing), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"{doing}: copy=False, but the tensor is on {self.device}")
        return np.array(recording.peek(self, doing), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        gpu = self._gpu
        if gpu is None or options.get("dl_device") == (dlpack.CPU, 0):
            array = self._array("DLPack", None, None if gpu is None else options.get("copy"))
            return dlpack.with_dtype(array.view(dlpack.carrier(array.dtype)).__dlpack__(**options), array.dtype)
        node = recording.unshared(self.clone() if options.get("copy") else self, "DLPack")
        return interchange.to_dlpack(
            interchange.lend(node.value, node.type), options.get("stream"), options.get("max_version")
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.CPU, 0) if self._gpu is None else (dlpack.CUDA, self._gpu)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._gpu is None:
            raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
        node = recording.unshared(self, "__cuda_array_interface__")
        lent = interchange.lend(node.value, node.type)
        # The consumer holds only this tensor, and never says when it is done.
        if id(self) not in _lent:
            weakref.finalize(self, _lent.pop, id(self))
        _lent.setdefault(id(self), {})[lent.address] = lent
        return interchange.to_array_interface(lent)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"version {api_version!r} of the array API standard is not supported")
        return sys.modules["nabla_lite"]

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers."""
        return recording.peek(self, "tolist()").tolist()

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._one_element("item()")

    def _one_element(self, doing: str, way_out: str = "Reduce it, as with mean(), or use tolist().") -> Any:
        if self.size != 1:
            raise ValueError(f"{doing} needs a tensor with one element, not one of shape {self.shape}. {way_out}")
        return recording.peek(self, doing).item()

    def __bool__(self) -> bool:
        way_out = "Use any() or all(); & and | for `and` and `or`; or nb.where to choose element by element."
        return bool(self._one_element("a truth test", way_out))

    def __float__(self) -> float:
        self._warn_if_cut("float(), or a function from `math`,")
        return float(self._one_element("float()"))

    def __complex__(self) -> complex:
        self._warn_if_cut("complex()")
        return complex(self._one_element("complex()"))

    def __int__(self) -> int:
        return int(self._one_element("int()"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"a {self.dtype} tensor cannot be used as an integer")
        return operator.index(self._one_element("using a tensor as an integer", "Pass Python integers."))

    def __format__(self, spec: str) -> str:
        return format(self._one_element("formatting"), spec) if spec else str(self)

    def __repr__(self) -> str:
        if modes.trace or self._trace:
            return f"Tensor(traced {(here(self) if self._trace is None else self)._node.type})"
        text = np.array2string(recording.peek(self, "printing"), separator=", ", prefix="Tensor(")
        device = "" if self._gpu is None else f", device='{self.device}'"
        return f"Tensor({text}, dtype={self.dtype}{device}{', requires_grad=True' * self.requires_grad})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles have the value, `requires_grad` and attributes such as the name, and no history."""
        arguments = self.numpy(force=True), self.requires_grad
        attributes = {name: value for name, value in vars(self).items() if name != backward.REPLICA}
        if self._gpu is None:
            return type(self), arguments, attributes
        return operator.methodcaller("to_gpu", self._gpu), (type(self)(*arguments),), attributes


def realize(*tensors: Tensor) -> None:
    """Compute several tensors in one program, which shares their common work."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"realize: expected tensors, not {type(tensor).__name__}")
    if modes.trace is None:
        lazy.realize([here(tensor)._node for tensor in tensors])
