"""A user's scalar Python function as an elementwise primitive. Numba compiles it, and each kernel inlines it."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

from ..interruptions import uninterrupted
from ..ir import BOOL, UINT8, DType, Elementwise
from ..llvm.memory import Pointer
from ..llvm.values import Value, Variable, constant, count
from .elementwise import Partial, define


@uninterrupted()
def scalar_function(function: Callable[..., Any], dtype: DType, partials: list[Partial]) -> Elementwise:
    """It takes one operand of `dtype` for each partial derivative. Its result has whatever dtype Numba infers."""
    from ..llvm import scalar_functions  # noqa: PLC0415 - Numba is slow to import

    source, result = scalar_functions.scalar_ir(function, dtype, len(partials))
    # A kernel's key has only the names of its primitives, so the name must stand for the code.
    symbol = f"function_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    ufunc = functools.cache(lambda: scalar_functions.scalar_ufunc(function))

    def emit(*operands: Value) -> Value:
        code, (first, *rest) = operands[0].code, operands[0].align(*operands[1:])
        code.module.linked[symbol] = source.replace(scalar_functions.SCALAR_SYMBOL, symbol)
        returned = Pointer(code, code.stack_slot("i64"), result)
        lanes = Variable(constant(code, 0, result, first.lanes))
        with count(code, first.lanes) as lane:
            scalars = (x.lane(lane).convert("zext", UINT8) if dtype == BOOL else x.lane(lane) for x in (first, *rest))
            code.call("i32", symbol, str(returned), f"ptr {code.stack_slot('ptr')}", *map(str, scalars))
            lanes.set(lanes.get().with_lane(lane, returned.load()))
        return lanes.get()

    primitive = define(
        symbol, "biuf", lambda *arrays: ufunc()(*arrays).astype(result), emit, *partials, result=result, cost=100
    )
    return dataclasses.replace(primitive, accepts_filler=False)
