"""Finds LAPACK's and BLAS's functions in SciPy, which is imported only when one is needed."""

import ctypes
import functools
import importlib
import os
import re
import sys
import threading
from typing import Any

from .interruptions import uninterrupted

PREFIX = "nabla_lite_scipy_"  # of their names in a kernel
THREAD_COUNT = "blas_cpu_number"  # a variable: how many threads OpenBLAS shares a call among
_ONE_THREAD = ctypes.c_int(1)
_TIMEOUT, _SHORT = "OPENBLAS_THREAD_TIMEOUT", "19"  # 2**19 cycles

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
@uninterrupted()
def _modules() -> list[Any]:
    """OpenBLAS's threads spin for some 20 ms after each call, on the cores that our next kernel wants.

    It reads a shorter time from the environment when it starts them. If SciPy has done that already, they are stopped,
    as before a fork, and start again when next needed. That is safe only if no other thread could be using them.
    """
    was_loaded, is_ours_to_set = "scipy" in sys.modules, _TIMEOUT not in os.environ
    os.environ.setdefault(_TIMEOUT, _SHORT)
    try:
        modules = [importlib.import_module(f"scipy.linalg.cython_{name}") for name in ("lapack", "blas")]
        library = ctypes.CDLL(modules[0].__file__)  # symbols are also looked up in the libraries that it has loaded
        can_restart = hasattr(library, "openblas_read_env") and hasattr(library, "blas_thread_shutdown_")
        if was_loaded and is_ours_to_set and can_restart and threading.active_count() == 1:
            library.openblas_read_env()
            library.blas_thread_shutdown_()
    finally:
        if is_ours_to_set:
            del os.environ[_TIMEOUT]
    return modules


@functools.cache
def address_of(routine: str) -> int:
    """Cython publishes each function of those modules in a capsule. Any BLAS but OpenBLAS gets a count of its own."""
    if routine == THREAD_COUNT:
        library = ctypes.CDLL(_modules()[0].__file__)
        return ctypes.addressof(ctypes.c_int.in_dll(library, routine) if hasattr(library, routine) else _ONE_THREAD)
    capsule = next(module.__pyx_capi__[routine] for module in _modules() if routine in module.__pyx_capi__)
    return int(_pointer_in(capsule, _name_of(capsule)))


def imports_of(image: bytes) -> dict[str, int]:
    """The addresses of those that an object file calls."""
    return {
        PREFIX + name.decode(): address_of(name.decode()) for name in re.findall(PREFIX.encode() + rb"(\w+)", image)
    }
