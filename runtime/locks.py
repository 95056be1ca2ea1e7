"""A lock that survives `fork`."""

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """Held across `fork`, so that a child never inherits it locked, nor the state that it guards half changed."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
