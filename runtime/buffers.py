"""Memory for tensors, from a pool: touching fresh pages costs more than most kernels do."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import numpy as np

from ..compiler.ir import Array, Type
from ..compiler.loops.ir import ALIGNMENT, aligned
from .stats import allocated

_MOST_BYTES_OF_ONE_SIZE = 2**29
_MOST_BLOCKS_OF_ONE_SIZE = 1024
_MOST_POOLED_BYTES = 2**30
_SLAB = 2**25  # NumPy asks for huge pages from an eighth of this
_KEPT_BITS = 4  # of a size, when it is rounded up


class _Lease(weakref.ref):  # type: ignore[type-arg]
    """A block's tie to its buffer. When the buffer dies, the callback puts the lease in the pool.

    That callback is `deque.append`. Unlike a `__del__`, it runs no Python code, which could swallow a Ctrl-C.
    """

    __slots__ = ("address", "memory")
    address: int
    memory: Array


_pool: dict[int, deque[_Lease]] = {}
_new = object.__new__


class Buffer:
    """Bytes that nothing writes to once they are filled, unless the buffer is exposed."""

    __slots__ = ("__weakref__", "_export", "_is_borrowed", "_lease", "address", "memory")
    gpu: int | None = None

    def __init__(self, memory: Array, address: int, is_borrowed: bool = False) -> None:
        self.memory, self.address, self._is_borrowed = memory, address, is_borrowed
        self._export: weakref.ref[_Export] | None = None
        self._lease: _Lease | None = None

    @property
    def is_exposed(self) -> bool:
        """Whether the user holds an array that shares this memory."""
        return self._is_borrowed or (self._export is not None and self._export() is not None)

    @property
    def was_exposed(self) -> bool:
        return self._is_borrowed or self._export is not None

    def peek(self, type: Type) -> Array:
        """The contents, for immediate use: the array does not keep the block out of the pool."""
        return np.ndarray(type.shape, type.dtype.dtype, self.memory)

    def copy(self, type: Type) -> Buffer:
        return copy_of(self.peek(type))

    def expose(self) -> object:
        """The buffer is exposed for as long as the result lives."""
        owner = (self._export and self._export()) or _Export(self)
        self._export = weakref.ref(owner)
        return owner

    def export(self, type: Type) -> Array:
        """An array for the user. The buffer is exposed for as long as that array or a view of it lives."""
        return np.ndarray(type.shape, type.dtype.dtype, np.asarray(self.expose()))


class _Export:
    """The base of every exported array."""

    __slots__ = ("__weakref__", "_buffer")

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    @property
    def __array_struct__(self) -> Any:
        return self._buffer.memory.__array_struct__


def block_size(nbytes: int) -> int:
    """Rounded up by at most an eighth, so that nearly equal sizes share blocks."""
    step = max(ALIGNMENT, 1 << max(0, nbytes.bit_length() - _KEPT_BITS))
    return max(ALIGNMENT, -(-nbytes // step) * step)


def allocate(size: int) -> Buffer:
    """A buffer of a size that `block_size` gave."""
    allocated.bytes += size
    try:
        free = _pool[size]
        returned = free.pop()
        buffer = _new(Buffer)  # the constructor would take as long as all the rest
        buffer.memory, buffer.address, buffer._is_borrowed, buffer._export = (
            returned.memory,
            returned.address,
            False,
            None,
        )
    except LookupError:
        _trim_pool()
        free = _pool.setdefault(size, deque(maxlen=min(_MOST_BLOCKS_OF_ONE_SIZE, _MOST_BYTES_OF_ONE_SIZE // size)))
        buffer = _fresh(size)
    lease = buffer._lease = _Lease(buffer, free.append)
    lease.memory, lease.address = buffer.memory, buffer.address
    return buffer


class Slabs:
    """Cuts buffers that will live and die together, as a model's weights do, from blocks that get huge pages.

    Reading them all in turn is then not held up by the translation of addresses.
    """

    def __init__(self, total: int) -> None:
        self._remaining, self._free = total, np.empty(0, np.uint8)

    def allocate(self, nbytes: int) -> Buffer:
        size, self._remaining = aligned(nbytes), self._remaining - nbytes
        if not _SLAB // 1024 <= size <= _SLAB // 8:
            return allocate(block_size(nbytes))
        if size > self._free.size:
            self._free = _fresh(min(_SLAB, size + aligned(max(0, self._remaining)))).memory
        allocated.bytes += size
        memory, self._free = self._free[:size], self._free[size:]
        return Buffer(memory, memory.ctypes.data)


def _fresh(size: int) -> Buffer:
    if size >= 2**62:
        raise MemoryError(f"cannot allocate {size:,} bytes")
    raw = np.empty(size + ALIGNMENT, np.uint8)
    address = raw.ctypes.data
    padding = -address % ALIGNMENT
    return Buffer(raw[padding : padding + size], address + padding)


def _trim_pool() -> None:
    sizes = list(_pool.items())
    if sum(size * len(free) for size, free in sizes) > _MOST_POOLED_BYTES:
        for _, free in sizes:
            free.clear()


def copy_of(array: Array) -> Buffer:
    """A new buffer with the contents of `array`, row-major and in native byte order."""
    buffer = allocate(block_size(array.nbytes))
    np.ndarray(array.shape, array.dtype.newbyteorder("="), buffer.memory)[...] = array
    return buffer


def borrow(array: Array) -> Buffer:
    """A buffer that shares the memory of `array` if kernels can read it as it lies, and else a copy."""
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative and array.size:
        return Buffer(array.reshape(-1).view(np.uint8), array.ctypes.data, is_borrowed=True)
    return copy_of(array)
