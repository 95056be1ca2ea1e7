"""How many cores this process can keep busy, and a way to do so while compiling."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..compiler.interruptions import uninterrupted
from .system import quotas, visible_cores


def usable_cores() -> int:
    """A container often sees every core of its host, and is stopped once it has used its quota of them."""
    return min([len(visible_cores()), *quotas()])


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
