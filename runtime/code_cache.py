"""Finds machine code in memory, else on disk, else compiles it; and has it loaded, on any device."""

import functools
import hashlib
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ..compiler.backend import Backend
from ..compiler.interruptions import uninterrupted
from ..compiler.ir import require
from ..compiler.pipeline import is_verifying
from . import disk_cache
from .locks import fork_safe_lock
from .stats import counts

Loaded = TypeVar("Loaded")

_KEPT_WHILE_UNUSED = 1024
_DIGEST_BYTES = hashlib.sha256().digest_size


class Code:
    """A CPU's machine code, loaded. It is unloaded when this object dies."""

    def __init__(self, exports: Sequence[str], image: bytes) -> None:
        import llvmlite.binding as llvm  # noqa: PLC0415 - see `host`

        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        self._library = builder.link(_linker(), f"library{next(_library_numbers)}")
        self.addresses: dict[str, int] = {name: self._library[name] for name in exports}


_library_numbers = itertools.count()
_lock = fork_safe_lock()
_loaded: weakref.WeakValueDictionary[tuple[str, object], Any] = weakref.WeakValueDictionary()
_recent: deque[object] = deque(maxlen=_KEPT_WHILE_UNUSED)


@functools.cache
def _linker() -> Any:
    import llvmlite.binding as llvm  # noqa: PLC0415 - see `host`

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink lays a library out in one block. RuntimeDyld maps its code and its constants separately, and aborts the
    # process when they land over 2 GB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)


def fetch(
    key: str,
    backend: Backend,
    source: Callable[[], str],
    load: Callable[[bytes], Loaded],
    device: object = None,
    is_kernel: bool = True,
) -> Loaded:
    """The code that `key` identifies, loaded on `device`. `source` gives its LLVM IR if that is needed."""
    name = disk_cache.entry_name(key, backend)
    with _lock, uninterrupted():
        code: Any = _loaded.get((name, device))
        entry = None if code else disk_cache.read(name)
        if code or entry:
            digest = code.source_digest if code else entry and entry[:_DIGEST_BYTES]
            # Generating it again proves that the key left nothing out.
            require(not is_verifying() or _digest(source()) == digest, "two kernels that differ have one key")
            counts.loaded += is_kernel and not code
        else:
            llvm_ir = source()
            disk_cache.write(name, entry := _digest(llvm_ir) + backend.machine_code(llvm_ir))
            counts.compiled += is_kernel
        if entry:
            code = _loaded[name, device] = load(entry[_DIGEST_BYTES:])
            code.source_digest = entry[:_DIGEST_BYTES]
            _recent.append(code)
        return cast(Loaded, code)


def _digest(llvm_ir: str) -> bytes:
    return hashlib.sha256(llvm_ir.encode()).digest()
