"""Steps that run a whole algorithm on memory: a call of LAPACK, or one pass of an FFT. Only passes make these.

On a CPU each is a native kernel (`lowering/routines.py`). A GPU's program calls its NumPy meaning, on the host.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import TUPLE, Array, Kind, Type
from ..primitives.fourier import numpy_fft
from ..scipy_symbols import address_of

ONE = ("one", 0)  # among LAPACK's arguments: the number 1, in the routine's dtype


@dataclass(frozen=True, eq=False, repr=False)
class Routine(p.Region):
    """Its results have `types`. Each with an operand's position among `sources` begins as a copy of that."""

    def __reduce__(self) -> str:
        return self.name  # of its variable here, for the cache of programs


def _routine(name: str, numpy: Callable[..., Sequence[Array]]) -> Routine:
    def types(node: Any) -> Any:
        return node.params["types"]

    return Routine(name, Kind.REGION, lambda *operands, **params: TUPLE, numpy, types=types, reverse=None, is_pure=True)


def _call_lapack(
    *operands: Array,
    name: str,
    arguments: Sequence[Any],
    types: Sequence[Type],
    sources: Sequence[int | None],
    count: int,
    side: int,
) -> list[Array]:
    pairs = zip(types, sources, strict=True)
    results = [np.zeros(*type) if source is None else np.array(operands[source], order="C") for type, source in pairs]
    arrays = {"operand": list(map(np.ascontiguousarray, operands)), "result": results}

    def memory(argument: Any) -> Array:
        """A row for each matrix, or one for all."""
        if isinstance(argument, Type):
            return np.empty((1, *argument.shape), argument.dtype)
        if argument == ONE:
            return np.array([[1, 0]], results[0].real.dtype)
        if isinstance(argument, tuple):
            return arrays[argument[0]][argument[1]].reshape(count, -1)
        return np.array([[ord(argument) if isinstance(argument, str) else argument]], np.int32)

    rows = list(map(memory, arguments))
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(rows))(address_of(name))
    for number in range(count):
        function(*(x[number % len(x)].ctypes.data for x in rows))
    return results


# Calls `name` for each of `count` matrices, whose longer side is `side`. Among its `arguments` are letters, integers,
# ONE, ("operand", n), ("result", n), and the type of each workspace.
lapack = _routine("lapack", _call_lapack)


def _transform(x: Array, *, kind: str, length: int, inverse: bool, types: Sequence[Type], **layout: Any) -> list[Array]:
    values = x if kind == "from_real" else p.from_parts.numpy(x[..., 0], x[..., 1])
    values = values if layout["reads_rows"] else values.swapaxes(1, 2)
    values = numpy_fft(values, axis=2, kind=kind, samples=length, inverse=inverse)
    if layout["twiddles"]:
        turns = np.outer(*map(np.arange, values.shape[1:])) / values[0].size
        values = (values * np.exp((2j if inverse else -2j) * np.pi * turns)).astype(values.dtype)
    values = values if layout["writes_rows"] else values.swapaxes(1, 2)
    return [values if kind == "to_real" else np.stack([values.real, values.imag], axis=-1)]


# `fft` of each row or each column of a batch of matrices, written as rows or as columns. With `twiddles`, it is the
# first half of a longer transform, and term k of column c is turned by k c / (the matrix's size) of a circle.
fft_pass = _routine("fft_pass", _transform)
