"""What the current thread is doing: tracing or not, with gradients or without, and looking for NaNs or not."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from .trace import Trace


class _Modes(threading.local):
    trace: Trace | None = None

    def __init__(self) -> None:
        self.grad_enabled = True
        self.outer_grad_modes: list[bool] = []
        self.autocast: tuple[Any, Any] = (None, None)  # the dtype of products on the CPU, and on a GPU
        self.marks_composites = False  # while a function is exported to ONNX: see `composites.py`
        self.derivatives = 0  # calls of `grad` and its like that are in progress
        self.has_cut = False  # a chain of pending operations, since the last `backward()`
        self.turns = 0  # that this thread has had: see `turns.py`
        self.origin: Any = None  # the user's line, while we work through a graph that was captured from it
        self.unchecked: Any = None  # under `detect_anomaly`, the tensors that it has yet to check


modes = _Modes()


class _GradMode(ContextDecorator):
    _enabled: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Self:
        manager = super().__new__(cls)
        return manager if function is None else manager(function)  # type: ignore[return-value]  # as a bare decorator

    def __enter__(self) -> None:
        modes.outer_grad_modes.append(modes.grad_enabled)
        modes.grad_enabled = self._enabled

    def __exit__(self, *exception: object) -> None:
        modes.grad_enabled = modes.outer_grad_modes.pop()


class no_grad(_GradMode):  # noqa: N801 - PyTorch's name
    """A context or decorator in which this thread's operations record no history."""

    _enabled = False


class enable_grad(_GradMode):  # noqa: N801 - PyTorch's name
    """A context or decorator that undoes `no_grad`."""

    _enabled = True


class set_grad_enabled(_GradMode):  # noqa: N801 - PyTorch's name
    """`enable_grad` or `no_grad`, as `mode` says. As a plain call, it sets the mode from there on."""

    def __new__(cls, mode: bool) -> Self:
        return super().__new__(cls)

    def __init__(self, mode: bool) -> None:
        self._enabled = bool(mode)
        self._before: bool | None = modes.grad_enabled
        modes.grad_enabled = self._enabled

    def _undo_call(self) -> None:
        if self._before is not None:
            modes.grad_enabled, self._before = self._before, None

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: Any) -> Any:
        self._undo_call()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread's operations record history."""
    return modes.grad_enabled


class within:  # noqa: N801 - reads as a function
    """Not a generator: one that Ctrl-C had abandoned would put its old trace back whenever it was collected."""

    def __init__(self, trace: Trace | None) -> None:
        self._trace, self._before = trace, modes.trace

    def __enter__(self) -> None:
        modes.trace = self._trace

    def __exit__(self, *exception: object) -> None:
        modes.trace = self._before


def untraced() -> AbstractContextManager[None]:
    """Step out of the trace, if there is one, to work on real values."""
    return within(None)
