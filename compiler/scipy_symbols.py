"""Finds LAPACK's and BLAS's functions in SciPy, which is imported only when one is needed."""

import ctypes
import functools
import importlib
import re

from .interruptions import uninterrupted

PREFIX = "nabla_lite_scipy_"  # of their names in a kernel

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
@uninterrupted()
def address_of(routine: str) -> int:
    """Cython publishes each function of these two modules in a capsule."""
    modules = (importlib.import_module(f"scipy.linalg.cython_{name}") for name in ("lapack", "blas"))
    capsule = next(module.__pyx_capi__[routine] for module in modules if routine in module.__pyx_capi__)
    return int(_pointer_in(capsule, _name_of(capsule)))


def imports_of(image: bytes) -> dict[str, int]:
    """The addresses of those that an object file calls."""
    return {
        PREFIX + name.decode(): address_of(name.decode()) for name in re.findall(PREFIX.encode() + rb"(\w+)", image)
    }
