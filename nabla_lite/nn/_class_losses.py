"""Losses over classes, which lie along axis 1, or along the only axis.

A label picks its class by comparison with each class's number. So the gradient is one more map over the scores, in the
kernel that already reads them, where an index would need a scatter into a tensor of zeros.
"""

import math

from .._array.creation import arange, zeros
from .._array.devices import ANYWHERE
from .._array.elementwise import where
from .._array.indexing import take
from .._array.operands import TensorLike
from .._tracing import Tensor
from ..compiler.ir.dtypes import kind_of
from ._embedding import class_numbers
from ._losses import reduced
from ._operands import as_tensor, narrowed_unless_autocast, require_fraction, shaped, widened


class _Classes:
    """The class axis of a tensor of scores, and the classes' weights."""

    def __init__(self, name: str, scores: Tensor, weight: TensorLike) -> None:
        if scores.ndim == 0 or scores.shape[:2][-1] == 0:
            raise ValueError(f"{name}: the input must have shape (C,) or (N, C, ...) with C > 0, not {scores.shape}")
        self.name, self.shape, self.axis = name, scores.shape, min(1, scores.ndim - 1)
        self.count = scores.shape[self.axis]
        self.weight = None if weight is None else shaped(name, "the weight", weight, (self.count,)).astype(scores.dtype)

    def _along(self, values: Tensor) -> Tensor:
        return values.view(self.count, *[1] * (len(self.shape) - 2))

    def weighted_sum(self, values: Tensor) -> Tensor:
        return (values if self.weight is None else values * self._along(self.weight)).sum(self.axis)

    def label_loss(
        self, scores: Tensor, log_total: Tensor, target: Tensor, ignore_index: int, reduction: str, smoothing: float = 0
    ) -> Tensor:
        """The log-probabilities are `scores - log_total`. Subtracting after the pick saves the gradient a pass."""
        positions = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        if target.shape != positions:
            raise ValueError(
                f"{self.name}: for an input of shape {self.shape} the labels must have shape {positions}, "
                f"not {target.shape}. The scores come first, with classes on axis 1; squeeze or flatten the labels."
            )
        labels, is_ignored = class_numbers(self.name, target, self.count, ignore_index), target == ignore_index
        is_label = labels.unsqueeze(self.axis) == self._along(arange(self.count, dtype=labels.dtype, device=ANYWHERE))
        shares = where(is_ignored, 0, 1 if self.weight is None else take(self.weight, labels, 0)).astype(scores.dtype)
        losses = shares * (log_total - where(is_label, scores, 0).sum(self.axis, keepdims=True)).squeeze(self.axis)
        if smoothing > 0:
            losses = (1 - smoothing) * losses + smoothing / self.count * self.weighted_sum(log_total - scores)
        return reduced(self.name, where(is_ignored, 0, losses), reduction, shares.sum())


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` without its `log_softmax`: `input` holds log-probabilities, and `target` labels."""
    scores = widened(input)
    classes = _Classes("nll_loss", scores, weight)
    return narrowed_unless_autocast(
        classes.label_loss(scores, zeros(()), as_tensor(target), ignore_index, reduction), input
    )


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of a classifier, whose classes are on axis 1.

    `input` holds logits. `target` holds labels, or probabilities in the shape of `input`.

    `weight` has a factor for each class, and a label of `ignore_index` does not count. `label_smoothing` moves that
    share of each target to all classes evenly. `reduction` is "mean", "sum" or "none".

    >>> round(nb.nn.functional.cross_entropy(nb.zeros(3, 2), nb.tensor([0, 1, 1])).item(), 4)
    0.6931
    """
    require_fraction("cross_entropy", "label_smoothing", label_smoothing)
    logits, target = widened(input), as_tensor(target)
    classes = _Classes("cross_entropy", logits, weight)
    scores = logits - logits.detach().max(classes.axis, keepdims=True)
    log_total = scores.exp().sum(classes.axis, keepdims=True).log()
    if target.shape != logits.shape or kind_of(target.dtype) != "f":
        return narrowed_unless_autocast(
            classes.label_loss(scores, log_total, target, ignore_index, reduction, label_smoothing), input
        )

    if ignore_index >= 0:
        raise ValueError("cross_entropy: ignore_index needs labels, and the target holds probabilities")
    wanted, surprise = widened(target), log_total - scores
    if label_smoothing > 0:
        wanted = wanted * (1 - label_smoothing) + label_smoothing / classes.count
    is_ruled_out = (wanted == 0) & (surprise == math.inf)  # such a class adds 0, not 0 * inf
    losses = classes.weighted_sum(wanted * where(is_ruled_out, 0, surprise))
    return narrowed_unless_autocast(reduced("cross_entropy", losses, reduction), input, target)
