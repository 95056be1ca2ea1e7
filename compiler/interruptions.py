"""Makes Ctrl-C wait, for work that must not be left half done.

That includes every use of Numba and LLVM: an import of theirs that is cut short cannot be tried again, and llvmlite's
finalisers would swallow the exception.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at ten times the cost
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    handler, received = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
