"""Where times are noted while a profile is being taken."""

import contextlib
import ctypes
import functools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..compiler.loops.summary import Summary
from .launcher import Log
from .locks import fork_safe_lock
from .threads import launcher

MOST_EVENTS = 200_000  # in a timeline; the totals go on beyond it
_MOST_EVENTS_IN_LOOPS = 10_000  # of one call


class Launch(NamedTuple):
    """A kernel at its place in a program."""

    program: str
    number: int
    summary: Summary


class Event(NamedTuple):
    what: Launch | str
    start: float
    seconds: float
    thread: int


@dataclass(eq=False)
class Recording:
    calls: Counter[Launch] = field(default_factory=Counter)
    seconds: dict[Launch, float] = field(default_factory=dict)
    timeline: list[Event] = field(default_factory=list)
    preparation: list[Event] = field(default_factory=list)  # tracing and compiling


recordings: list[Recording] = []  # those in progress, in any thread
_lock = fork_safe_lock()


@functools.cache
def _clock() -> tuple[Callable[[], int], float]:
    """The CPU's own counter, which the launcher reads without a call, and the seconds in one of its ticks."""
    ticks = ctypes.PYFUNCTYPE(ctypes.c_int64)(launcher().addresses["ticks"])

    def both() -> tuple[float, int]:
        readings = [(time.perf_counter(), ticks(), time.perf_counter()) for _ in range(5)]
        return min(readings, key=lambda reading: reading[2] - reading[0])[:2]  # the least disturbed

    first_second, first_tick = both()
    time.sleep(0.01)
    last_second, last_tick = both()
    return ticks, (last_second - first_second) / (last_tick - first_tick)


def now() -> float:
    ticks, tick = _clock()
    return ticks() * tick


@contextlib.contextmanager
def preparing(what: str) -> Iterator[None]:
    watching = list(recordings)
    start = now() if watching else 0
    yield
    for recording in watching:
        recording.preparation.append(Event(what, start, now() - start, threading.get_native_id()))


def note(totals: list[tuple[Launch, int, float]], events: list[tuple[Launch, float, float]]) -> None:
    """The calls and seconds of each kernel, and the start and seconds of each call."""
    thread = threading.get_native_id()
    with _lock:
        for recording in recordings:
            for launch, calls, seconds in totals:
                recording.calls[launch] += calls
                recording.seconds[launch] = recording.seconds.get(launch, 0) + seconds
            room = MOST_EVENTS - len(recording.timeline)
            recording.timeline += (Event(*event, thread) for event in events[:room])


class LaunchLog:
    """The memory in which the launcher times one call. `launches` are by their position in the table."""

    def __init__(self, launches: Mapping[int, Launch], table_words: int) -> None:
        self._launches, self._first_event = launches, Log.TOTALS + table_words
        self._words = np.empty(self._first_event + 3 * (len(launches) + _MOST_EVENTS_IN_LOOPS), np.int64)
        self._words[: self._first_event] = 0
        self._words[[Log.NEXT, Log.END]] = self._first_event, len(self._words)
        self.address: int = self._words.ctypes.data

    def report(self) -> None:
        _, tick = _clock()
        words = self._words[: self._words[Log.NEXT]].tolist()
        totals, events = words[Log.TOTALS :], iter(words[self._first_event :])
        note(
            [(launch, totals[at], totals[at + 1] * tick) for at, launch in self._launches.items() if totals[at]],
            [
                (self._launches[at], start * tick, ticks * tick)
                for at, start, ticks in zip(*[events] * 3, strict=True)
                if at in self._launches
            ],
        )
