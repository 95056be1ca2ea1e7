"""Has the driver load a kernel's PTX."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from ...compiler.backends.cuda.backend import Cuda
from .. import code_cache
from . import driver


class Module:
    """PTX. It is loaded on first use, outside the cache's lock, and unloaded when this object dies."""

    def __init__(self, device: driver.Device, ptx: bytes) -> None:
        self._device, self._ptx = device, ptx

    @functools.cached_property
    def _handle(self) -> Any:
        handle = self._device.load_module(self._ptx.decode())
        weakref.finalize(self, self._device.unload, handle).atexit = False
        return handle

    def function(self, name: str) -> driver.Function:
        with self._device:
            return self._device.function(self._handle, name)


def load(device: driver.Device, key: str, source: Callable[[], str]) -> Module:
    return code_cache.fetch({key: source}, Cuda(), functools.partial(Module, device), device.ordinal)[key]
