"""The activation functions as layers."""

from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.operands import TensorLike
from .._tracing import Tensor
from . import _activations
from ._initializers import constant_
from ._layer import FunctionLayer, new_parameter, settings
from ._module import Module


class _MaybeInPlace(FunctionLayer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class _Plain(FunctionLayer):
    def __init__(self) -> None:
        super().__init__()


class _AlongAxis(FunctionLayer):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class ReLU(_MaybeInPlace):
    """`relu` as a layer."""

    _function = staticmethod(_activations.relu)


class ReLU6(_MaybeInPlace):
    """`relu6` as a layer."""

    _function = staticmethod(_activations.relu6)


class SELU(_MaybeInPlace):
    """`selu` as a layer."""

    _function = staticmethod(_activations.selu)


class SiLU(_MaybeInPlace):
    """`silu` as a layer."""

    _function = staticmethod(_activations.silu)


class Mish(_MaybeInPlace):
    """`mish` as a layer."""

    _function = staticmethod(_activations.mish)


class Hardswish(_MaybeInPlace):
    """`hardswish` as a layer."""

    _function = staticmethod(_activations.hardswish)


class Hardsigmoid(_MaybeInPlace):
    """`hardsigmoid` as a layer."""

    _function = staticmethod(_activations.hardsigmoid)


class Sigmoid(_Plain):
    """`sigmoid` as a layer."""

    _function = staticmethod(_activations.sigmoid)


class LogSigmoid(_Plain):
    """`logsigmoid` as a layer."""

    _function = staticmethod(_activations.logsigmoid)


class Tanh(_Plain):
    """`tanh` as a layer."""

    _function = staticmethod(_activations.tanh)


class Softmax(_AlongAxis):
    """`softmax` as a layer."""

    _function = staticmethod(_activations.softmax)


class LogSoftmax(_AlongAxis):
    """`log_softmax` as a layer."""

    _function = staticmethod(_activations.log_softmax)


class LeakyReLU(FunctionLayer):
    """`leaky_relu` as a layer."""

    _function = staticmethod(_activations.leaky_relu)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class ELU(FunctionLayer):
    """`elu` as a layer."""

    _function = staticmethod(_activations.elu)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class Hardtanh(FunctionLayer):
    """`hardtanh` as a layer."""

    _function = staticmethod(_activations.hardtanh)

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)


class Softplus(FunctionLayer):
    """`softplus` as a layer."""

    _function = staticmethod(_activations.softplus)

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class GELU(FunctionLayer):
    """`gelu` as a layer."""

    _function = staticmethod(_activations.gelu)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class GLU(FunctionLayer):
    """`glu` as a layer."""

    _function = staticmethod(_activations.glu)

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class PReLU(Module):
    """`prelu` with `num_parameters` slopes of its own, which start at `init`."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = new_parameter(num_parameters, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set each slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: TensorLike) -> Tensor:
        """`input` where it is positive, and elsewhere `input` times its channel's slope."""
        return _activations.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return settings(self, "num_parameters")
