"""Emits the loop of a kernel that runs a `scan` or a `while_loop` by itself."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from ..loops.ir import Buffer, Recurrence
from .memory import Pointer
from .scope import Scope
from .values import Value, count

AnyScope = TypeVar("AnyScope", bound=Scope)


def movable_carries(loop: Recurrence, buffers: Iterable[Buffer]) -> list[Buffer]:
    """Those that can live in faster memory while it runs, since nothing else points into them."""
    moves, listed = dict(loop.cursors), list(buffers)
    has_windows = {buffer.base for buffer in listed}
    return [buffer for buffer in listed if moves.get(buffer) == 0 and buffer not in has_windows]


@contextmanager
def recurring(loop: Recurrence, scope: AnyScope, steps: Value, moved: Mapping[Buffer, Pointer]) -> Iterator[AnyScope]:
    """Gives the scope of one step."""
    code, moves = scope.code, dict(loop.cursors)
    with count(code, steps) as step:
        inner = scope.bind(loop.var, step)
        varying = {x: at + step * (moves[x.whole] or 0) for x, at in scope.pointers.items() if x.whole in moves}
        inner.pointers = {**scope.pointers, **varying, **moved}
        if loop.flag:
            with code.when(~inner.pointers[loop.flag].load()):
                code.leave(f"br label %{(end := code.labels('stopped')[0])}")
        yield inner
    if loop.flag:
        code.jump(end)
        code.begin(end)
