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

    def __init__(self, device: driver.Device, built: disk_cache.Built) -> None:
        self.source_digest = built.source_digest
        self._device, self._handle = device, device.load_module(built.code.decode())
        weakref.finalize(self, device.unload, self._handle).atexit = False

    def function(self, name: str) -> driver.Function:
        return self._device.function(self._handle, name)


_lock = fork_safe_lock()
_loaded: weakref.WeakValueDictionary[tuple[int, str], Module] = weakref.WeakValueDictionary()
_recent: deque[Module] = deque(maxlen=_KEPT_WHILE_UNUSED)


def _build(llvm_ir: str) -> bytes:
    from ...compiler.cuda.nvptx import ptx  # noqa: PLC0415 - with a warm cache, LLVM is never loaded

    return ptx(llvm_ir, Gpu()).encode()


def load(device: driver.Device, key: str, source: Callable[[], str]) -> Module:
    """The module that `key` identifies. `source` gives its LLVM IR if that is needed."""
    name = disk_cache.entry_name(key, Gpu())
    with _lock, uninterrupted():
        if module := _loaded.get((device.ordinal, name)):
            disk_cache.verify_hit(module.source_digest, source)
            return module
        built = disk_cache.find_or_build(name, source, _build)
        counts.compiled += built.is_new
        counts.loaded += not built.is_new
    module = _loaded[device.ordinal, name] = Module(device, built)
    _recent.append(module)
    return module
