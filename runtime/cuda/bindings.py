"""Loads NVIDIA's bindings to the driver when a GPU is first asked for, and turns their statuses into exceptions."""

import functools
import importlib
from typing import Any

from .errors import CudaError, GPUDisabledException

INSTALL_EXTRA = 'install nabla_lite with its cuda extra: pip install ".[cuda]"'
_INSTALL_DRIVER = "install NVIDIA's driver, release 530 or newer, and check that nvidia-smi lists the GPU"
_OLDEST_DRIVER = 12010  # CUDA 12.1, the first that reads the PTX 8.1 of our kernels


def _import_driver() -> Any:
    return importlib.import_module("cuda.bindings.driver")


@functools.cache
def load() -> Any:
    """The module `cuda.bindings.driver`, initialised. Each of its functions returns a tuple: a status, then results."""
    try:
        cuda = _import_driver()
    except ImportError as error:
        raise GPUDisabledException(f"the package cuda-bindings cannot be imported: {INSTALL_EXTRA}") from error
    try:
        (status,) = cuda.cuInit(0)
    except (RuntimeError, OSError) as error:  # the first call is the one that opens the driver's library
        raise GPUDisabledException(f"no NVIDIA driver was found: {_INSTALL_DRIVER}") from error
    if status == cuda.CUresult.CUDA_ERROR_NO_DEVICE:
        raise GPUDisabledException("the NVIDIA driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if status:
        raise GPUDisabledException(f"the NVIDIA driver did not start ({status.name}): {_INSTALL_DRIVER}")
    if call(cuda.cuDriverGetVersion) < _OLDEST_DRIVER:
        raise GPUDisabledException(f"the NVIDIA driver is too old, at CUDA {major_version(cuda)}: {_INSTALL_DRIVER}")
    return cuda


def major_version(cuda: Any) -> int:
    """The newest CUDA that the driver supports."""
    return int(call(cuda.cuDriverGetVersion)) // 1000


def call(function: Any, *arguments: object) -> Any:
    """Call the driver and check its status. Gives the call's result, or a tuple if it has not exactly one."""
    returned = function(*arguments)
    if returned[0]:
        raise failure(function.__name__, returned[0])
    return returned[1] if len(returned) == 2 else returned[1:]


def failure(what: str, status: Any) -> Exception:
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        return MemoryError(f"the GPU is out of memory, in {what}")
    return CudaError(f"{what} failed with {status.name}")
