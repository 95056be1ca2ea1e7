"""The instructions that multiply narrow lanes, and add several of the products into each 32-bit lane of a sum.

| target       | integers                                           | bfloat16    |
|--------------|----------------------------------------------------|-------------|
| x86          | `pmaddwd`, or `vpdpwssd` with VNNI: two of 16 bits | `vdpbf16ps` |
| Arm          | `smlal`: one of 16 bits                            |             |
| with dotprod | `sdot`: four of 8 bits                             |             |
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

from ...ir import INT32, DType
from ...llvm.casts import cast
from ...llvm.values import Value, constant, spread_type
from .integer_products import IntegerFactors
from .target import Target

_INT8, _INT16 = DType.of("int8"), DType.of("int16")


def products_to_a_lane(target: Target, factors: IntegerFactors, lanes: int) -> int:
    """How many times as many lanes as the sum each vector of a factor has."""
    fits = factors.right_bits <= 7 and factors.left_bits <= 15 and factors.run >= 4 * lanes
    return 4 if target.has("dotprod") and fits else 2


def integer_dot(
    target: Target, factors: IntegerFactors, left: Sequence[Value], right: Sequence[Value], lanes: int
) -> Value:
    """Lanes of int32 that add up to the sum of all the products."""
    if left[0].lanes == 4 * lanes:
        return _byte_dot(left, right) if factors.left_bits <= 7 else _word_by_byte_dot(left, right)
    products = [cast(a, INT32) * cast(b, INT32) for a, b in zip(left, right, strict=True)]
    # LLVM knows each of these patterns as the instruction.
    if target.is_x86:
        return reduce(add, (x.shuffle(range(0, x.lanes, 2)) + x.shuffle(range(1, x.lanes, 2)) for x in products))
    return reduce(add, (x.shuffle(range(start, start + lanes)) for x in products for start in (0, lanes)))


def _byte_dot(left: Sequence[Value], right: Sequence[Value], total: Value | None = None) -> Value:
    total = constant(left[0].code, 0, INT32, 4) if total is None else total
    for pair in zip(left, right, strict=True):
        operands = (total, *(cast(x, _INT8) for x in pair))
        called = total.code.call(total.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", *map(str, operands))
        total = Value(total.code, called, INT32, 4)
    return total


def _word_by_byte_dot(left: Sequence[Value], right: Sequence[Value]) -> Value:
    """A word is 256 * high + 128 + low, where both are signed bytes."""
    words = [cast(x, _INT16) for x in left]
    high = _byte_dot([x >> 8 for x in words], right) << 1
    middle = _byte_dot([x.like(1).spread(x.lanes) for x in words], right, high) << 7
    return _byte_dot([cast(x, _INT8) ^ -128 for x in words], right, middle)


def bfloat16_dot(a: Value, b: Value, total: Value) -> Value:
    """It takes subnormal numbers for 0, in operands and sums alike."""
    code, narrow = total.code, spread_type("bfloat", a.lanes)
    operands = (f"{narrow} {code.let(f'bitcast {x} to {narrow}')}" for x in (a, b))
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
    return Value(code, code.call(total.type, name, str(total), *operands), total.dtype, total.lanes)
