"""Emits one loop in vectors."""

from collections.abc import Callable

from ...ir import possibly, surely
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value, constant, count
from ...loops.ir import Loop

Body = Callable[[Scope], None]

# A float32 total takes no more additions than this. A longer sum moves it into a float64 one from time to time, so that
# the error does not grow with length.
SHORT_SUM = 64


def emit_loop(scope: Scope, loop: Loop, lanes: int, body: Body, now_and_then: Callable[[], None] | None = None) -> None:
    """Whole vectors first, then what is left as one masked step."""
    code, extent, run = scope.code, scope.extent(loop), lanes * SHORT_SUM // 2

    def steps(start: Value | int, stop: Value | int) -> None:
        with count(code, stop, lanes, start) as position:
            body(scope.bind(loop.var, position, lanes))

    def whole_steps(stop: Value | int) -> None:
        if now_and_then is None or surely(loop.var.extent <= run):
            steps(0, stop)
            return
        with count(code, stop, run) as start:
            steps(start, (start + run).at_most(stop))
            now_and_then()

    if not may_be_ragged(loop, lanes):
        whole_steps(extent)
    elif isinstance(extent, int):
        if extent > lanes:
            whole_steps(extent - extent % lanes)
        body(scope.bind(loop.var, constant(code, extent - extent % lanes, loop.var.dtype), lanes, extent % lanes))
    else:
        whole = extent & -lanes
        if possibly(loop.var.extent >= lanes):
            with code.when(whole > 0):
                whole_steps(whole)
        with code.when(whole < extent):
            body(scope.bind(loop.var, whole, lanes, extent - whole))
