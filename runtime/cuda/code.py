"""Finds a kernel's PTX in the disk cache, else generates it; and has the driver load it."""

import weakref
from collections import deque
from collections.abc import Callable

from ...compiler.cuda.target import Gpu
from ...compiler.interruptions import uninterrupted
from .. import disk_cache
from ..locks import fork_safe_lock
from ..stats import counts
from . import driver

_KEPT_WHILE_UNUSED = 1024


class Module:
    """Loaded PTX. It is unloaded when this object dies."""

    def __init__(self, device: driver.Device, ptx: str) -> None:
        self._device, self._handle = device, device.load_module(ptx)
        weakref.finalize(self, device.unload, self._handle).atexit = False

    def function(self, name: str) -> driver.Function:
        return self._device.function(self._handle, name)


_lock = fork_safe_lock()
_loaded: weakref.WeakValueDictionary[tuple[int, str], Module] = weakref.WeakValueDictionary()
_recent: deque[Module] = deque(maxlen=_KEPT_WHILE_UNUSED)


def load(device: driver.Device, description: str, source: Callable[[], str]) -> Module:
    """The module that `description` identifies. `source` gives its LLVM IR if that is needed."""
    name = disk_cache.entry_name(description, Gpu())
    with _lock, uninterrupted():
        if module := _loaded.get((device.ordinal, name)):
            return module
        if text := disk_cache.read(name):
            counts.loaded += 1
        else:
            from ...compiler.cuda.nvptx import ptx  # noqa: PLC0415 - with a warm cache, LLVM is never loaded

            disk_cache.write(name, text := ptx(source(), Gpu()).encode())
            counts.compiled += 1
    module = _loaded[device.ordinal, name] = Module(device, text.decode())
    _recent.append(module)
    return module
