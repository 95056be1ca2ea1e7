"""Loads and stores of one lane or many. Lanes that a mask turns off touch no memory, and load as zero."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import BOOL, INT64, UINT8, DType
from .builder import Function
from .values import Value, constant, mangled, scalar_type, spread_type


@dataclass(frozen=True)
class Pointer:
    code: Function
    name: str
    dtype: DType
    alignment: int = 0  # in bytes, if it is known to be more than one element's

    @staticmethod
    def at(address: Value, dtype: DType) -> Pointer:
        return Pointer(address.code, address.code.let(f"inttoptr {address} to ptr"), dtype)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Value | int) -> Pointer:
        return Pointer(self.code, self._addresses(offset), self.dtype)

    @property
    def address(self) -> Value:
        return Value(self.code, self.code.let(f"ptrtoint {self} to i64"), INT64)

    def viewed_as(self, dtype: DType) -> Pointer:
        return Pointer(self.code, self.name, dtype)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Consecutive elements, from here on."""
        if mask is not None:
            return self._masked_load("load", str(self), "p0", mask)
        zero = constant(self.code, 0, self._held, lanes)
        return self._from_memory(
            zero.derive(f"load {zero.type}, {self}, align {self.alignment or self.dtype.itemsize}")
        )

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.code.do(f"store {self._to_memory(value)}, {self}, align {self.alignment or self.dtype.itemsize}")
        else:
            self._masked_store("store", value, str(self), "p0", mask)

    def stream(self, value: Value, alignment: int) -> None:
        """Store without first fetching the cache line, and without keeping it. Other threads need a fence to see it."""
        self.code.do(f"store {self._to_memory(value)}, {self}, align {alignment}, !nontemporal !{{i32 1}}")

    def prefetch(self, elements: int) -> None:
        """Start bringing these elements towards the core. Any address is safe."""
        for offset in range(0, elements, 64 // self.dtype.itemsize):
            self.code.call("void", "llvm.prefetch.p0", str(self + offset), "i32 0", "i32 2", "i32 1")

    def gather(self, offsets: Value, mask: Value | None) -> Value:
        return self._masked_load("gather", *self._scattered(offsets, mask))

    def scatter(self, offsets: Value, value: Value, mask: Value | None) -> None:
        self._masked_store("scatter", value, *self._scattered(offsets, mask))

    @property
    def _held(self) -> DType:
        return UINT8 if self.dtype == BOOL else self.dtype

    def _from_memory(self, value: Value) -> Value:
        return value.differs(0) if self.dtype == BOOL else value

    def _to_memory(self, value: Value) -> Value:
        return value.convert("zext", UINT8) if self.dtype == BOOL else value

    def _addresses(self, offset: Value | int) -> str:
        amount = offset if isinstance(offset, Value) else constant(self.code, offset, INT64)
        return self.code.let(f"getelementptr {scalar_type(self._held)}, {self}, {amount}")

    def _scattered(self, offsets: Value, mask: Value | None) -> tuple[str, str, Value]:
        addresses = f"{spread_type('ptr', offsets.lanes)} {self._addresses(offsets)}"
        return (
            addresses,
            f"v{offsets.lanes}p0",
            constant(self.code, True, BOOL, offsets.lanes) if mask is None else mask,
        )

    def _masked_load(self, kind: str, address: str, address_type: str, mask: Value) -> Value:
        zero = constant(self.code, 0, self._held, mask.lanes)
        name = f"llvm.masked.{kind}.{mangled(self._held, mask.lanes)}.{address_type}"
        loaded = self.code.call(zero.type, name, address, f"i32 {self.dtype.itemsize}", str(mask), str(zero))
        return self._from_memory(Value(self.code, loaded, self._held, mask.lanes))

    def _masked_store(self, kind: str, value: Value, address: str, address_type: str, mask: Value) -> None:
        name = f"llvm.masked.{kind}.{mangled(self._held, mask.lanes)}.{address_type}"
        self.code.call("void", name, str(self._to_memory(value)), address, f"i32 {self.dtype.itemsize}", str(mask))
