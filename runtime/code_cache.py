"""Finds machine code in memory, else on disk, else compiles it; and loads it into this process."""

import functools
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ..compiler.cpu.kernel import ENTRY, CpuKernel
from ..compiler.cpu.target import Target
from ..compiler.interruptions import uninterrupted
from ..compiler.loops.fingerprint import fingerprint
from . import disk_cache
from .locks import fork_safe_lock
from .stats import counts

_KEPT_WHILE_UNUSED = 1024


class Code:
    """Loaded machine code. It is unloaded when this object dies."""

    def __init__(self, built: disk_cache.Built, exports: Sequence[str]) -> None:
        import llvmlite.binding as llvm  # noqa: PLC0415 - see `host`

        self.source_digest = built.source_digest
        builder = llvm.JITLibraryBuilder().add_object_img(built.code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        self._library = builder.link(_linker(), f"library{next(_library_numbers)}")
        self.addresses: dict[str, int] = {name: self._library[name] for name in exports}


_library_numbers = itertools.count()
_lock = fork_safe_lock()
_loaded: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()
_recent: deque[Code] = deque(maxlen=_KEPT_WHILE_UNUSED)


@functools.cache
def _linker() -> Any:
    import llvmlite.binding as llvm  # noqa: PLC0415 - see `host`

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink lays a library out in one block. RuntimeDyld maps its code and its constants separately, and aborts the
    # process when they land over 2 GB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)


def fetch(
    key: str, source: Callable[[], str], exports: Sequence[str], target: Target
) -> tuple[Code, Literal["memory", "disk", "compiler"]]:
    """The code that `key` identifies, and where it came from. `source` gives its LLVM IR if that is needed."""

    def build(llvm_ir: str) -> bytes:
        from ..compiler.cpu import numba_library  # noqa: PLC0415 - with a warm cache, Numba is never imported

        return numba_library.object_code(llvm_ir, target)

    name = disk_cache.entry_name(key, target)
    with _lock, uninterrupted():
        if code := _loaded.get(name):
            disk_cache.verify_hit(code.source_digest, source)
            return code, "memory"
        built = disk_cache.find_or_build(name, source, build)
        code = _loaded[name] = Code(built, exports)
        _recent.append(code)
        return code, "compiler" if built.is_new else "disk"


def kernel_code(kernel: CpuKernel) -> Code:
    code, place = fetch(fingerprint(kernel.kernel), kernel.llvm_ir, [ENTRY], kernel.target)
    counts.compiled += place == "compiler"
    counts.loaded += place == "disk"
    return code
