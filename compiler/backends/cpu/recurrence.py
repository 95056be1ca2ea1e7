"""Emits the loop of a kernel that runs a `scan` or a `while_loop` by itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir import surely
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, count
from ...loops.ir import Recurrence

_MOST_REGISTERS = 16  # for one carry


@contextmanager
def recurring(loop: Recurrence, scope: Scope, steps: Value) -> Iterator[Scope]:
    """Gives the scope of one step. Small carries move to the stack meanwhile, which LLVM turns into registers."""
    code, moves = scope.code, dict(loop.cursors)
    varying = {buffer: pointer for buffer, pointer in scope.pointers.items() if buffer.whole in moves}
    has_windows = {buffer.base for buffer in varying}
    on_stack = {
        x: Pointer(code, code.stack_slot(f"[{x.size} x i{8 * x.dtype.itemsize}]"), x.dtype)
        for x in varying
        if moves.get(x) == 0 and surely(x.size <= _MOST_REGISTERS) and x not in has_windows
    }
    for buffer, slot in on_stack.items():
        _copy(varying[buffer], slot, buffer.size)
    with count(code, steps) as step:
        inner = scope.bind(loop.var, step)
        inner.pointers = scope.pointers | {x: at + step * (moves[x.whole] or 0) for x, at in varying.items()} | on_stack
        if loop.flag:
            with code.when(~inner.pointers[loop.flag].load()):
                code.leave(f"br label %{(end := code.labels('stopped')[0])}")
        yield inner
    if loop.flag:
        code.jump(end)
        code.begin(end)
    for buffer, slot in on_stack.items():
        _copy(slot, varying[buffer], buffer.size)


def _copy(source: Pointer, target: Pointer, size: int) -> None:
    for position in range(size):
        (target + position).store((source + position).load())
