"""How many cores this process can keep busy."""

import math
import os
from contextlib import suppress
from pathlib import Path

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def visible_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """A container often sees every core of its host, and is stopped once it has used its quota of them."""
    return min([len(visible_cores()), *quotas()])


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
