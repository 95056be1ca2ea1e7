"""What a tensor is: its name, type and device."""

import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from .._array import elementwise
from .._array.devices import Device, DeviceLike, cpu, cuda
from .._tracing import Tensor, here, tensor_methods, users_line
from .._tracing.placement import gpu_in
from ..compiler.ir import Lengths, stamp
from . import hints


@tensor_methods
class Attributes(Tensor):
    @property
    def name(self) -> str | None:
        """What `show_graph` and `plot_dag` call this tensor."""
        name: str | None = vars(self).get("name")
        return name

    @name.setter
    def name(self, name: str | None) -> None:
        vars(self)["name"] = name
        if origin := stamp(self._node, users_line()).origin:  # the graph may outlive this tensor
            self._node.origin = origin._replace(name=None if name is None else str(name))

    @property
    def shape(self) -> Lengths:
        """The length of each axis."""
        return tuple(here(self)._node.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements, as a NumPy dtype."""
        return here(self)._node.dtype.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return here(self)._node.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        hints.refuse_size_call(sys._getframe(1))
        return here(self)._node.size

    @property
    def device(self) -> Device:
        """Where the value lives."""
        return cpu() if self._gpu is None else cuda(self._gpu)

    @property
    def _gpu(self) -> int | None:
        return gpu_in(here(self)._node.devices)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """This tensor if it is on `device` already, and else a copy there, through which gradients flow back."""
        return elementwise.astype(self, self.dtype, copy=False, device=device)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        rows = range(len(self))
        hints.refuse_pair(sys._getframe(1), self._node)
        return map(self.__getitem__, rows)

    def _move_to(self, converted: Tensor) -> Self:
        if converted is not self:
            gradient, self.data = self.grad, converted
            self.grad = gradient
        return self
