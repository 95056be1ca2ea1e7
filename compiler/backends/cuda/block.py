"""What the threads of one block do together: share memory, wait for one another, and exchange values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...ir import INT32, INT64, UINT8
from ...llvm.builder import Function
from ...llvm.casts import cast
from ...llvm.memory import Pointer
from ...llvm.values import Value, scalar_type, select
from .target import VECTOR_BYTES, WARP

Combine = Callable[[Value, Value], Value]
Condition = Value | None  # None always holds


def both(a: Condition, b: Condition) -> Condition:
    return b if a is None else a if b is None else a & b


@contextmanager
def provided(code: Function, condition: Condition) -> Iterator[None]:
    if condition is None:
        yield
    else:
        with code.when(condition):
            yield


def special_register(code: Function, name: str) -> Value:
    return Value(code, code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}"), INT32).convert("zext nneg", INT64)


def shared_memory(code: Function, name: str, size: int) -> Pointer:
    code.module.globals[name] = f"@{name} = internal addrspace(3) global [{size} x i8] undef, align {VECTOR_BYTES}"
    return Pointer(code, code.let(f"addrspacecast ptr addrspace(3) @{name} to ptr"), UINT8)


class Block:
    """Every thread must reach each of these methods, whether or not it has work of its own."""

    def __init__(self, code: Function, threads: int) -> None:
        self.code, self.threads = code, threads
        self.thread = special_register(code, "tid.x")
        self._exchange_bytes = 0

    def barrier(self) -> None:
        self.code.call("void", "llvm.nvvm.barrier0")

    def from_thread(self, value: Value, thread: Value) -> Value:
        """The value that another thread of this warp has."""
        if value.lanes > 1:
            received = value
            for lane in range(value.lanes):
                received = received.with_lane(lane, self.from_thread(value.lane(lane), thread))
            return received
        if value.dtype.itemsize == 8:
            bits = value.bits_as(INT64)
            low, high = (cast(self.from_thread(cast(half, INT32), thread), INT64) for half in (bits, bits >> 32))
            return ((high << 32) | (low & 0xFFFFFFFF)).bits_as(value.dtype)
        word = value.bits_as(INT32) if value.dtype.itemsize == 4 else value.convert("zext", INT32)
        source = cast(thread & (WARP - 1), INT32)
        name = self.code.call("i32", "llvm.nvvm.shfl.sync.idx.i32", "i32 -1", str(word), str(source), f"i32 {WARP - 1}")
        word = Value(self.code, name, INT32)
        if value.dtype.itemsize == 4:
            return word.bits_as(value.dtype)
        return word.derive(f"trunc {word} to {scalar_type(value.dtype)}", value.dtype)

    def reduce(self, value: Value, bits: int, combine: Combine) -> Value:
        """Combine over the threads whose numbers differ only in `bits`. Those that have none of them get the result."""
        for bit in (1 << n for n in range(WARP.bit_length() - 1)):
            if bits & bit:
                value = combine(value, self.from_thread(value, self.thread ^ bit))
        others = [number for number in range(WARP, self.threads, WARP) if number & bits == number]
        if not others:
            return value

        self._exchange_bytes = max(self._exchange_bytes, self.threads * value.lanes * value.dtype.itemsize)
        exchange = shared_memory(self.code, "exchange", self._exchange_bytes).viewed_as(value.dtype)
        (exchange + self.thread * value.lanes).store(value)
        self.barrier()
        for number in others:
            value = combine(value, (exchange + (self.thread ^ number) * value.lanes).load(value.lanes))
        self.barrier()  # before the next use writes to it again
        return value

    def running_sums(self, value: Value, width: int) -> Value:
        """Each run of `width` threads in a warp adds up its values, and each thread gets the sum as far as itself."""
        for distance in (1 << n for n in range(width.bit_length() - 1)):
            earlier = self.from_thread(value, self.thread - distance)
            value = select((self.thread & (width - 1)) >= distance, earlier + value, value)
        return value
