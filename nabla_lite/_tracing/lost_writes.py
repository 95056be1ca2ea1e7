"""Warns of a write that nothing can read, as in `x.T[0] = 1`. In PyTorch it would reach `x`; here `x.T` is a value."""

import dis
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from .origins import PACKAGE, warn
from .tensor import Tensor
from .updates import lineage

Method = TypeVar("Method", bound=Callable[..., Any])

_LOST = (
    "this write is lost, because it updates a temporary tensor that nothing can read. view, reshape, T, detach and "
    "indexing with a mask or a tensor give values here, not aliases. Write to the tensor itself, as in x[0, 0] = 1, "
    "x[mask] = 0, x.data.mul_(0.5), or x.copy_(new) under nb.no_grad()."
)


def warns_if_lost(method: Method) -> Method:
    """For a function that updates its first argument, and returns that or nothing."""

    @functools.wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        others = sys.getrefcount(args[0]) - 2 if args else 2  # than that of `args`, and the count's own
        result = method(*args, **kwargs)
        if others <= 1 and _is_lost(args[0], others, sys._getframe(1)):
            warn(_LOST)
        return result

    return watched  # type: ignore[return-value]


def _is_lost(tensor: object, others: int, caller: FrameType) -> bool:
    code = caller.f_code
    if code.co_filename.startswith(PACKAGE) or not isinstance(tensor, Tensor) or any(lineage(tensor)):
        return False
    names = (dis.opname[opcode] for opcode in code.co_code[caller.f_lasti :: 2])
    now, following = next(names), next((name for name in names if name != "CACHE"), "")
    # `x[key] = y` leaves `x` on the caller's stack, and a call takes it off.
    if not (now == "STORE_SUBSCR" or (others == 0 and following == "POP_TOP")):
        return False
    return not any(value is tensor for value in caller.f_locals.values())  # Python 3.14 does not count such references
