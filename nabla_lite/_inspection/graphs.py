"""`show_graph` and `xpr`."""

from typing import Any

from .. import _tree
from .._explain import stages, subjects
from .._jit.jitted import Jitted, jit
from .._tracing import Tensor


def xpr(target: Any, /, *args: Any, stage: str = "traced", **kwargs: Any) -> str:
    """The text that `show_graph` prints, by default of the graph as it was recorded."""
    return stages.describe(_subject(target, args, kwargs), stage)


def show_graph(target: Any, /, *args: Any, stage: str = "kernels", **kwargs: Any) -> None:
    """Print, without running it, the program that computes a pytree of tensors, or `target(*args, **kwargs)`.

    `stage` is "traced", "optimized", "schedule", "kernels", "loops", "llvm", "asm" or "ptx", which needs no GPU.
    """
    print(stages.describe(_subject(target, args, kwargs), stage, is_printed=True))


def _subject(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> subjects.Subject:
    if callable(target) and not isinstance(target, Tensor):
        return (target if isinstance(target, Jitted) else jit(target))._subject(args, kwargs)
    tensors, _ = _tree.flatten(target)
    if args or kwargs or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError("show_graph and xpr take a tensor, a nest of tensors, or a function and its arguments")
    return subjects.of_tensors(tensors)
