"""Emits a whole kernel, as

    void kernel(void **arguments, int64 first_tile, int64 end_tile, void *scratch)

which runs a range of tiles. The runtime shares the tiles out among its threads, each with scratch memory of its own.
In a program with symbolic sizes, the symbols' values follow the addresses in `arguments`.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from ...ir import INT64, UINT8, surely
from ...llvm.builder import Function, Module
from ...llvm.memory import Pointer
from ...llvm.recurrence import movable_carries, recurring
from ...llvm.scope import Scope
from ...llvm.sizes import provide_sizes
from ...llvm.values import Value, count
from ...loops.fingerprint import fingerprint
from ...loops.ir import Buffer, Call, GridStride, Kernel, Loop, Matmul, Nest, Recurrence, Sort, Stage, aligned, reads
from .dot_products import emit_dot_products
from .epilogues import Epilogue, Sums, plan_epilogue
from .fft import FftEmitter
from .lapack import emit_lapack, without_its_threads
from .matmul import MatmulEmitter, pack_early
from .matmul_plan import MatmulPlan
from .merge_sort import emit_merge_sort, merge_scratch_bytes
from .microkernel import Prefetcher
from .nest import NestEmitter
from .outlining import emit_outlined
from .prefetch import plan_prefetches
from .selection import emit_selection, selection_scratch_bytes
from .sort import SortEmitter, sort_scratch_bytes
from .streams import plan_streams
from .target import Target

ENTRY = "kernel"
_MOST_INLINE_MATMULS = 2  # so few seldom share their code
_MOST_REGISTERS = 16  # for one carry


@contextmanager
def _striding(loop: GridStride, scope: Scope) -> Iterator[Scope]:
    with count(scope.code, loop.var.extent, loop.step, scope.first_lane(loop.start)) as position:
        yield scope.bind(loop.var, position)


@contextmanager
def _recurring(loop: Recurrence, scope: Scope, steps: Value) -> Iterator[Scope]:
    """Small carries move to the stack meanwhile, which LLVM turns into registers."""
    on_stack = {
        x: Pointer(scope.code, scope.code.stack_slot(f"[{x.size} x i{8 * x.dtype.itemsize}]"), x.dtype)
        for x in movable_carries(loop, scope.pointers)
        if surely(x.size <= _MOST_REGISTERS)
    }
    for buffer, slot in on_stack.items():
        _copy(scope.pointers[buffer], slot, buffer.size)
    with recurring(loop, scope, steps, on_stack) as inner:
        yield inner
    for buffer, slot in on_stack.items():
        _copy(slot, scope.pointers[buffer], buffer.size)


def _copy(source: Pointer, target: Pointer, size: int) -> None:
    for position in range(size):
        (target + position).store((source + position).load())


def _emit_matmul(
    plan: MatmulPlan,
    scope: Scope,
    scratch: Pointer,
    following: Scope | None = None,
    epilogue: Epilogue | None = None,
    prefetchers: Sequence[Prefetcher] = (),
) -> None:
    if plan.takes_dot_products:
        emit_dot_products(plan, scope)
    else:
        MatmulEmitter(plan, scope, scratch).emit(following, epilogue, prefetchers)


def _sort_scratch_bytes(stage: Sort) -> int:
    return (selection_scratch_bytes if stage.count else merge_scratch_bytes if stage.run else sort_scratch_bytes)(stage)


class CpuKernel:
    threads = 1

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self._matmuls = {x: MatmulPlan(x, target, kernel.grid_stride) for x in kernel.stages if isinstance(x, Matmul)}
        self._offsets: dict[Buffer | Stage, int] = {}
        self.scratch_bytes = 0
        sizes: dict[Buffer | Stage, int] = {buffer: buffer.nbytes for buffer in kernel.buffers if buffer.is_scratch}
        sizes.update((stage, plan.scratch_bytes) for stage, plan in self._matmuls.items())
        sizes.update((stage, _sort_scratch_bytes(stage)) for stage in kernel.stages if isinstance(stage, Sort))
        for user, size in sizes.items():
            self._offsets[user] = self.scratch_bytes
            self.scratch_bytes += aligned(size)

    @property
    def key(self) -> str:
        return fingerprint(self.kernel)

    def llvm_ir(self) -> str:
        width = 8 * self.target.vector_bytes
        code = Function(
            Module(self.target.converts_float16),
            ENTRY,
            "void",
            "ptr %arguments, i64 %first_tile, i64 %end_tile, ptr %scratch",
            f'"min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"',
        )
        scratch, arguments = Pointer(code, "%scratch", UINT8), Pointer(code, "%arguments", INT64)
        provide_sizes(code, lambda number: (arguments + (len(self.kernel.arguments) + number)).load())
        pointers = {
            buffer: Pointer(code, code.let(f"load ptr, {arguments + position}"), buffer.dtype)
            for position, buffer in enumerate(self.kernel.arguments)
        }
        for buffer in self.kernel.buffers:
            if buffer.is_scratch:
                pointers[buffer] = (scratch + self._offsets[buffer]).viewed_as(buffer.dtype)

        prefetches = plan_prefetches(self.kernel, self.target.costs.core_cache)
        unread = {buffer for buffer in self.kernel.arguments if buffer.is_streamed}
        unread -= {buffer.whole for stage in self.kernel.stages for buffer in reads(stage)}

        stages = self.kernel.stages
        nests = {x: NestEmitter(x, self.target, prefetches.get(x, ()), unread) for x in stages if isinstance(x, Nest)}
        is_outlined = len(self._matmuls) > _MOST_INLINE_MATMULS
        blocked: dict[Stage, Sums | None] = {stage: emitter.sums for stage, emitter in nests.items()}
        blocked.update((stage, plan.sums) for stage, plan in self._matmuls.items() if not is_outlined)
        streams = [] if is_outlined else plan_streams(self.kernel, self._matmuls, self.target.costs)
        epilogues = self._plan_epilogues(blocked, {stream.access.buffer for stream in streams})
        absorbed = {epilogue.nest for epilogue in epilogues.values()}

        def emit(stage: Stage, scope: Scope, following: Scope | None = None) -> None:
            if isinstance(stage, Matmul):
                own, product = scratch + self._offsets[stage], partial(_emit_matmul, self._matmuls[stage])
                if is_outlined:
                    emit_outlined(stage, scope, own, arguments + len(self.kernel.arguments), product)
                else:
                    hosted = [x for x, stream in zip(prefetchers, streams, strict=True) if stage in stream.hosts]
                    product(scope, own, following, epilogues.get(stage), hosted)
            elif isinstance(stage, Call):
                self._emit_call(stage, scope)
            elif isinstance(stage, Sort):
                self._emit_sort(stage, scope, scratch + self._offsets[stage], stage.rows)
            elif stage not in absorbed:
                nests[stage].emit(scope, epilogues.get(stage))

        def emit_grid_stride(grid_stride: GridStride, scope: Scope) -> None:
            for plan in self._matmuls.values():
                if plan.is_packed_early:
                    pack_early(plan, scope, scratch + self._offsets[plan.stage])
            loop = (
                _recurring(grid_stride, scope, end)
                if isinstance(grid_stride, Recurrence)
                else _striding(grid_stride, scope)
            )
            with loop as inner:
                for stage in grid_stride.stages:
                    emit(stage, inner)

        first, end = Value(code, "%first_tile", INT64), Value(code, "%end_tile", INT64)
        with (
            count(code, 1) if isinstance(self.kernel.grid_stride, Recurrence) else count(code, end, start=first) as tile
        ):
            outside, grid_stride = Scope(code, pointers, has_narrowing_stores=width == 512), self.kernel.grid_stride
            scope = outside.in_tile(self.kernel.grid, tile)
            following = outside.in_tile(self.kernel.grid, tile + 1) if self._matmuls else None
            prefetchers = [stream.prefetcher(scope, following) for stream in streams if following]
            for stage in self.kernel.stages:
                if not grid_stride or stage not in grid_stride.stages:
                    emit(stage, scope, following)
                elif stage is grid_stride.stages[0]:
                    emit_grid_stride(grid_stride, scope)
        if unread:
            code.do("fence seq_cst")
        code.do("ret void")
        return str(code.module)

    def _plan_epilogues(
        self, blocked: Mapping[Stage, Sums | None], prefetched: Container[Buffer]
    ) -> dict[Stage, Epilogue]:
        """Not for a stage that ends a grid-stride loop, or comes just before one."""
        stages, repeated = self.kernel.stages, self.kernel.grid_stride.stages if self.kernel.grid_stride else ()
        found = {
            stage: plan_epilogue(sums, stages[n + 1 :], prefetched, self.target)
            for n, stage in enumerate(stages[:-1])
            if (sums := blocked.get(stage)) and (stage in repeated) == (stages[n + 1] in repeated)
        }
        return {stage: epilogue for stage, epilogue in found.items() if epilogue}

    def _emit_call(self, stage: Call, scope: Scope) -> None:
        is_shared_lapack = stage.routine == "lapack" and self.kernel.grid
        with (
            without_its_threads(scope.code) if is_shared_lapack else nullcontext(),
            count(scope.code, scope.extent(stage.loop)) as step,
        ):
            inner = scope.bind(stage.loop.var, step)
            if stage.routine == "lapack":
                emit_lapack(stage, inner)
            else:
                FftEmitter(stage, inner, self.target.lanes(stage.results[0].dtype)).emit()

    def _emit_sort(self, stage: Sort, scope: Scope, scratch: Pointer, rows: Sequence[Loop]) -> None:
        scope.emit(stage.expressions)
        if rows:
            with count(scope.code, scope.extent(rows[0])) as row:
                self._emit_sort(stage, scope.bind(rows[0].var, row), scratch, rows[1:])
        elif stage.count:
            emit_selection(stage, scope, scratch, 2 * self.target.lanes(stage.key.dtype))
        elif stage.run:
            emit_merge_sort(stage, scope, scratch, self.target.lanes(stage.key.dtype))
        else:
            SortEmitter(stage, scratch).emit(scope)
