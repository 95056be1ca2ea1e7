"""Instructions on integers, bits and predicates."""

import numpy as np

from .faults import Fault
from .parser import TYPES
from .rules import Rule, rule

U32, U64, I64, PRED = TYPES["u32"], TYPES["u64"], TYPES["s64"], TYPES["pred"]
INTEGER = "([su](?:16|32|64))"
ANY = "([bsu](?:16|32|64)|f32|f64)"
LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def _doubled(dtype):
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def _low_bits(count):
    """NumPy, like PTX, shifts every bit out when the count reaches the width."""
    return (np.uint64(1) << count.astype(U64)) - np.uint64(1)


@rule(rf"(add|sub|min|max)\.{INTEGER}")
def _binary(name, dtype):
    return Rule(dtype, [dtype] * 2, {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}[name])


@rule(r"(neg|abs)\.(s16|s32|s64)")
def _unary(name, dtype):
    return Rule(dtype, [dtype], np.negative if name == "neg" else np.abs)


@rule(r"(and|or|xor|not)\.(pred|b16|b32|b64)")
def _logic(name, dtype):
    return Rule(dtype, [dtype], np.invert) if name == "not" else Rule(dtype, [dtype] * 2, LOGIC[name])


@rule(rf"(?:mov\.(pred)|mov\.{ANY})")
def _move(predicate, dtype):
    dtype = predicate if dtype is None else dtype
    return Rule(dtype, [dtype], lambda a: a)


@rule(rf"selp\.{ANY}")
def _select(dtype):
    return Rule(dtype, [dtype, dtype, PRED], lambda a, b, condition: np.where(condition, a, b))


def _high_product(a, b):
    if a.itemsize < 8:
        return ((a.astype(_doubled(a.dtype)) * b) >> 8 * a.itemsize).astype(a.dtype)
    (a1, a0), (b1, b0) = ((x.view(U64) >> 32, x.view(U64) & 0xFFFFFFFF) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)).view(a.dtype)
    return high - b * (a < 0) - a * (b < 0)


PRODUCTS = {"lo": np.multiply, "hi": _high_product, "wide": lambda a, b: a.astype(_doubled(a.dtype)) * b}


@rule(rf"(mul|mad)\.(lo|hi|wide(?!\..64))\.{INTEGER}")
def _multiply(name, part, dtype):
    result, product = _doubled(dtype) if part == "wide" else dtype, PRODUCTS[part]
    if name == "mul":
        return Rule(result, [dtype, dtype], product)
    return Rule(result, [dtype, dtype, result], lambda a, b, c: product(a, b) + c)


@rule(rf"(div|rem)\.{INTEGER}")
def _divide(name, dtype):
    def divide(a, b):
        if not b.all():
            raise Fault("integer division by zero")
        rest = np.fmod(a, b)
        return rest if name == "rem" else (a - rest) // b

    return Rule(dtype, [dtype] * 2, divide)


@rule(r"(shl|shr)\.([bsu](?:16|32|64))")
def _shift(name, dtype):
    shift = np.left_shift if name == "shl" else np.right_shift
    return Rule(dtype, [dtype, U32], lambda a, count: shift(a, np.minimum(count, 64).astype(dtype)))


@rule(r"shf\.(l|r)\.(wrap|clamp)\.b32")
def _funnel_shift(direction, mode):
    def shift(low, high, count):
        both, count = high.astype(U64) << 32 | low, count & 31 if mode == "wrap" else np.minimum(count, 32)
        return (both << count >> 32 if direction == "l" else both >> count).astype(U32)

    return Rule(U32, [U32] * 3, shift)


@rule(r"bfe\.([su](?:32|64))")
def _extract_field(dtype):
    def extract(a, start, length):
        wide, length = a.astype(f"{dtype.kind}8"), length & 255
        spare = 64 - np.minimum(length, 64).astype(wide.dtype)
        field = wide >> (start & 255).astype(wide.dtype) << spare >> spare
        return field.astype(dtype)

    return Rule(dtype, [dtype, U32, U32], extract)


@rule(r"bfi\.(b32|b64)")
def _insert_field(dtype):
    def insert(field, base, start, length):
        mask = _low_bits(length & 255) << (start & 255)
        return (base & ~mask | field.astype(U64) << (start & 255) & mask).astype(dtype)

    return Rule(dtype, [dtype, dtype, U32, U32], insert)


@rule(r"prmt\.b32")
def _permute_bytes():
    def permute(a, b, selectors):
        source, result = b.astype(U64) << 32 | a, 0
        for place in range(4):
            selector = selectors >> 4 * place
            byte = source >> 8 * (selector & 7) & 255
            result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * place
        return result.astype(U32)

    return Rule(U32, [U32] * 3, permute)


@rule(r"lop3\.b32")
def _truth_table():
    def look_up(a, b, c, table):
        rows = ((a if n & 4 else ~a) & (b if n & 2 else ~b) & (c if n & 1 else ~c) for n in range(8))
        return sum(row * (table >> n & 1) for n, row in enumerate(rows))

    return Rule(U32, [U32] * 4, look_up)


def _bit_length(a):
    for distance in (1, 2, 4, 8, 16, 32):
        a = a | a >> distance
    return np.bitwise_count(a).astype(U32)


@rule(r"(popc|clz)\.(b32|b64)")
def _count_bits(name, dtype):
    if name == "popc":
        return Rule(U32, [dtype], lambda a: np.bitwise_count(a).astype(U32))
    return Rule(U32, [dtype], lambda a: 8 * dtype.itemsize - _bit_length(a))


@rule(r"bfind(\.shiftamt)?\.(u32|u64)")
def _find_top_bit(as_shift, dtype):
    def find(a):
        length = _bit_length(a)
        return np.where(length == 0, ~length, 8 * dtype.itemsize - length if as_shift else length - 1)

    return Rule(U32, [dtype], find)


@rule(r"brev\.(b32|b64)")
def _reverse_bits(dtype):
    def reverse(a):
        return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(dtype)

    return Rule(dtype, [dtype], reverse)


ORDERED = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def comparison(compare, combine, dtype):
    """`setp`, which may combine its result with a further predicate."""
    if combine is None:
        return Rule(PRED, [dtype] * 2, compare)
    return Rule(PRED, [dtype, dtype, PRED], lambda a, b, c: LOGIC[combine](compare(a, b), c))


@rule(r"setp\.(eq|ne|lt|le|gt|ge|(?:lo|ls|hi|hs)(?!.*\.s\d))(?:\.(and|or|xor))?\.([bsu](?:16|32|64))")
def _compare(name, combine, dtype):
    return comparison(ORDERED[_UNSIGNED.get(name, name)], combine, dtype)
