"""Conversions between dtypes, with NumPy's results and no undefined behaviour."""

from ..ir import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from .values import Value, select, spread_type


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype == FLOAT16:
        return cast(_from_half(x), dtype)
    if x.dtype == BFLOAT16:  # the upper half of a float32
        return cast((x.convert("zext", INT32) << 16).bits_as(FLOAT32), dtype)
    if dtype == FLOAT16:
        return _to_half(_round_to_odd(x) if x.dtype == FLOAT64 else cast(x, FLOAT32))
    if dtype == BFLOAT16:  # by way of float32, as in ml_dtypes and PyTorch
        return _to_bfloat16(cast(x, FLOAT32))
    if dtype == BOOL:
        return x.differs(0)
    if x.dtype.kind == "f":
        return (
            x.convert("fpext" if dtype == FLOAT64 else "fptrunc", dtype) if dtype.kind == "f" else _truncate(x, dtype)
        )
    signed = x.dtype.kind == "i"
    if dtype.kind == "f":
        return x.convert("sitofp" if signed else "uitofp", dtype)
    if dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL:
        return x.convert("sext" if signed else "zext", dtype)
    return x.convert("trunc", dtype) if dtype.itemsize < x.dtype.itemsize else x.bits_as(dtype)


def _truncate(x: Value, dtype: DType) -> Value:
    """LLVM leaves NaN and values out of range undefined. They go through the least signed integer, as on x86."""
    wide = INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64
    limit = 2 ** (8 * wide.itemsize - 1)
    whole = cast(select(abs(x) < limit, x.convert("fptosi", wide), -limit), dtype)
    if dtype == UINT64:
        return select((x >= float(limit)) & (x < 2.0 * limit), x.convert("fptoui", dtype), whole)
    return whole


def _from_half(bits: Value) -> Value:
    """Without the instruction it is integer arithmetic, because LLVM would call a runtime library."""
    if bits.code.module.converts_float16:
        half = spread_type("half", bits.lanes)
        number = bits.code.let(f"bitcast {bits} to {half}")
        return bits.derive(f"fpext {half} {number} to {spread_type('float', bits.lanes)}", FLOAT32)
    wide = bits.convert("zext", INT32)
    magnitude = wide & 0x7FFF
    normal = (magnitude << 13) + select(magnitude >= 0x7C00, wide.like(224 << 23), 112 << 23)
    subnormal = (cast(magnitude, FLOAT32) * 2.0**-24).bits_as(INT32)
    return (select(magnitude < 0x400, subnormal, normal) | ((wide >> 15) << 31)).bits_as(FLOAT32)


def _to_bfloat16(x: Value) -> Value:
    bits = x.bits_as(INT32)
    to_nearest_even = ((bits >> 16) & 1) + 0x7FFF
    return (select(x.is_nan(), bits | 0x400000, bits + to_nearest_even) >> 16).convert("trunc", BFLOAT16)


def _to_half(x: Value) -> Value:
    if x.code.module.converts_float16:
        half = spread_type("half", x.lanes)
        number = x.code.let(f"fptrunc {x} to {half}")
        return x.derive(f"bitcast {half} {number} to {spread_type('i16', x.lanes)}", FLOAT16)
    magnitude = abs(x).bits_as(INT32)
    to_nearest_even = ((magnitude >> 13) & 1) + 0xFFF
    normal = ((magnitude - (112 << 23) + to_nearest_even) >> 13).at_most(0x7C00)
    subnormal = (abs(x) + 0.5).bits_as(INT32) - (126 << 23)  # the addition rounds to a multiple of 2**-24
    bits = select(x.is_nan(), 0x7E00, select(abs(x) < 2.0**-14, subnormal, normal))
    signed = bits | ((x.bits_as(INT32) >> 16) & 0x8000)
    return signed.derive(f"trunc {signed} to {spread_type('i16', x.lanes)}", FLOAT16)


def _round_to_odd(x: Value) -> Value:
    """float64 to float32 in such a way that rounding again, to float16, is the same as rounding once."""
    near = cast(x, FLOAT32)
    back, bits = cast(near, FLOAT64), near.bits_as(INT32)
    towards_zero = bits - cast(abs(back) > abs(x), INT32)
    return (towards_zero | cast(back.differs(x), INT32)).bits_as(FLOAT32)
