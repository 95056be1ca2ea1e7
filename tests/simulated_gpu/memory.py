"""Memory that knows which of its bytes exist and which have been written.

Every allocation and variable lies far from all others, and no address is used twice. So an address names its region
even when it is well out of bounds, or the region is gone.
"""

import itertools

import numpy as np

from .faults import Fault

GLOBAL_BITS = 36  # a generic address is a region's number, and this many bits of offset
WINDOW_BITS = 20  # the same for an address in a window, which fits in 32 bits
WINDOWS = {"shared": 1, "local": 2, "const": 3}  # where each space appears among the generic addresses
_region_numbers = itertools.count(0x7F0)


class Region:
    """An allocation or a variable. One in shared or local memory has a copy for each block or thread."""

    def __init__(self, name, address, size, alignment=256, copies=1, space="global"):
        self.name, self.address, self.size, self.alignment, self.space = name, address, size, alignment, space
        self.stride = -(-size // 32) * 32
        self.data = np.zeros(self.stride * copies, np.uint8)
        self.written = np.zeros(self.stride * copies, np.uint8)  # 255 where it is, so that wider views can tell
        self.read_only = False

    def fill(self, initial):
        self.data[: len(initial)] = np.frombuffer(initial, np.uint8)
        self.written[:] = 255

    def check_bounds(self, first, end):
        if first < 0 or end > self.size:
            raise Fault(f"out of bounds: bytes {first} to {end} of {self.name}, which has {self.size}")

    def require_written(self, offsets, width):
        unit = min(width, 8)
        marks = self.written.view(f"u{unit}").reshape(-1, width // unit).take(offsets // width, axis=0)
        if marks.min() != 256**unit - 1:
            first = offsets[marks.min(axis=1).argmin()] % self.stride
            raise Fault(f"read of unwritten memory: byte {first} of {self.name}")

    def spoil_unwritten(self):
        """As a float of any width, that is a NaN."""
        self.data |= ~self.written

    def rows(self, dtype, count):
        """The data, with a row for each aligned access of `count` elements."""
        return self.data.view(dtype).reshape(-1, count)

    def mark_written(self, offsets, width):
        unit = min(width, 8)
        self.written.view(f"u{unit}").reshape(-1, width // unit)[offsets // width] = 256**unit - 1


class Memory:
    """One device's global memory."""

    def __init__(self, limit=80 << 30):
        self.limit, self.used = limit, 0
        self._regions, self._freed = {}, set()

    def allocate(self, size, name=None):
        number = next(_region_numbers)
        address = (number << GLOBAL_BITS) + (1 << GLOBAL_BITS - 2) + 256  # no better aligned than is promised
        self._regions[number] = Region(name or f"the allocation at {address:#x}", address, size)
        self.used += size
        return self._regions[number]

    def free(self, address):
        if address >> GLOBAL_BITS in self._freed:
            raise Fault(f"double free of {address:#x}")
        if self.find(address).address != address:
            raise Fault(f"free of {address:#x}, which is not the start of an allocation")
        self.used -= self._regions.pop(address >> GLOBAL_BITS).size
        self._freed.add(address >> GLOBAL_BITS)

    def holds(self, address):
        region = self._regions.get(address >> GLOBAL_BITS)
        return region is not None and 0 <= address - region.address < region.size

    def find(self, address):
        number = address >> GLOBAL_BITS
        if number in self._freed:
            raise Fault(f"use after free of {address:#x}")
        if number not in self._regions:
            raise Fault(f"out of bounds: {address:#x} is not in this device's memory")
        return self._regions[number]

    def span(self, address, size):
        """The data and the marks of a range of bytes, as views."""
        region = self.find(address)
        first = address - region.address
        region.check_bounds(first, first + size)
        return region.data[first : first + size], region.written[first : first + size]
