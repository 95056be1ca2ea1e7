"""The verifier of the loop IR and of the memory plan."""

from ..ir import Type, parameter, possibly, require, typical
from .index import Index, Var
from .ir import Apply, Buffer, Kernel, Matmul, Nest, Order, Sort, Stage, reads, writes
from .program import Branch, Callback, Check, Gemm, Loop, Point, Program, Verdict, every_step


def verify_program(program: Program) -> None:
    """Raise IRError unless each kernel is well formed, and reads only what has been written and not yet reused."""
    written = {*program.inputs, *(new for new, overwrite in program.overwrites.items() if overwrite.is_partial)}
    resident: list[Buffer] = []

    def read(buffer: Buffer) -> None:
        require(
            program.home(buffer) in written or not buffer.size,
            "a buffer is read before it is written, or after its memory was reused",
        )

    def write(buffer: Buffer) -> None:
        buffer = program.home(buffer)
        require(buffer not in program.inputs, "an input is overwritten")
        if buffer in program.arena and buffer not in written:
            evicted = [other for other in resident if _overlap(program, buffer, other)]
            written.difference_update(evicted)
            resident[:] = [*(other for other in resident if other in written), buffer]
        require(
            buffer.is_scratch or buffer.is_cursor or buffer in program.arena or buffer in outputs,
            "a temporary has no memory",
        )
        written.add(buffer)

    outputs, has_overwritten = set(program.outputs), False
    for step in every_step(program.steps):
        if isinstance(step, Kernel):
            verify_kernel(step)
            for stage in step.stages:
                for buffer in reads(stage):
                    read(buffer)
                for buffer in writes(stage):
                    write(buffer)
        elif isinstance(step, Gemm | Verdict):
            write(step.arguments[-1])
        elif isinstance(step, Callback):
            for buffer in (step.failed, *step.outputs):
                write(buffer)
        elif isinstance(step, Point):  # what goes through a cursor is not followed
            for buffer in (*step.cursors, *map(program.home, step.arguments)):
                if buffer not in written:
                    write(buffer)
        if isinstance(step, Kernel | Gemm | Check | Callback):
            for buffer in step.arguments:  # tiles run side by side, so all of these are in use at once
                read(buffer)
        overwritten = [
            program.overwrites[x].input for x in map(program.home, step.arguments) if x in program.overwrites
        ]
        require(not (has_overwritten and isinstance(step, Check | Callback)), "a step can fail after an overwrite")
        if not isinstance(step, Loop | Branch):
            written.difference_update(overwritten)
            has_overwritten |= bool(overwritten)
    require(all(buffer in written or not buffer.size for buffer in outputs), "an output is never written")


def _overlap(program: Program, first: Buffer, second: Buffer) -> bool:
    a, b = program.arena[first], program.arena[second]
    return typical(b + second.nbytes - a) > 0 and typical(a + first.nbytes - b) > 0


def verify_kernel(kernel: Kernel) -> None:
    for stage in kernel.stages:
        strided = [kernel.grid_stride.var] if kernel.grid_stride and stage in kernel.grid_stride.stages else []
        _verify_expressions(stage, {*kernel.grid, *strided, *(loop.var for loop in stage.loops)})
        if isinstance(stage, Matmul):
            _verify_matmul(stage)
        elif isinstance(stage, Nest):
            _verify_stores(stage)
        elif isinstance(stage, Sort):
            require(_may_lie_within(stage.index, stage.result), "a sort may store out of bounds")


def _may_lie_within(index: Index, buffer: Buffer) -> bool:
    """Symbolic bounds cannot always be proved, so those are checked at their typical values."""
    return typical(index.low) >= 0 and typical(index.high) < typical(buffer.size)


def _verify_expressions(stage: Stage, in_scope: set[Var]) -> None:
    for expr in stage.expressions:
        require(expr.variables <= in_scope, "a variable is used outside its loop")
        if isinstance(expr, Apply):
            operands = [parameter(type=Type((), operand.dtype)) for operand in expr.operands]
            require(expr.op.infer(*operands, **expr.params).dtype == expr.dtype, f"{expr.op} has the wrong dtype")


def _verify_matmul(stage: Matmul) -> None:
    require(stage.left.dtype == stage.right.dtype == stage.result.dtype, "a matmul mixes dtypes")
    require(stage.columns.var not in stage.left.variables, "the left operand depends on the column")
    require(stage.rows.var not in stage.right.variables, "the right operand depends on the row")
    require(
        stage.result.is_scratch and possibly(stage.columns.var.extent <= stage.row_stride),
        "a matmul needs a scratch tile",
    )
    require(possibly(stage.rows.var.extent * stage.row_stride <= stage.result.size), "a matmul overruns its tile")


def _verify_stores(nest: Nest) -> None:
    for store in nest.stores:
        require(store.value.dtype == store.buffer.dtype, "a store changes dtype")
        require(_may_lie_within(store.index, store.buffer), "a store may be out of bounds")
        for loop in nest.loops:
            moves = store.index.stride(loop.var) != 0
            if store.reduction and loop.order is Order.REDUCING:
                require(not moves, "a reduction's place depends on the loop that it reduces")
            elif loop.order is not Order.SERIAL:
                require(moves, "independent steps write to one place")
