"""Automatic mixed precision."""

import threading
from collections.abc import Sequence
from contextlib import ContextDecorator

from .._tracing.modes import modes
from .._tracing.placement import gpu_in
from ..compiler import primitives as p
from ..compiler.ir import BFLOAT16, FLOAT32, HALVES, DType, Node
from .dtypes import DTypeLike, as_dtype

_DEVICE_TYPES = ("cpu", "cuda")


class _Outer(threading.local):
    def __init__(self) -> None:
        self.settings: list[tuple[DType | None, DType | None]] = []


_outer = _Outer()


class autocast(ContextDecorator):  # noqa: N801 - PyTorch's name
    """A context or decorator in which this thread's matmuls and convolutions take and give `dtype`.

    Parameters and their gradients stay float32, and so do norms and losses. `device_type` is "cpu", "cuda", or None for
    both. With `enabled=False` it undoes an outer one. `cache_enabled` changes nothing.
    """

    def __init__(
        self,
        device_type: str | None = None,
        dtype: DTypeLike = BFLOAT16.dtype,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if device_type is not None and str(device_type).partition(":")[0] not in _DEVICE_TYPES:
            raise ValueError(f"autocast: device_type must be 'cpu', 'cuda' or None, not {device_type!r}")
        narrow = BFLOAT16 if dtype is None else as_dtype(dtype)
        if enabled and narrow not in HALVES:
            raise ValueError(f"autocast: dtype must be bfloat16 or float16, not {narrow}")
        self._types = _DEVICE_TYPES if device_type is None else (str(device_type).partition(":")[0],)
        self._dtype = narrow if enabled else None

    def __enter__(self) -> None:
        _outer.settings.append(modes.autocast)
        cpu, cuda = (
            self._dtype if x in self._types else old for x, old in zip(_DEVICE_TYPES, modes.autocast, strict=True)
        )
        modes.autocast = cpu, cuda

    def __exit__(self, *exception: object) -> None:
        modes.autocast = _outer.settings.pop()


full_precision = autocast(enabled=False)  # for our own functions that happen to multiply matrices


def autocast_dtype(nodes: Sequence[Node]) -> DType | None:
    """What a product of these works in, if `autocast` applies. As in PyTorch, it leaves float64 alone."""
    if modes.autocast == (None, None) or any(node.dtype not in (FLOAT32, *HALVES) for node in nodes):
        return None
    dtype: DType | None = modes.autocast[any(gpu_in(node.devices) is not None for node in nodes)]
    return dtype


def autocasted(nodes: Sequence[Node]) -> list[Node]:
    dtype = autocast_dtype(nodes)
    return [p.convert(node, dtype or node.dtype) for node in nodes]
