"""The thread pool. Its workers are native threads that live in `launcher.py`'s code, and never enter Python."""

import ctypes
import functools
import os
from typing import Any

import numpy as np

from ..compiler.backends.cpu.backend import host
from . import code_cache
from .buffers import allocate, block_size
from .cores import usable_cores
from .launcher import LINE, Pool, Worker, launcher_ir
from .locks import fork_safe_lock
from .system import at_fork, yield_core

MOST_THREADS = 1024
_SPINS = 8192  # before a worker sleeps: some hundreds of microseconds


def _python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """CPython's own threads and locks are portable, and need no GIL."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


_new_lock = _python_api("PyThread_allocate_lock", ctypes.c_void_p)
_acquire = _python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release = _python_api("PyThread_release_lock", None, ctypes.c_void_p)
_start_thread = _python_api("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _forever(kept: object) -> None:
    """Workers may be using this while the interpreter shuts down."""
    _python_api("Py_IncRef", None, ctypes.py_object)(kept)


@functools.cache
def launcher() -> code_cache.Code:
    key = "launcher"
    load = functools.partial(code_cache.Code, ["run", "run_on_team", "work", "stop", "ticks"])
    code = code_cache.fetch({key: lambda: launcher_ir(host())}, code_cache.loadable(host()), load, is_kernel=False)[key]
    _forever(code)
    return code


class Workers:
    """The state through which the launcher shares out kernels, and the function that `run`s a program with it."""

    def __init__(self, threads: int, entry: str) -> None:
        self.threads = threads
        self.run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(launcher().addresses[entry])

        self._buffer = buffer = allocate(block_size(8 * (Pool.WORKERS + LINE * threads)))
        self.address, self._state = buffer.address, buffer.memory.view(np.int64)
        self._state[:] = 0
        self._state[[Pool.ACQUIRE, Pool.RELEASE, Pool.YIELD]] = list(map(_address, (_acquire, _release, yield_core())))
        self._state[[Pool.DROP_GIL, Pool.TAKE_GIL, Pool.CHECK_SIGNALS]] = [
            _address(ctypes.pythonapi[name])
            for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
        ]
        self._state[Pool.THREADS] = threads
        self._state[Pool.SPINS] = _SPINS if threads <= usable_cores() else 0  # a thread with work may need the core


class Team(Workers):
    """Borrows the calling thread's OpenMP team. Two pools would each spin on cores that the other wants."""

    def __init__(self, threads: int, openmp: ctypes.CDLL) -> None:
        super().__init__(threads, "run_on_team" if threads > 1 else "run")
        self._state[Pool.IN_PARALLEL] = _address(openmp.GOMP_parallel)
        self._state[Pool.THREAD_NUMBER] = _address(openmp.omp_get_thread_num)


class ThreadPool(Workers):
    def __init__(self, threads: int) -> None:
        super().__init__(threads, "run")
        _forever(self._buffer)
        for number in range(1, threads):
            _acquire(lock := _new_lock(), 1)  # so that the worker's next acquire blocks
            line = Pool.WORKERS + LINE * number
            self._state[[line + Worker.POOL, line + Worker.NUMBER, line + Worker.LOCK]] = self.address, number, lock
            # If the system refuses a thread, the others take its share.
            _start_thread(launcher().addresses["work"], self.address + 8 * line)

    def stop(self) -> None:
        """Workers leave once they are idle. A call that still holds this pool finishes without them."""
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(launcher().addresses["stop"])(self.address)


_lock = fork_safe_lock()
_pool: ThreadPool | None = None
_chosen: int | None = None
_default: int | None = None


def thread_count() -> int:
    if _chosen is not None:
        return _chosen
    if text := os.environ.get("NABLA_LITE_NUM_THREADS"):
        return _checked(int(text) if text.strip().isdecimal() else text, "NABLA_LITE_NUM_THREADS")
    return _default or usable_cores()


def _checked(threads: object, what: str) -> int:
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MOST_THREADS:
        raise ValueError(f"{what} must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return int(threads)


def set_num_threads(threads: int) -> None:
    """Set how many threads run kernels. Results do not depend on it."""
    global _chosen
    _chosen = _checked(threads, "set_num_threads: the count")
    _resize()


def set_default(threads: int) -> None:
    """For when the user has chosen no count."""
    global _default
    _default = threads
    _resize()


def _resize() -> None:
    global _pool
    with _lock:
        if _pool is not None and _pool.threads != thread_count():
            _pool.stop()
            _pool = None


def pool() -> ThreadPool:
    global _pool
    if (running := _pool) is not None:
        return running
    with _lock:
        _pool = _pool or ThreadPool(thread_count())
        return _pool


def _forget_pool() -> None:
    """Threads do not survive `fork`, so the child starts its own."""
    global _pool
    _pool = None


at_fork(after_in_child=_forget_pool)
