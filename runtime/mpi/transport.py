"""Carries out an exchange. The arrays of one dtype are packed together, and go in a few large messages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.ir import BOOL, FLOAT32, UINT8, Array, Type
from ...compiler.ir.dtypes import HALVES
from ...compiler.regions.collective import Exchange
from .world import world

_MESSAGE_BYTES = 2**26  # MPI takes scratch memory of this size, and counts elements in 32 bits
_CARRIERS = {half.dtype: FLOAT32.dtype for half in HALVES} | {BOOL.dtype: UINT8.dtype}  # MPI cannot add these


def transport(exchange: Exchange, arrays: Sequence[Array]) -> list[Array]:
    joined, arrays = world(), list(map(np.asarray, arrays))
    assert joined
    types = ", ".join(str(Type(array.shape, array.dtype)) for array in arrays)
    results = list(arrays)
    with joined.meeting(f"{exchange.purpose} of {types}" if arrays else exchange.purpose) as ranks:
        for dtype in dict.fromkeys(array.dtype for array in arrays):
            own = {n: array for n, array in enumerate(arrays) if array.dtype == dtype}
            packed = np.concatenate(list(own.values()), axis=None, dtype=_CARRIERS.get(dtype, dtype))
            length = _MESSAGE_BYTES // packed.itemsize
            messages = (packed[start : start + length] for start in range(0, len(packed) or 1, length))
            received = [_send(joined.mpi, ranks, exchange, message) for message in messages]
            whole = np.concatenate(received, axis=1) if exchange.kind == "gather" else packed
            ends = np.cumsum([array.size for array in own.values()])
            for (n, array), part in zip(own.items(), np.split(whole, ends[:-1], axis=-1), strict=True):
                results[n] = part.reshape(whole.shape[:-1] + array.shape).astype(dtype, copy=False)
    return results


def _send(mpi: Any, ranks: Any, exchange: Exchange, message: Array) -> Array:
    """In place, except for a gather."""
    match exchange.kind:
        case "gather":
            ranks.Allgather(message, gathered := np.empty((exchange.ranks, len(message)), message.dtype))
            return gathered
        case "broadcast":
            ranks.Bcast(message, exchange.root)
        case "sum":
            ranks.Allreduce(mpi.IN_PLACE, message, mpi.SUM)
        case "max":  # MPI leaves it open what a NaN does, so those go separately
            is_nan = np.isnan(message)
            ranks.Allreduce(mpi.IN_PLACE, message, mpi.MAX)
            ranks.Allreduce(mpi.IN_PLACE, is_nan, mpi.LOR)
            if is_nan.any():
                message[is_nan] = np.nan
    return message
