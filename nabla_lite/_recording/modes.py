"""What the current thread is doing: tracing or not, with gradients or without, and from which line."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

from ..compiler.graph import Origin

if TYPE_CHECKING:
    from .._jit.trace import Trace

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Modes(threading.local):
    trace: Trace | None = None

    def __init__(self) -> None:
        self.grad_enabled = True
        self.outer_grad_modes: list[bool] = []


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


@contextmanager
def untraced() -> Iterator[None]:
    """Step out of the trace, if there is one, to work on real values."""
    trace, modes.trace = modes.trace, None
    try:
        yield
    finally:
        modes.trace = trace


def users_line() -> Origin:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)
