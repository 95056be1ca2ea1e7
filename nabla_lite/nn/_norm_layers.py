"""The normalisation layers."""

from .._array.axes import ShapeLike, checked_shape
from .._array.creation import ones, zeros
from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.operands import TensorLike
from .._tracing import Tensor
from ._initializers import ones_, zeros_
from ._layer import listed, new_parameter, settings
from ._module import Module
from ._norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from ._operands import as_tensor


class _Norm(Module):
    """A weight that starts at 1 and a bias that starts at 0, if they are wanted."""

    def __init__(self, shape: ShapeLike, affine: bool, bias: bool, device: DeviceLike, dtype: DTypeLike) -> None:
        super().__init__()
        self.weight = new_parameter(shape, device, dtype) if affine else None
        self.bias = new_parameter(shape, device, dtype) if affine and bias else None
        _Norm.reset_parameters(self)  # a subclass's own state does not exist yet

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        for fill, parameter in ((ones_, self.weight), (zeros_, self.bias)):
            if parameter is not None:
                fill(parameter)

    def _settings(self, *names: str) -> str:
        return listed(settings(self, *names), f"bias={self.bias is not None}")


class LayerNorm(_Norm):
    """`layer_norm` as a layer, with a weight and a bias of its own if `elementwise_affine`."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        shape = checked_shape("LayerNorm", normalized_shape)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: TensorLike) -> Tensor:
        """Normalise the last axes of `input`, which have `normalized_shape`."""
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return listed(self.normalized_shape, self._settings("eps", "elementwise_affine"))


class RMSNorm(_Norm):
    """`rms_norm` as a layer, with a weight of its own if `elementwise_affine`."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        shape = checked_shape("RMSNorm", normalized_shape)
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, x: TensorLike) -> Tensor:
        """Scale the last axes of `x`, which have `normalized_shape`."""
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return listed(self.normalized_shape, settings(self, "eps", "elementwise_affine"))


class GroupNorm(_Norm):
    """`group_norm` as a layer, with a weight and a bias for each channel if `affine`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not make {num_groups} equal groups")
        super().__init__(num_channels, affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: TensorLike) -> Tensor:
        """Normalise an `input` of shape (N, num_channels, ...)."""
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return listed(self.num_groups, self.num_channels, self._settings("eps", "affine"))


class _BatchNorm(_Norm):
    """With `momentum=None`, the running statistics are the plain average over all batches."""

    _layouts: tuple[str, ...]  # a letter for each axis
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": zeros(num_features, dtype=dtype, device=device),
            "running_var": ones(num_features, dtype=dtype, device=device),
            "num_batches_tracked": zeros((), dtype="int64", device=device),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the running mean and variance, and the count of batches."""
        for fill, buffer in (
            (zeros_, self.running_mean),
            (ones_, self.running_var),
            (zeros_, self.num_batches_tracked),
        ):
            if buffer is not None:
                fill(buffer)

    def reset_parameters(self) -> None:
        """Reset the weight, the bias and the running statistics."""
        self.reset_running_stats()
        super().reset_parameters()

    def _checked(self, input: TensorLike, has_state: bool = True) -> Tensor:
        x = as_tensor(input)
        own = next((layout for layout in self._layouts if len(layout) == x.ndim), None)
        if own is None or (has_state and x.shape[own.index("C")] != self.num_features):
            layouts = " or ".join(f"({', '.join(layout)})" for layout in self._layouts)
            raise ValueError(
                f"{type(self).__name__}: needs an input of shape {layouts} with C = {self.num_features}, not {x.shape}"
            )
        return x

    def forward(self, input: TensorLike) -> Tensor:
        """Normalise each channel: by the batch's statistics in training, and else by the running ones."""
        x, batches = self._checked(input), self.num_batches_tracked
        if batches is None or self.running_mean is None or (self.training and not self.track_running_stats):
            return batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        momentum = 1 / (batches.double() + 1) if self.momentum is None else self.momentum
        y = batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, self.training, momentum, self.eps
        )
        if self.training:
            batches.add_(1)
        return y

    def extra_repr(self) -> str:
        shown = self._settings("eps", "momentum", "affine")
        return listed(self.num_features, shown, settings(self, "track_running_stats"))


class BatchNorm1d(_BatchNorm):
    """`batch_norm` as a layer, for inputs of shape (N, num_features) or (N, num_features, L)."""

    _layouts = ("NC", "NCL")


class BatchNorm2d(_BatchNorm):
    """`batch_norm` as a layer, for inputs of shape (N, num_features, H, W)."""

    _layouts = ("NCHW",)


class BatchNorm3d(_BatchNorm):
    """`batch_norm` as a layer, for inputs of shape (N, num_features, D, H, W)."""

    _layouts = ("NCDHW",)


class _InstanceNorm(_BatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: TensorLike) -> Tensor:
        """Normalise each channel of each example in `input`."""
        x = self._checked(input, has_state=self.affine or self.track_running_stats)
        batch = x if x.ndim == len(self._layouts[0]) else x.unsqueeze(0)
        state = self.running_mean, self.running_var, self.weight, self.bias
        uses_own = self.training or not self.track_running_stats
        return instance_norm(batch, *state, uses_own, self.momentum or 0.0, self.eps).view(x.shape)


class InstanceNorm1d(_InstanceNorm):
    """`instance_norm` as a layer."""

    _layouts = ("NCL", "CL")


class InstanceNorm2d(_InstanceNorm):
    """`instance_norm` as a layer."""

    _layouts = ("NCHW", "CHW")


class InstanceNorm3d(_InstanceNorm):
    """`instance_norm` as a layer."""

    _layouts = ("NCDHW", "CDHW")
