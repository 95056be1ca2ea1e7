"""Emits a call of LAPACK, which takes every argument by its address. The runtime links it to SciPy's function."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...ir import INT32, Type
from ...llvm.builder import Function
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, constant, scalar_type
from ...loops.ir import Call
from ...regions.routines import ONE
from ...scipy_symbols import PREFIX, THREAD_COUNT


@contextmanager
def without_its_threads(code: Function) -> Iterator[None]:
    """While ours share a batch. Whoever lowers the count puts it back, so it ends as it began, however they overlap."""
    name = PREFIX + THREAD_COUNT
    code.module.globals[name] = f"@{name} = external global i32"
    threads = Pointer(code, f"@{name}", INT32)
    before = threads.load()
    with code.when(before > 1):
        threads.store(before.like(1))
    yield
    with code.when(before > 1):
        threads.store(before)


def emit_lapack(call: Call, scope: Scope) -> None:
    code, matrix, spaces = scope.code, scope.first_lane(call.number), iter(call.spaces)

    def on_stack(*values: Value) -> Pointer:
        slot = Pointer(code, code.stack_slot(f"[{len(values)} x {scalar_type(values[0].dtype)}]"), values[0].dtype)
        for position, value in enumerate(values):
            (slot + position).store(value)
        return slot

    def address(argument: Any) -> Pointer:
        if isinstance(argument, Type):
            return scope.pointers[next(spaces)]
        if argument == ONE:
            return on_stack(*(constant(code, part, call.results[0].dtype) for part in (1, 0)))
        if isinstance(argument, tuple):
            buffer = (call.operands if argument[0] == "operand" else call.results)[argument[1]]
            assert buffer
            stride: int = buffer.size // call.params["count"]
            return scope.pointers[buffer] + matrix * stride
        return on_stack(constant(code, ord(argument) if isinstance(argument, str) else argument, INT32))

    code.call("void", PREFIX + call.params["name"], *(str(address(x)) for x in call.params["arguments"]))
