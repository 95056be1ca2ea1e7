"""A lock that survives `fork`."""

import threading

from .system import at_fork


def fork_safe_lock() -> threading.RLock:
    """Held across `fork`, so that a child never inherits it locked, nor the state that it guards half changed."""
    lock = threading.RLock()
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
