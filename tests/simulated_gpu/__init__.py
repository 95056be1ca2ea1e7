"""A simulated GPU: a PTX interpreter behind stand-ins for NVIDIA's driver bindings and for cuBLAS.

After `install()`, the product's own CUDA runtime runs unchanged. The stand-ins give the driver's status where a GPU
would give one, and raise `Fault` where a GPU would go on with an undefined result. They model what NVIDIA documents,
and have not been compared with a GPU.
"""

import functools

from . import cublas, driver, libcuda
from .faults import Fault
from .machine import machine

__all__ = ["Fault", "install", "machine"]


def _forgetting(take_back):
    """A block that returns to the pool counts as unwritten again, or its old data would hide faults."""

    @functools.wraps(take_back)
    def wrapped(pool):
        for lease in list(pool._returned):
            if lease.pointer not in pool.exported:
                machine.forget(pool._device.stream, lease.pointer, lease.size)
        take_back(pool)

    return wrapped


def install(under_real_bindings=False):
    """Put the stand-ins in place, before a GPU is first asked for. Gives the machine, for tests to adjust."""
    from nabla_lite.runtime.cuda import bindings, memory  # noqa: PLC0415
    from nabla_lite.runtime.cuda import cublas as product  # noqa: PLC0415 - conftest sets the environment first

    if under_real_bindings:
        libcuda.load()
    else:
        bindings._import_driver = lambda: driver  # not through sys.modules, where PyTorch looks for the real one
    product._open_library = cublas.Library
    memory.Pool._take_back = _forgetting(getattr(memory.Pool._take_back, "__wrapped__", memory.Pool._take_back))
    return machine
