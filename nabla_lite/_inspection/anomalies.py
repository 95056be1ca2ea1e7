"""`detect_anomaly`. While it is on, programs run in the NumPy evaluator under `compiler/ir/nans.py`."""

import contextlib
import weakref
from collections.abc import Iterator

from .._tracing import Tensor, lazy, require_untraced
from .._tracing.modes import modes
from ..compiler.ir import Node


class Unchecked:
    """The tensors that were made in the block. Ops are lazy, and some might never run inside it."""

    def __init__(self) -> None:
        self._tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._last: list[Node] = []  # which is checked even if the user has dropped it

    def add(self, tensor: Tensor) -> None:
        self._tensors[id(tensor)], self._last = tensor, [tensor._node]

    def check(self) -> None:
        lazy.realize([*(tensor._node for tensor in self._tensors.values()), *self._last])


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """In this thread, raise FloatingPointError at the first op that makes a NaN, forward or backward.

    The error names the op and its line. It comes when the op runs: at a read, a `backward()`, a jitted call, or the
    end of the block. Ops run one by one in NumPy, so this is slow.
    """
    require_untraced("nb.detect_anomaly()")
    outer, own = modes.unchecked, Unchecked()
    try:
        modes.unchecked = own
        yield
        own.check()
    finally:
        modes.unchecked = outer
