"""Other libraries' arrays on a GPU, as nodes."""

from functools import reduce
from typing import Any

from .._tracing import lazy, settled
from .._tracing.placement import bit_of
from ..compiler import primitives as p
from ..compiler.ir import INT64, Node, Type
from ..runtime.cuda import interchange
from .dtypes import as_dtype


def is_gpu_array(source: Any) -> bool:
    return hasattr(source, "__cuda_array_interface__")


def shared_node(source: Any, gpu: int | None = None) -> Node:
    """Through DLPack if `gpu` is given. It shares the memory if that is row-major and aligned, and else is a copy."""
    array = interchange.from_array_interface(source) if gpu is None else interchange.from_dlpack(source, gpu)
    gpu, dtype, shape = array.gpu, as_dtype(array.dtype), array.shape
    if not (array.dtype.isnative and array.is_aligned):
        raise ValueError(f"an array on the GPU must be aligned and in native byte order (shape {shape}, {dtype})")
    buffer, first = interchange.borrow(array)
    if array.strides is None:
        return lazy.computed(buffer, Type(shape, dtype), bit_of(gpu))
    span = settled(lazy.computed(buffer, Type((buffer.nbytes // dtype.itemsize,), dtype), bit_of(gpu)))
    steps = (
        p.multiply(
            p.reshape_to(p.iota(shape=(length,)), (length,) + (1,) * (len(shape) - axis - 1)), stride // dtype.itemsize
        )
        for axis, (length, stride) in enumerate(zip(shape, array.strides, strict=True))
    )
    return p.gather(span, reduce(p.add, (p.broadcast_to(x, shape) for x in steps), p.full(shape, first, INT64)))
