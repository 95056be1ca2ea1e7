"""Report what nabla_lite runs on, and where it keeps compiled code."""

import argparse
import importlib.metadata
import platform
from collections.abc import Iterator

from . import __version__
from ._explain.wording import amount, counted
from .compiler.backends.cpu.backend import host
from .runtime import disk_cache, threads
from .runtime.cuda import driver
from .runtime.cuda.errors import GPUDisabledException


def _gpus() -> str:
    try:
        devices = [driver.device(number) for number in range(driver.device_count())]
    except GPUDisabledException as error:
        return f"none: {error}"
    return "; ".join(f"cuda:{x.ordinal} {x.name}, {amount(x.memory_info()[1], 'B')}" for x in devices) or "none found"


def _cache() -> str:
    try:
        sizes = [size for _, size, _ in disk_cache.entries()]
    except OSError as error:
        return f"{disk_cache.folder()} is not used: {error.strerror}"
    held = f"{counted(len(sizes), 'file')}, {amount(sum(sizes), 'B')} of at most {amount(disk_cache.MOST_BYTES, 'B')}"
    return f"{disk_cache.folder()}: {held}"


def _report() -> Iterator[tuple[str, object]]:
    yield "nabla_lite", __version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield (
        "libraries",
        ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "numba", "llvmlite")),
    )
    yield "CPU", f"{host().cpu}, with {8 * host().vector_bytes}-bit vectors"
    yield "threads", threads.thread_count()
    yield "GPU", _gpus()
    yield "cache", _cache()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m nabla_lite", description=__doc__)
    parser.add_argument("--clear-cache", action="store_true", help="delete the compiled code, and no other file")
    options = parser.parse_args()
    try:
        if options.clear_cache:
            print(f"deleted {counted(disk_cache.trim(0), 'file')} from {disk_cache.folder()}")
        else:
            print(*(f"{name:12}{value}" for name, value in _report()), sep="\n")
    except OSError as error:
        parser.exit(1, f"error: cannot clear {disk_cache.folder()}: {error.strerror}\n")
    except ValueError as error:  # a setting in the environment
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
