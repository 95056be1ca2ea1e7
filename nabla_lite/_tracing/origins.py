"""Finds the user's line on the stack, and which of our operations it called."""

import contextlib
import functools
import os
import sys
import warnings
from types import FrameType
from typing import Any, cast

from ..compiler.ir import Origin
from .modes import modes

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OURS = (PACKAGE, contextlib.__file__)  # some of our methods are under decorators such as `no_grad()`
_MACHINERY = (
    *(PACKAGE + folder for folder in ("_explain", "_guards", "_inspection", "_jit", "_tracing", "_transforms")),
    contextlib.__file__,
)
_warnings_shown: dict[Any, Any] = {}
_origin = functools.lru_cache(maxsize=4096)(Origin)  # one for all the nodes that a line makes


@functools.lru_cache(maxsize=4096)
def _operation(file: str, function: str) -> str | None:
    """The name that a user knows one of our functions by, or "". None for a function that is not ours."""
    if not file.startswith(_OURS):
        return None
    name = function.rpartition(".")[2]
    is_hidden = file.startswith(_MACHINERY) or "<" in function or name.startswith("_") or name == "forward"
    return "" if is_hidden else name


def users_line() -> Origin:
    if modes.origin:
        return cast(Origin, modes.origin)
    frame: FrameType = sys._getframe(1)
    call = ""
    while frame.f_back and (name := _operation(frame.f_code.co_filename, frame.f_code.co_qualname)) is not None:
        call, frame = name or call, frame.f_back
    return _origin(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti, call)


def warn(message: str) -> None:
    """Blames the user's line, however many layers lie between."""
    file, line, *_ = users_line()
    warnings.warn_explicit(message, UserWarning, file, line, registry=_warnings_shown)


@functools.cache
def warn_once(message: str) -> None:
    """Once a process."""
    warn(message)


def is_method_call(name: str, argument: int) -> bool:
    """Whether an instruction fetches an attribute only to call it."""
    return name == "LOAD_ATTR" and bool(argument & 1) if sys.version_info >= (3, 12) else name == "LOAD_METHOD"
