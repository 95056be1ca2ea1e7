"""The affine map."""

from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.operands import TensorLike
from .._tracing import Tensor
from ._layer import init_by_fan_in, listed, new_parameter, settings
from ._module import Module
from ._operands import as_tensor, biased, shaped, warn_if_widening


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike = None) -> Tensor:
    """`input @ weight.T + bias`."""
    x, weight = as_tensor(input), as_tensor(weight)
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            "linear: needs an input of shape (..., in_features) and a weight of shape (out_features, in_features), "
            f"not {x.shape} and {weight.shape}. Flatten the input, as with x.flatten(1), or change in_features."
        )
    warn_if_widening("linear", x, weight)
    product: Tensor = x @ weight.t()
    return product if bias is None else biased(product, shaped("linear", "the bias", bias, weight.shape[:-1], ()))


class Linear(Module):
    """`input @ weight.T + bias`, with a weight of shape (out_features, in_features), and optionally a `bias`.

    >>> nb.nn.Linear(3, 2)(nb.ones(5, 3)).shape
    (5, 2)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.bias = new_parameter(out_features, device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew, uniformly within `1 / sqrt(in_features)` of 0."""
        init_by_fan_in(self.in_features, self.weight, self.bias)

    def forward(self, input: TensorLike) -> Tensor:
        """Map the last axis of `input` from `in_features` to `out_features`."""
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return listed(settings(self, "in_features", "out_features"), f"bias={self.bias is not None}")
