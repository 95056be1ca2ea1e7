"""Finds machine code in memory, else on disk, else compiles it; and has it loaded, on any device."""

import dataclasses
import functools
import hashlib
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..compiler.backend import Backend
from ..compiler.backends.cpu.backend import Cpu
from ..compiler.interruptions import uninterrupted
from ..compiler.ir import require
from ..compiler.pipeline import is_verifying
from ..compiler.scipy_symbols import imports_of
from . import disk_cache
from .cores import on_every_core
from .locks import fork_safe_lock
from .stats import counts
from .system import HAS_JITLINK

Loaded = TypeVar("Loaded")

_KEPT_WHILE_UNUSED = 1024
_LIBRARIES_TO_A_LINKER = 256
_DIGEST_BYTES = hashlib.sha256().digest_size


def loadable(cpu: Cpu) -> Cpu:
    """The same CPU, with the kind of object file that `Code` takes.

    JITLink lays a library out in one block. The older RuntimeDyld maps code and constants separately, and aborts the
    process if they land over 2 GB apart, unless addresses are written out in full. It also knows ELF best.
    """
    return cpu if HAS_JITLINK else dataclasses.replace(cpu, triple=f"{cpu.triple}-elf", has_full_addresses=True)


class Code:
    """A CPU's machine code, loaded. It is unloaded when this object dies."""

    def __init__(self, exports: Sequence[str], image: bytes) -> None:
        import llvmlite.binding as llvm  # noqa: PLC0415 - see `host`

        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in imports_of(image).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_TO_A_LINKER)
        library = builder.link(linker, f"library{number}")
        self.addresses: dict[str, int] = {name: library[name] for name in exports}
        weakref.finalize(self, lambda: (library.close(), linker)).atexit = False  # the linker must outlive it


_library_numbers = itertools.count()
_lock = fork_safe_lock()
_loaded: weakref.WeakValueDictionary[tuple[str, object], Any] = weakref.WeakValueDictionary()
_recent: deque[object] = deque(maxlen=_KEPT_WHILE_UNUSED)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps a little of each library that it has ever had, so from time to time a new one takes over."""
    import llvmlite.binding as llvm  # noqa: PLC0415 - see `host`

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=HAS_JITLINK)


def fetch(
    sources: Mapping[str, Callable[[], str] | None],
    backend: Backend,
    load: Callable[[bytes], Loaded],
    device: object = None,
    advance: Callable[[], object] = lambda: None,
    is_kernel: bool = True,
) -> dict[str, Loaded]:
    """The code for each key, loaded on `device`. One that is not cached is compiled, if there is a source of its IR."""
    names = {key: disk_cache.entry_name(key, backend) for key in sources}
    found: dict[str, Any] = {}

    def keep(key: str, entry: bytes) -> None:
        found[key] = _loaded[names[key], device] = code = load(entry[_DIGEST_BYTES:])
        found[key].source_digest = entry[:_DIGEST_BYTES]
        _recent.append(code)

    def build(key: str, source: Callable[[], str]) -> tuple[str, bytes]:
        llvm_ir = source()
        return key, _digest(llvm_ir) + backend.machine_code(llvm_ir)

    def finish(key: str, entry: bytes) -> None:
        disk_cache.write(names[key], entry)
        keep(key, entry)
        counts.compiled += is_kernel
        advance()

    with _lock:
        with uninterrupted():
            for key, source in sources.items():
                if code := _loaded.get((names[key], device)):
                    found[key] = code
                elif entry := disk_cache.read(names[key]):
                    keep(key, entry)
                    counts.loaded += is_kernel
                else:
                    continue
                if source and is_verifying():  # generating it again proves that the key left nothing out
                    require(_digest(source()) == found[key].source_digest, "two kernels that differ have one key")
                advance()
        missing = [(key, source) for key, source in sources.items() if source and key not in found]
        on_every_core(build, missing, finish)
    return found


def _digest(llvm_ir: str) -> bytes:
    return hashlib.sha256(llvm_ir.encode()).digest()
