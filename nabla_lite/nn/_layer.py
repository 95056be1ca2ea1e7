"""What the layers share: making parameters, describing themselves, and standing for a function."""

import math
from collections.abc import Callable
from typing import Any

from .._array.axes import ShapeLike
from .._array.creation import zeros
from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.operands import TensorLike
from .._tracing import Tensor
from ._initializers import uniform_
from ._module import Module
from ._parameter import Parameter


def new_parameter(shape: ShapeLike, device: DeviceLike, dtype: DTypeLike) -> Parameter:
    """Zeros, which cost nothing if `reset_parameters` replaces them."""
    return Parameter(zeros(shape, device=device, dtype=dtype))


def init_by_fan_in(fan_in: int, *parameters: Tensor | None) -> None:
    """PyTorch's default: uniform within `1 / sqrt(fan_in)` of 0."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for parameter in parameters:
        if parameter is not None:
            uniform_(parameter, -bound, bound)


def settings(layer: object, *names: str, **defaults: object) -> str:
    """`name=value` for each of `names`, and for each of `defaults` that the layer departs from."""
    changed = [name for name, default in defaults.items() if getattr(layer, name) != default]
    return ", ".join(f"{name}={getattr(layer, name)!r}" for name in (*names, *changed))


def listed(*parts: object) -> str:
    """The text between the brackets of a layer's repr."""
    return ", ".join(filter(None, map(str, parts)))


class FunctionLayer(Module):
    """A layer that calls `_function`. Each of that one's keyword arguments is an attribute, read at every call."""

    _function: Callable[..., Tensor]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        if isinstance(options.get("inplace", options.get("dim")), Tensor):
            name = type(self).__name__
            raise TypeError(f"{name} is a layer. Make it and then call it, as in nn.{name}()(x), or use nn.functional.")
        self._option_names = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def forward(self, input: TensorLike) -> Tensor:
        """Apply the layer's function to `input`, with the layer's options."""
        return self._function(input, **self._options())

    def extra_repr(self) -> str:
        return settings(self, *(name for name, value in self._options().items() if name != "inplace" or value))
