"""Emits a whole kernel. A tile is a block of threads, its scratch is shared memory, and barriers part its stages.

    kernel(int64 *table, int64 place, ...)

A place is a byte offset, shifted left by SLOT_BITS, plus the number of the word in `table` that has a buffer's
address. So the launches of a program stay the same while its tensors move, and can be replayed as a CUDA graph.
"""

import math
from collections.abc import Sequence

from ...costs import at_most
from ...ir import INT64, UINT8, typical
from ...llvm.builder import Function, Module
from ...llvm.memory import Pointer
from ...llvm.sizes import provide_sizes
from ...llvm.values import Value
from ...loops.fingerprint import fingerprint
from ...loops.index import Expr
from ...loops.ir import Buffer, Kernel, Load, Nest, aligned, writes
from .block import Block, shared_memory, special_register
from .layout import alignment, power_of_two_above
from .nest import NestEmitter
from .scope import GpuScope
from .target import WARP, Gpu
from .transposes import stage_transposes

ENTRY = "kernel"
SLOT_BITS = 24
FIRST_SIZE = 1  # the word of the table from which the symbols' values follow
_LONG_BODY = 150  # needs many registers, which small blocks share out better


def entry_point(module: Module, name: str, parameters: Sequence[str], threads: int) -> Function:
    listed = ", ".join(["ptr %table", *(f"i64 %{parameter}" for parameter in parameters)])
    # Without the second, the assembler spills registers to fit in more blocks.
    bounds = f'"nvvm.maxntid"="{threads}" "nvvm.minctasm"="1"'
    return Function(module, name, "ptx_kernel void", listed, f"convergent {bounds}")


def in_global_memory(address: Value) -> Pointer:
    code = address.code
    pointer = code.let(f"inttoptr {address} to ptr addrspace(1)")
    return Pointer(code, code.let(f"addrspacecast ptr addrspace(1) {pointer} to ptr"), UINT8)


def at_place(code: Function, parameter: str) -> Pointer:
    place = Value(code, f"%{parameter}", INT64)
    word = Pointer(code, "%table", INT64) + (place & (2**SLOT_BITS - 1))
    return in_global_memory(place.derive(f"load i64, {word}, align 8, !invariant.load !{{}}") + (place >> SLOT_BITS))


def _threads(nests: Sequence[Nest]) -> int:
    """One vector a thread for a small tile. In a large one each takes several, so that many loads are in flight."""
    steps = max(math.prod(typical(loop.var.extent) for loop in nest.loops) for nest in nests)
    most = 512 if all(nest.arithmetic <= _LONG_BODY for nest in nests) else 128
    wanted = steps // 4 if steps <= 1024 else max(128, steps // 32)
    return min(most, max(WARP, power_of_two_above(max(1, wanted))))


class GpuKernel:
    def __init__(self, kernel: Kernel, target: Gpu) -> None:
        self.kernel, room = kernel, target.costs.scratch

        # A row can be too long for shared memory, or have no bound. Its scratch is then in global memory.
        self._shared: dict[Buffer, int] = {}
        self._spilt: dict[Buffer, int] = {}
        self._shared_bytes = self._spilt_bytes = 0
        for buffer in sorted(
            (buffer for buffer in kernel.buffers if buffer.is_scratch), key=lambda x: typical(x.nbytes)
        ):
            if self._shared_bytes + at_most(buffer.nbytes) <= room:
                self._share(buffer)
            else:
                self._spilt[buffer] = self._spilt_bytes
                self._spilt_bytes += aligned(buffer.nbytes)

        self._stages: list[list[Nest]] = []
        self._staged: dict[Nest, dict[Expr, Load]] = {}
        for stage in kernel.stages:
            assert isinstance(stage, Nest), "matmuls go to cuBLAS, and sorts have become loops"
            copies, self._staged[stage] = stage_transposes(stage, room - self._shared_bytes)
            for copy in copies:
                self._share(*writes(copy))
            self._stages += [copies, [stage]] if copies else [[stage]]
        self.threads = _threads(list(self._staged))

    def _share(self, buffer: Buffer) -> None:
        self._shared[buffer] = self._shared_bytes
        self._shared_bytes += aligned(buffer.nbytes)

    @property
    def scratch_bytes(self) -> int:
        """In global memory. If there are any, their place is the last parameter."""
        return self._spilt_bytes * self.kernel.tiles

    @property
    def key(self) -> str:
        """Where a window starts is no part of a fingerprint, and on a GPU its alignment shapes the code."""
        return f"{fingerprint(self.kernel)} aligned to {list(map(alignment, self.kernel.arguments))}"

    def llvm_ir(self) -> str:
        names = {buffer: f"place{n}" for n, buffer in enumerate(self.kernel.arguments)}
        code = entry_point(Module(), ENTRY, [*names.values(), *["scratch"] * bool(self._spilt)], self.threads)
        provide_sizes(code, lambda number: (Pointer(code, "%table", INT64) + (FIRST_SIZE + number)).load())
        block, tile = Block(code, self.threads), special_register(code, "ctaid.x")
        pointers = {buffer: at_place(code, name) for buffer, name in names.items()}
        if self._shared:
            shared = shared_memory(code, "scratch", self._shared_bytes)
            pointers.update((buffer, shared + offset) for buffer, offset in self._shared.items())
        if self._spilt:
            spilt = at_place(code, "scratch") + tile * self._spilt_bytes
            pointers.update((buffer, spilt + offset) for buffer, offset in self._spilt.items())

        scope = GpuScope(code, {buffer: pointer.viewed_as(buffer.dtype) for buffer, pointer in pointers.items()})
        scope = scope.in_tile(self.kernel.grid, tile)
        for position, nests in enumerate(self._stages):
            if position:
                block.barrier()
            for nest in nests:
                scope.staged = self._staged.get(nest, {})
                NestEmitter(nest, block).emit(scope)
        code.do("ret void")
        return str(code.module)
