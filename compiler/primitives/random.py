"""The arithmetic behind random numbers. Both primitives work on uint64."""

from typing import Any

import numpy as np

from ..ir import UINT32, UINT64, Array, DType
from ..llvm.casts import cast
from ..llvm.values import Value
from .elementwise import define

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def _convert(x: Any, dtype: DType) -> Any:
    return cast(x, dtype) if isinstance(x, Value) else np.asarray(x).astype(dtype)


def _threefry(key: Array | Value, counter: Array | Value) -> Any:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). It runs on arrays and LLVM values alike."""
    k0, k1, x0, x1 = (_convert(half, UINT32) for word in (key, counter) for half in (word, word >> 32))
    keys = (k0, k1, k0 ^ k1 ^ _KEY_PARITY)
    x0, x1 = x0 + k0, x1 + k1
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = ((x1 << rotation) | (x1 >> (32 - rotation))) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return _convert(x0, UINT64) | (_convert(x1, UINT64) << 32)


def _high_product(a: Any, b: Any) -> Any:
    """The upper 64 bits of the 128-bit product, from 32-bit halves."""
    (a0, a1), (b0, b1) = ((x & 0xFFFFFFFF, x >> 32) for x in (a, b))
    middle = a1 * b0 + ((a0 * b0) >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)


threefry = define("threefry", "u", _threefry, _threefry, cost=100)
high_product = define("high_product", "u", _high_product, _high_product, cost=12)
