"""Machine code and programs on disk, so that a later process compiles nothing. Any entry can be deleted at any time."""

import functools
import hashlib
import os
import re
import secrets
import warnings
from contextlib import suppress
from pathlib import Path

import llvmlite

from .. import compiler
from .system import replace, require_private

_DIGEST_BYTES = hashlib.sha256().digest_size
_ENTRY = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")
MOST_BYTES = 2**28
_WRITES_TO_A_TRIM = 256  # on average

_warned: set[Path] = set()


def folder() -> Path:
    if chosen := os.environ.get("NABLA_LITE_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs  # noqa: PLC0415 - only for the default

    return platformdirs.user_cache_path("nabla_lite")


@functools.cache
def _generator_version() -> bytes:
    """The source of the compiler and the runtime, so that no change to it can meet old code."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted([*Path(compiler.__file__).parent.rglob("*.py"), *Path(__file__).parent.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.digest()


def entry_name(key: str, target: object) -> str:
    return hashlib.sha256(_generator_version() + f"{target}\n{key}".encode()).hexdigest()


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _private_folder() -> Path:
    """Entries are machine code, so a folder that another user could fill is not used."""
    path = folder()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    require_private(path)
    return path


def read(name: str) -> bytes | None:
    """The entry, unless it is missing or damaged."""
    try:
        path = _private_folder() / name
        entry = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # the entries that were used longest ago go first
    code = entry[_DIGEST_BYTES:]
    return code if entry[:_DIGEST_BYTES] == _seal(name, code) else None


def write(name: str, code: bytes) -> None:
    try:
        path = _private_folder() / name
        draft = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            with open(draft, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(_seal(name, code) + code)
            replace(draft, path)  # readers see all of it or none
        finally:
            draft.unlink(missing_ok=True)
        if int(name, 16) % _WRITES_TO_A_TRIM == 0:  # which needs no count shared between processes
            trim(MOST_BYTES)
    except OSError as error:
        if folder() not in _warned:
            _warned.add(folder())
            message = f"nabla_lite cannot keep its kernel cache in {folder()} ({error.strerror})."
            warnings.warn(f"{message} NABLA_LITE_CACHE_DIR sets another folder.", RuntimeWarning, stacklevel=1)


def entries() -> list[tuple[float, int, Path]]:
    """The time of last use, the size and the path of each, abandoned drafts included. Users' files are left out."""
    found = []
    for path in _private_folder().iterdir():
        with suppress(FileNotFoundError):  # another process is trimming
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                found.append((status.st_mtime, status.st_size, path))
    return found


def trim(most_bytes: int) -> int:
    """Delete the entries that were used longest ago, and return how many."""
    total = deleted = 0
    for _, size, path in sorted(entries(), reverse=True):
        total += size
        if total >= most_bytes:
            path.unlink(missing_ok=True)
            deleted += 1
    return deleted
