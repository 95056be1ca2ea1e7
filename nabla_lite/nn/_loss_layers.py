"""The losses as layers. Their weights are buffers."""

from typing import Any, Self

from .._array.operands import TensorLike
from .._tracing import Tensor
from . import _class_losses, _losses
from ._layer import FunctionLayer
from ._operands import as_tensor


class _Loss(FunctionLayer):
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls.__module__ == __name__ and len(args) > 1 and hasattr(args[1], "__array__"):
            name = cls.__name__
            raise TypeError(f"{name} is a layer. Make it and then call it, as in nn.{name}()(input, target).")
        return super().__new__(cls)

    def __init__(self, **options: Any) -> None:
        weights = {name: options.pop(name) for name in ("weight", "pos_weight") if name in options}
        super().__init__(**options)
        self._option_names += tuple(weights)
        for name, weight in weights.items():
            self.register_buffer(name, None if weight is None else as_tensor(weight))

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:  # type: ignore[override]
        """The loss of `input` against `target`."""
        return self._function(input, target, **self._options())

    def extra_repr(self) -> str:
        return ""


class MSELoss(_Loss):
    """`mse_loss` as a layer."""

    _function = staticmethod(_losses.mse_loss)

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class L1Loss(_Loss):
    """`l1_loss` as a layer."""

    _function = staticmethod(_losses.l1_loss)

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class SmoothL1Loss(_Loss):
    """`smooth_l1_loss` as a layer."""

    _function = staticmethod(_losses.smooth_l1_loss)

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction, beta=beta)


class HuberLoss(_Loss):
    """`huber_loss` as a layer."""

    _function = staticmethod(_losses.huber_loss)

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction, delta=delta)


class BCELoss(_Loss):
    """`binary_cross_entropy` as a layer."""

    _function = staticmethod(_losses.binary_cross_entropy)

    def __init__(self, weight: TensorLike = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """`binary_cross_entropy_with_logits` as a layer."""

    _function = staticmethod(_losses.binary_cross_entropy_with_logits)

    def __init__(self, weight: TensorLike = None, *, reduction: str = "mean", pos_weight: TensorLike = None) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)


class KLDivLoss(_Loss):
    """`kl_div` as a layer."""

    _function = staticmethod(_losses.kl_div)

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)


class NLLLoss(_Loss):
    """`nll_loss` as a layer."""

    _function = staticmethod(_class_losses.nll_loss)

    def __init__(self, weight: TensorLike = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction)


class CrossEntropyLoss(_Loss):
    """`cross_entropy` as a layer."""

    _function = staticmethod(_class_losses.cross_entropy)

    def __init__(
        self,
        weight: TensorLike = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing)
