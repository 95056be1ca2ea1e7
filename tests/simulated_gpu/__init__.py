"""A simulated GPU: a PTX interpreter behind stand-ins for NVIDIA's driver bindings and for cuBLAS.

After `install()`, the product's own CUDA runtime runs unchanged. The stand-ins give the driver's status where a GPU
would give one, and raise `Fault` where a GPU would go on with an undefined result. They model what NVIDIA documents,
and have not been compared with a GPU.
"""

import sys

from . import cublas, driver
from .faults import Fault
from .machine import machine

__all__ = ["Fault", "install", "machine"]


def install():
    """Put the stand-ins in place, before a GPU is first asked for. Gives the machine, for tests to adjust."""
    from nabla_lite.runtime.cuda import cublas as product  # noqa: PLC0415 - conftest sets the environment first

    sys.modules["cuda.bindings.driver"] = driver
    product._open_library = cublas.Library
    return machine
