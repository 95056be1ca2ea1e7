"""PyTorch's own rules for writing its rarer operators in terms of those in our table."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ..compiler.primitives import inverse_order
from .aten import TABLE
from .layouts import memory_order

aten = torch.ops.aten
_BEYOND_THE_CORE = (
    "_addmm_activation _batch_norm_no_update _batch_norm_with_update_functional as_strided_copy batch_norm_backward "
    "dist ldexp narrow_copy permute_copy rrelu_with_noise_backward tril_indices triu_indices unbind_copy view_copy"
)


def draws(op: Any) -> bool:
    """Whether it takes random numbers. Attention has the tag for its dropout, which the CPU's kernel refuses."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
    return is_tagged and not op.__name__.startswith("_scaled_dot_product_flash_attention_for_cpu")


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """It draws as eager mode does, in the order of memory, so that one seed drops the same elements."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = memory_order(x.stride())
    laid_out = x.permute(order).bool()
    mask = (torch.zeros_like(laid_out) if p == 1 else aten.bernoulli.p(laid_out, 1 - p)).permute(inverse_order(order))
    return aten.native_dropout_backward(x, mask, 0.0 if p == 1 else 1 / (1 - p)), mask


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """None that draws, since it would not give eager mode's numbers. Those that autograd never sees are all kept."""
    rules = {**core_aten_decompositions(), **get_decompositions([getattr(aten, x) for x in _BEYOND_THE_CORE.split()])}
    kept = {op: rule for op, rule in rules.items() if op not in TABLE and (op._can_decompose() or not draws(op))}
    return kept | {aten.native_dropout.default: _dropout}
