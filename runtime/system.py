"""All that differs between Linux, macOS and Windows."""

import ctypes
import errno
import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_IS_WINDOWS = sys.platform == "win32"
HAS_JITLINK = not _IS_WINDOWS  # in llvmlite
_PAUSES = [0.001 * 2**n for n in range(11)]  # two seconds in all
_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def yield_core() -> Any:
    """The C function that lets another thread run."""
    return ctypes.CDLL("kernel32").SwitchToThread if _IS_WINDOWS else ctypes.CDLL(None).sched_yield


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where processes can fork."""
    if not _IS_WINDOWS:
        os.register_at_fork(**hooks)


def visible_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def quotas() -> list[int]:
    """Those of Linux's control groups, in both versions. A group is bound by each one above it too."""
    found = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or a quota of "max"
                words = " ".join((_GROUPS / controllers / level / name).read_text() for name in files).split()
                quota, period = map(int, words)
                found += [math.ceil(quota / period)] * (quota > 0)
    return found


def flush(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk.

    Windows flushes only a file that is open for writing, and cannot open a folder. It keeps a journal of names itself.
    """
    if not (_IS_WINDOWS and path.is_dir()):
        descriptor = os.open(path, os.O_RDWR if _IS_WINDOWS else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace(draft: Path, target: Path) -> None:
    """Rename at one stroke. Windows refuses while anyone has either file open, as a reader or a scanner briefly may."""
    for pause in _PAUSES if _IS_WINDOWS else ():
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    return os.replace(draft, target)


def require_private(folder: Path) -> None:
    """Raise if another user could fill it. On Windows that is up to its access list, which we do not read."""
    if not _IS_WINDOWS:
        status = folder.stat()
        if status.st_uid not in (0, os.geteuid()):
            raise PermissionError(errno.EACCES, f"it belongs to another user, whose id is {status.st_uid}")
        if status.st_mode & 0o022:
            raise PermissionError(errno.EACCES, "other users can write to it")
