"""What can go wrong on a GPU. Running out of its memory is a plain `MemoryError`."""


class GPUDisabledException(RuntimeError):  # noqa: N818 - a public name
    """A GPU was asked for and none can be used. The message says what is missing."""


class CudaError(RuntimeError):
    """A call to the driver or to cuBLAS failed. Kernels run later than their launch, so the cause may be earlier."""
