"""How many cores this process can keep busy, and a way to do so while compiling."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..compiler.interruptions import uninterrupted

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


def on_every_core(work: Callable[..., Any], tasks: Sequence[Any], finish: Callable[..., object]) -> None:
    """`finish(*work(*task))` for each task. Only the caller's thread runs `finish`, and Ctrl-C stops it between tasks.

    A `ThreadPoolExecutor` would refuse to work once the main thread has ended.
    """
    waiting, done, errors = deque(tasks), deque[Any](), list[BaseException]()

    def take_one() -> bool:
        try:
            task = waiting.popleft()
        except IndexError:
            return False
        try:
            done.append(work(*task))
        except Exception as error:
            waiting.clear()
            errors.append(error)
        return True

    def finish_some() -> None:
        while done:
            finish(*done.popleft())

    helpers = []
    try:
        with uninterrupted(), suppress(RuntimeError):  # if the system refuses a thread, the others take its share
            for _ in range(1, min(len(tasks), usable_cores()) if tasks[1:] else 0):
                helper = threading.Thread(target=deque, args=(iter(take_one, False), 0))
                helper.start()
                helpers.append(helper)
        while waiting:
            with uninterrupted():
                take_one()
                finish_some()
    finally:
        with uninterrupted():
            waiting.clear()
            for helper in helpers:
                helper.join()
    with uninterrupted():
        finish_some()
    if errors:
        raise errors[0]
