"""Finds pairs of accesses by different threads that nothing puts in order.

The interpreter runs threads in step, which hides races: so they are found from a history instead. A thread's number is
its block's, shifted left by 10, plus its place in the block. Two accesses are in order if they are by one thread, or
if their block or their warp met at a barrier in between. Fences are not understood.
"""

from typing import NamedTuple

import numpy as np

from .faults import Fault

BLOCK_SHIFT, WARP_SHIFT = 10, 5
_CONFLICTS = {
    "read": ("write", "atomic"),
    "write": ("read", "write", "atomic", "swap"),
    "atomic": ("read", "write"),
    "swap": ("write",),  # a compare-and-swap loop starts with a plain read, whose staleness it corrects
}
_MOST_POSTPONED = 1 << 21


class Access(NamedTuple):
    offsets: np.ndarray
    width: int
    threads: np.ndarray  # ascending
    block_met: np.ndarray
    warp_met: np.ndarray
    time: int


class History:
    """For each cell of a region and each kind of access: the lowest and highest thread yet unordered, and when."""

    def __init__(self, region):
        self._region = region
        self._cell = 32  # bytes; it shrinks to the narrowest access
        self._records = {}
        self._reads, self._postponed, self._read_range = [], 0, (np.inf, 0)

    def add(self, kind, access, first, end, changes=None):
        """`first` and `end` bound the bytes. `changes` tells the lanes whose write differs from what is there."""
        if kind != "read" and first < self._read_range[1] and self._read_range[0] < end:
            self._record_reads()
        if kind != "read" or self._records.keys() - {"read"}:
            cells, each = self._in_cells(access)
            for earlier in self._records.keys() & _CONFLICTS[kind]:
                record = self._records[earlier].take(cells, axis=1)
                if not record[1].any():
                    continue
                racing = ~_in_order(record, each)
                if kind == earlier == "write":  # writes of one value give the same result in any order
                    racing &= changes.repeat(len(cells) // len(changes))
                if racing.any():
                    lane = racing.argmax()
                    thread, (low, high, _) = each.threads[lane], record[:, lane]
                    self.report(kind, thread, earlier, high if low == thread else low, cells[lane] * self._cell)
        if kind != "read":
            self._record(kind, access)
            return
        # Most of what a kernel reads it never writes, so reads are recorded only when a write comes near.
        self._reads.append(access)
        self._read_range = min(first, self._read_range[0]), max(end, self._read_range[1])
        self._postponed += len(access.offsets)
        if self._postponed > _MOST_POSTPONED:
            self._record_reads()

    def was_changed(self, access):
        changes = self._records.keys() - {"read"}
        cells = self._in_cells(access)[0] if changes else None
        return any(self._records[kind][1].take(cells).any() for kind in changes)

    def report(self, kind, thread, other_kind, other_thread, offset):
        raise Fault(
            f"race in {self._region.space} memory: {kind} by {describe(thread)} and {other_kind} by "
            f"{describe(other_thread)}, at byte {offset % self._region.stride} of {self._region.name}"
        )

    def _record_reads(self):
        for access in self._reads:
            self._record("read", access)
        self._reads, self._postponed, self._read_range = [], 0, (np.inf, 0)

    def _record(self, kind, access):
        cells, access = self._in_cells(access)
        if kind not in self._records:
            self._records[kind] = np.zeros((3, len(self._region.data) // self._cell), np.int32)
        lows, highs, times = self._records[kind]
        low = high = access.threads
        if highs.take(cells).any():
            record = self._records[kind].take(cells, axis=1)
            superseded = _in_order(record, access)
            low = np.where(superseded, low, np.minimum(low, record[0]))
            high = np.where(superseded, high, np.maximum(high, record[1]))
        # Where lanes share a cell, the last assignment stays.
        lows[cells[::-1].copy()], highs[cells], times[cells] = low[::-1].copy(), high, access.time

    def _in_cells(self, access):
        """The cells that are touched, and the access with a lane for each."""
        if access.width < self._cell:
            factor, self._cell = self._cell // access.width, access.width
            self._records = {kind: record.repeat(factor, axis=1) for kind, record in self._records.items()}
        cells, count = access.offsets // self._cell, access.width // self._cell
        if count == 1:
            return cells, access
        threads, *met = (x if len(x) == 1 < len(cells) else x.repeat(count) for x in access[2:5])
        return (cells[:, None] + np.arange(count)).ravel(), Access(None, self._cell, threads, *met, access.time)


def _in_order(record, access):
    low, high, time = record
    apart = (low ^ access.threads) | (high ^ access.threads)
    in_block = (apart >> BLOCK_SHIFT == 0) & (time < access.block_met)
    return (high == 0) | (apart == 0) | in_block | (apart >> WARP_SHIFT == 0) & (time < access.warp_met)


def thread_numbers(blocks, places):
    """They start above zero, which stands for nobody."""
    return ((blocks + 1) << BLOCK_SHIFT | places).astype(np.int32)


def describe(thread):
    return f"thread {thread % 2**BLOCK_SHIFT} of block {(thread >> BLOCK_SHIFT) - 1}"
