"""Machine code on disk, so that a later process compiles nothing. Any entry can be deleted at any time."""

import functools
import hashlib
import os
import tempfile
import warnings
from pathlib import Path

import llvmlite

from .. import compiler

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("NABLA_LITE_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs  # noqa: PLC0415 - only for the default

    return platformdirs.user_cache_path("nabla_lite")


@functools.cache
def _generator_version() -> bytes:
    """The compiler's own source, so that no change to it can meet old code."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(Path(compiler.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def entry_name(description: str, target: object) -> str:
    return hashlib.sha256(_generator_version() + f"{target}\n{description}".encode()).hexdigest()


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    """The entry, unless it is missing or damaged."""
    try:
        entry = (folder() / name).read_bytes()
    except OSError:
        return None
    code = entry[_DIGEST_BYTES:]
    return code if entry[:_DIGEST_BYTES] == _seal(name, code) else None


def write(name: str, code: bytes) -> None:
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder(), delete=False) as file:
            file.write(_seal(name, code) + code)
        os.replace(file.name, folder() / name)  # readers see all of it or none
    except OSError as error:
        _warn_once(f"cannot write the kernel cache in {folder()} ({error.strerror}); kernels will not be kept")


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(f"nabla_lite {message}. NABLA_LITE_CACHE_DIR sets another folder.", RuntimeWarning, stacklevel=1)
