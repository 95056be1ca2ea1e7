"""Outlining: a stage becomes a function of its buffers, and stages with the same code share one.

    before:  kernel: <a = x @ w1> <b = a @ w2> <c = b @ w3>
    after:   kernel: stage(x, w1, a) stage(a, w2, b) stage(b, w3, c)

A small network's whole step is one kernel, whose many matmuls have few shapes. LLVM then compiles each shape once.
"""

from collections.abc import Callable

from ...ir import INT64
from ...llvm.builder import Function
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.sizes import provide_sizes
from ...llvm.values import Value
from ...loops.ir import Stage, buffers_of


def emit_outlined(
    stage: Stage, scope: Scope, scratch: Pointer, symbols: Pointer, emit: Callable[[Scope, Pointer], None]
) -> None:
    """`emit` is given the scope and the scratch memory inside the function. `symbols` has the sizes' values."""
    caller, functions = scope.code, scope.code.module.functions
    buffers = buffers_of([stage])
    pointers = [scratch, symbols, *(scope.pointers[buffer] for buffer in buffers)]
    parameters = [*(f"ptr %p{n}" for n in range(len(pointers))), *(f"i64 %i{n}" for n in range(len(scope.bound)))]
    name = f"stage{len(functions)}"
    code = Function(caller.module, name, "internal void", ", ".join(parameters), f"noinline {caller.attributes}")

    scratch, symbols, *places = (Pointer(code, f"%p{n}", pointer.dtype) for n, pointer in enumerate(pointers))
    provide_sizes(code, lambda number: (symbols + number).load())
    inner = scope.elsewhere(code, dict(zip(buffers, places, strict=True)))
    for n, var in enumerate(scope.bound):
        inner = inner.bind(var, Value(code, f"%i{n}", INT64))
    emit(inner, scratch)
    code.do("ret void")

    shared = next(other for other, function in functions.items() if function.is_same_as(code))
    if shared != name:
        del functions[name]
    caller.call("void", shared, *map(str, pointers), *map(str, scope.bound.values()))
