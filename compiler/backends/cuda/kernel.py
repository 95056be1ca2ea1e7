"""Emits a whole kernel. A tile is a block of threads, its scratch is shared memory, and barriers part its stages.

    kernel(int64 *table, int64 place, ...)

A place is a byte offset, shifted left by SLOT_BITS, plus the number of the word in `table` that has a buffer's
address. So the launches of a program stay the same while its tensors move, and can be replayed as a CUDA graph.
"""

import math
from collections.abc import Sequence

from ...costs import at_most
from ...ir import INT64, UINT8, typical
from ...ir.sizes import power_of_two_above
from ...llvm.builder import Function, Module
from ...llvm.memory import Pointer
from ...llvm.recurrence import movable_carries, recurring
from ...llvm.sizes import provide_sizes
from ...llvm.values import Value
from ...loops.fingerprint import fingerprint
from ...loops.index import Expr, Index, Var
from ...loops.ir import Buffer, Kernel, Load, Loop, Nest, Recurrence, Sort, Store, aligned, writes
from .block import Block, shared_memory, special_register
from .layout import alignment
from .nest import NestEmitter
from .scope import GpuScope
from .sorting_network import sorting_network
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


def _threads(nests: Sequence[Nest], is_alone: bool) -> int:
    """One vector a thread for a small tile. In a large one each takes several, so that many loads are in flight.

    A block that has the GPU to itself ends soonest with all the threads that it can use.
    """
    steps = max(math.prod(typical(loop.var.extent) for loop in nest.loops) for nest in nests)
    most = 512 if all(nest.arithmetic <= _LONG_BODY for nest in nests) else 128
    wanted = steps if is_alone else steps // 4 if steps <= 1024 else max(128, steps // 32)
    return min(most, max(WARP, power_of_two_above(max(1, wanted))))


class GpuKernel:
    def __init__(self, kernel: Kernel, target: Gpu) -> None:
        self.kernel, room = kernel, target.costs.scratch

        self._stages: list[list[Nest]] = []
        scratch = [buffer for buffer in kernel.buffers if buffer.is_scratch]
        nests: list[Nest] = []
        for stage in kernel.stages:
            if isinstance(stage, Sort):
                tile, network = sorting_network(stage)
                scratch, nests = [*scratch, tile], nests + network
            else:
                assert isinstance(stage, Nest), "matmuls go to cuBLAS"
                nests.append(stage)

        # A row can be too long for shared memory, or have no bound. Its scratch is then in global memory.
        self._shared: dict[Buffer, int] = {}
        self._spilt: dict[Buffer, int] = {}
        self._shared_bytes = self._spilt_bytes = 0
        for buffer in sorted(scratch, key=lambda x: typical(x.nbytes)):
            if self._shared_bytes + at_most(buffer.nbytes) <= room:
                self._share(buffer)
            else:
                self._spilt[buffer] = self._spilt_bytes
                self._spilt_bytes += aligned(buffer.nbytes)

        self._loop = kernel.grid_stride if isinstance(kernel.grid_stride, Recurrence) else None
        self._twins: dict[Buffer, Buffer] = {}  # of a loop's carries, in shared memory
        for carry in movable_carries(self._loop, kernel.buffers) if self._loop else ():
            if self._shared_bytes + at_most(carry.nbytes) <= room:
                self._twins[carry] = Buffer(carry.dtype, carry.size, is_scratch=True)
                self._share(self._twins[carry])

        self._staged: dict[Nest, dict[Expr, Load]] = {}
        for nest in nests:
            copies, self._staged[nest] = stage_transposes(nest, room - self._shared_bytes)
            for copy in copies:
                self._share(*writes(copy))
            self._stages += [copies, [nest]] if copies else [[nest]]
        self.threads = _threads(nests, is_alone=bool(self._loop))

    def _share(self, buffer: Buffer) -> None:
        self._shared[buffer] = self._shared_bytes
        self._shared_bytes += aligned(buffer.nbytes)

    @property
    def scratch_bytes(self) -> int:
        """In global memory. If there are any, their place follows the buffers'. Last come a loop's steps."""
        return self._spilt_bytes * self.kernel.tiles

    @property
    def key(self) -> str:
        """Where a window starts is no part of a fingerprint, and on a GPU its alignment shapes the code."""
        return f"{fingerprint(self.kernel)} aligned to {list(map(alignment, self.kernel.arguments))}"

    def llvm_ir(self) -> str:
        names = {buffer: f"place{n}" for n, buffer in enumerate(self.kernel.arguments)}
        more = ["scratch"] * bool(self._spilt) + ["steps"] * bool(self._loop)
        code = entry_point(Module(), ENTRY, [*names.values(), *more], self.threads)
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
        if self._loop:
            self._emit_loop(self._loop, scope, block)
        else:
            self._emit_stages(self._stages, scope, block)
        code.do("ret void")
        return str(code.module)

    def _emit_stages(self, stages: Sequence[Sequence[Nest]], scope: GpuScope, block: Block) -> None:
        for position, nests in enumerate(stages):
            if position:
                block.barrier()
            for nest in nests:
                scope.staged = self._staged.get(nest, {})
                NestEmitter(nest, block).emit(scope)

    def _emit_loop(self, loop: Recurrence, scope: GpuScope, block: Block) -> None:
        kept = [carry for carry in self._twins if carry in loop.carries]
        self._emit_stages([[_copy(carry, self._twins[carry]) for carry in kept]], scope, block)
        block.barrier()
        moved = {carry: scope.pointers[twin] for carry, twin in self._twins.items()}
        with recurring(loop, scope, Value(scope.code, "%steps", INT64), moved) as inner:
            self._emit_stages(self._stages, inner, block)
            block.barrier()
        self._emit_stages([[_copy(self._twins[carry], carry) for carry in kept]], scope, block)


def _copy(source: Buffer, target: Buffer) -> Nest:
    each = Var(source.size)
    return Nest((Loop(each),) * (source.size != 1), (Store(target, Index.of(each), Load(source, Index.of(each))),))
