"""A GPU's memory for tensors, from a pool. There is one stream, so a block can be reused as soon as its buffer dies."""

from __future__ import annotations

import functools
import heapq
import weakref
from collections import defaultdict, deque

import numpy as np

from ...compiler.ir import Array, Type
from .. import buffers
from ..buffers import Buffer, block_size
from ..stats import allocated
from . import driver
from .failures import failures

_block_size = functools.lru_cache(4096)(block_size)


class _Lease(weakref.ref):  # type: ignore[type-arg]
    """As on the CPU. The pool holds it too, since a lease that died with its buffer in a cycle would call nothing."""

    __slots__ = ("pointer", "size")
    pointer: int
    size: int
    __hash__, __eq__ = object.__hash__, object.__eq__


class DeviceBuffer(Buffer):
    """`pointer` is its address on the GPU. To a program on the CPU it is a buffer like any other, by way of a copy."""

    __slots__ = ("_on_host", "gpu", "nbytes", "pointer")

    def __init__(self, gpu: int, pointer: int, nbytes: int, owner: object = None) -> None:
        """An `owner` keeps memory alive that is borrowed from another library."""
        self.gpu: int = gpu
        self.pointer, self.nbytes = pointer, nbytes
        if owner is not None:  # its library must not reuse the memory while our work on it is still queued
            weakref.finalize(self, driver.device(gpu).release, None, owner).atexit = False
        self._is_borrowed, self._export = owner is not None, None
        self._on_host: Buffer | None = None

    def on_host(self) -> Buffer:
        if self._on_host is None or self.was_exposed:
            self._on_host = downloaded(self)
        return self._on_host

    def forget_host_copy(self) -> None:
        self._on_host = None

    address = property(lambda self: self.on_host().address)
    memory = property(lambda self: self.on_host().memory)

    def peek(self, type: Type) -> Array:
        return self.read_into(np.empty(type.shape, type.dtype))

    def read_into(self, array: Array) -> Array:
        failures(self.gpu).raise_any()
        device = driver.device(self.gpu)
        if self.was_exposed:
            device.wait_for(driver.LEGACY_STREAM)
        device.download(array, self.pointer)
        return array

    def copy(self, type: Type | None = None) -> DeviceBuffer:
        """Other libraries work on the default stream, so a copy of exposed memory takes its turn there."""
        device, twin = driver.device(self.gpu), pool(self.gpu).allocate(self.nbytes)
        if self.was_exposed:
            device.wait_for(driver.LEGACY_STREAM)
        device.copy(twin.pointer, self.pointer, self.nbytes)
        if self.was_exposed:
            device.make_wait(driver.LEGACY_STREAM)
        return twin

    def expose(self) -> object:
        failures(self.gpu).raise_any()
        pool(self.gpu).exported.add(self.pointer)
        return super().expose()


class Pool:
    def __init__(self, device: driver.Device) -> None:
        self._device, device.reclaim = device, self.empty
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # heaps of addresses, by size
        self._leases: set[_Lease] = set()
        self._returned: deque[_Lease] = deque()
        self.exported: set[int] = set()  # another library may still have work queued on these

    def allocate(self, nbytes: int) -> DeviceBuffer:
        """The lowest free block, so that a loop soon meets the same addresses again, and its graphs can be replayed."""
        size = _block_size(nbytes)
        allocated.bytes += size
        with self._device.lock:
            if self._returned:
                self._take_back()
            pointer = heapq.heappop(free) if (free := self._free[size]) else self._device.allocate(size)
            buffer = DeviceBuffer(self._device.ordinal, pointer, nbytes)
            lease = _Lease(buffer, self._returned.append)
            lease.pointer, lease.size = pointer, size
            self._leases.add(lease)
        return buffer

    def _take_back(self) -> None:
        while self._returned:
            lease = self._returned.popleft()
            self._leases.remove(lease)
            if lease.pointer in self.exported:
                self.exported.remove(lease.pointer)
                self._device.wait_for(driver.LEGACY_STREAM)
            heapq.heappush(self._free[lease.size], lease.pointer)

    def empty(self) -> None:
        """Give the free blocks back to the driver."""
        with self._device:
            self._take_back()
            for free in self._free.values():
                while free:
                    self._device.free(free.pop())


@functools.cache
def pool(ordinal: int) -> Pool:
    return Pool(driver.device(ordinal))


def downloaded(buffer: DeviceBuffer) -> Buffer:
    host = buffers.allocate(block_size(buffer.nbytes))
    buffer.read_into(host.memory[: buffer.nbytes])
    return host


def transferred(buffer: Buffer, type: Type, gpu: int | None) -> Buffer:
    """The buffer itself if it is on that GPU, or on the host for None, and else a copy there."""
    if buffer.gpu == gpu:
        return buffer
    if gpu is None:
        assert isinstance(buffer, DeviceBuffer)
        return downloaded(buffer)
    twin = pool(gpu).allocate(type.nbytes)
    driver.device(gpu).upload(twin.pointer, buffer.peek(type))
    return twin
