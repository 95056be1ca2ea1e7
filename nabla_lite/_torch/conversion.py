"""`from_torch`, which imports PyTorch only when it is called."""

from typing import Any

from ..nn import Module


def from_torch(model: Any, *example_args: Any, **example_kwargs: Any) -> Module:
    """A module that computes what a `torch.nn.Module` does, with a copy of its weights under the same names.

    The model is captured with `torch.export` for the example arguments, and again whenever a call has other shapes or
    `train()` has changed its mode.
    """
    from .modules import Converted  # noqa: PLC0415 - PyTorch is optional

    return Converted(model, example_args, example_kwargs)
