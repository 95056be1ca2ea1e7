"""The loop IR's expressions on a GPU: wide accesses where they are aligned."""

from dataclasses import replace

from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value
from ...loops.index import Expr, Index
from ...loops.ir import Buffer, Load
from .layout import is_aligned
from .target import VECTOR_BYTES


class GpuScope(Scope):
    widest_shuffled_stride = 0
    staged: dict[Expr, Load]  # loads whose values an earlier stage has put in shared memory

    def _compute(self, expr: Expr) -> Value:
        return super()._compute(self.staged.get(expr, expr))

    def opaque(self, number: Value) -> Value:
        return number

    def address(self, buffer: Buffer, index: Index) -> Pointer:
        pointer = super().address(buffer, index)
        if self.vector and is_aligned(buffer, index, self.vector.var, self.vector.lanes):
            return replace(pointer, alignment=min(VECTOR_BYTES, self.vector.lanes * buffer.dtype.itemsize))
        return pointer
