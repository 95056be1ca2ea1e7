"""Exact operations on the bits of a number, with NumPy's result wherever LLVM has none."""

from ..ir import DType
from .casts import cast
from .floats import sign_bit
from .values import Value, select


def sign(x: Value) -> Value:
    zero_or_nan = x + 0  # the addition makes a zero positive
    return select(x > 0, 1, zero_or_nan if x.dtype.kind == "u" else select(x < 0, -1, zero_or_nan))


def _unsigned(x: Value) -> Value:
    return x.bits_as(DType.of(f"u{x.dtype.itemsize}"))


def _shorter_than(x: Value, places: Value) -> Value:
    """Needless where it is used, but without it NVPTX drops the guard and shifts by the low 32 bits of the count."""
    return places & (8 * x.dtype.itemsize - 1)


def shift_left(x: Value, places: Value) -> Value:
    """A negative count is taken as a huge one, here and in `shift_right`."""
    return select(_unsigned(places) < 8 * x.dtype.itemsize, x << _shorter_than(x, places), 0)


def shift_right(x: Value, places: Value) -> Value:
    width, shifted = 8 * x.dtype.itemsize, x >> _shorter_than(x, places)
    return select(_unsigned(places) < width, shifted, x >> (width - 1) if x.dtype.kind == "i" else 0)


def next_after(x: Value, towards: Value, among: DType | None = None) -> Value:
    """The neighbour of `x` among the numbers of its dtype, or of a narrower one. Neighbours' bits differ by 1."""
    among = x.dtype if among is None else among
    start = select(x.equals(0), towards.like(0).with_sign_of(towards), x)
    bits = cast(start, among).bits_as(DType.of(f"i{among.itemsize}"))
    outwards = (start < towards) ^ sign_bit(start)
    moved = cast(select(outwards, bits + 1, bits - 1).bits_as(among), x.dtype)
    return select(x.is_nan() | towards.is_nan(), x + towards, select(x.equals(towards), towards, moved))


def in_unsigned_order(key: Value, descending: bool) -> Value:
    """NaN is the greatest, and the two zeros are equal."""
    signed, unsigned = (DType.of(f"{kind}{key.dtype.itemsize}") for kind in "iu")
    sign = -(2 ** (8 * signed.itemsize - 1))
    if key.dtype.kind == "f":
        bits = (key + 0.0).bits_as(signed)
        key = (bits ^ (bits >> 8 * signed.itemsize - 1 | sign)) | key.is_nan().convert("sext", signed)  # with no branch
    elif key.dtype.kind == "i":
        key ^= sign
    return ~cast(key, unsigned) if descending else cast(key, unsigned)
