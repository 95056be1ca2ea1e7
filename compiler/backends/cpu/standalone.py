"""Ahead-of-time compilation: programs as one object file, whose entry point calls their kernels in turn.

    int net(inputs..., outputs..., void *workspace, sizes...)

It does what the runtime's launcher does with a table, but on one thread and as straight code.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...costs import CPU
from ...ir import BOOL, INT64, UINT8, Array, greatest
from ...ir.sizes import Length
from ...llvm.builder import Function, Module
from ...llvm.memory import Pointer
from ...llvm.sizes import provide_sizes
from ...llvm.values import Value, Variable, constant, count
from ...loops import program as steps
from ...loops.ir import ALIGNMENT, Buffer, Kernel, aligned
from .backend import Cpu, host
from .kernel import ENTRY, CpuKernel

BAD_INDEX, BAD_SIZE = 1, 2
_LARGEST_SIZE = 2**31
_V2 = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2"
_V3 = f"{_V2},+avx,+avx2,+fma,+f16c"
TARGETS = {
    "x86-64": ("x86_64", "x86-64", "+sse2"),
    "x86-64-v2": ("x86_64", "x86-64-v2", _V2),
    "x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "x86-64-v4": ("x86_64", "x86-64-v4", f"{_V3},+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "aarch64": ("aarch64", "generic", "+neon"),
}


class _StandaloneCpu(Cpu):
    costs = dataclasses.replace(CPU, last_cache=2**62)  # a streaming store needs more alignment than malloc gives


def standalone_cpu(target: str | None) -> Cpu:
    """The operating system is always this one."""
    here = host()
    if target is None:
        return _StandaloneCpu(here.triple, here.cpu, here.features)
    if target not in TARGETS:
        raise ValueError(f"export: target must be None or one of {', '.join(map(repr, TARGETS))}, not {target!r}")
    architecture, cpu, features = TARGETS[target]
    return _StandaloneCpu(f"{architecture}-{here.triple.partition('-')[2]}", cpu, features)


class Case(NamedTuple):
    """A program, and the sizes that it is for."""

    program: steps.Program
    constants: Sequence[Array]  # its last inputs
    ones: set[int]  # which of the entry's sizes are 1. The others are more.
    given: Sequence[int]  # which of them each symbol in `guards` and `symbols` stands for
    guards: Sequence[tuple[Callable[[Any, Any], Any], Length]]  # relations to 0
    symbols: Sequence[Length]  # the values of the program's own


class Standalone:
    def __init__(self, name: str, cpu: Cpu, inputs: int, outputs: int, sizes: int, cases: Sequence[Case]) -> None:
        self.name, self.cpu, self.inputs, self.sizes, self.module = name, cpu, inputs, sizes, Module()
        self.kernels = {kernel: cpu.generate(kernel) for case in cases for kernel in case.program.kernels}
        self._names: dict[str | bytes, str] = {}
        self.static_workspace_bytes = self._workspace_bytes(cases[0])
        pointers = [f"ptr %p{n}" for n in range(inputs + outputs + 1)]
        for n, case in enumerate(cases):
            self._define_program(f"program.{n}", case, pointers)
            code = self._with_symbols(f"bytes.{n}", "internal i64", [], len(case.symbols))
            code.do(f"ret {constant(code, self._workspace_bytes(case), INT64)}")
            self._define_trial(f"try.{n}", "i32", f"program.{n}", pointers, case, BAD_SIZE)
            self._define_trial(f"measure.{n}", "i64", f"bytes.{n}", [], case, 0)
        self._define_entry(name, "i32", "try", pointers, cases, BAD_SIZE)
        if sizes:
            self._define_entry(f"{name}_workspace_bytes", "i64", "measure", [], cases, 0)

    def _workspace_bytes(self, case: Case) -> Length:
        scratch: Length = 0
        for size in dict.fromkeys(self.kernels[kernel].scratch_bytes for kernel in case.program.kernels):
            scratch = greatest(scratch, size)
        return ALIGNMENT + aligned(case.program.arena_bytes) + scratch

    def _with_symbols(self, name: str, returns: str, pointers: list[str], symbols: int) -> Function:
        code = Function(self.module, name, returns, ", ".join([*pointers, *(f"i64 %n{n}" for n in range(symbols))]))
        provide_sizes(code, lambda number: Value(code, f"%n{number}", INT64))
        return code

    def _define_entry(
        self, name: str, returns: str, prefix: str, pointers: list[str], cases: Sequence[Case], refused: int
    ) -> None:
        code = self._with_symbols(name, returns, pointers, self.sizes)
        sizes = [Value(code, f"%n{n}", INT64) for n in range(self.sizes)]
        for n, case in enumerate(cases):
            fits = constant(code, True, BOOL)
            for position, size in enumerate(sizes):
                fits &= size.equals(1) if position in case.ones else (size > 1) & (size < _LARGEST_SIZE)
            with code.when(fits):
                given = (str(sizes[position]) for position in case.given)
                code.leave(f"ret {returns} {code.call(returns, f'{prefix}.{n}', *pointers, *given)}")
        code.do(f"ret {returns} {refused}")

    def _define_trial(self, name: str, returns: str, then: str, pointers: list[str], case: Case, refused: int) -> None:
        code = self._with_symbols(name, f"internal {returns}", pointers, len(case.given))
        for relation, size in case.guards:
            gap = constant(code, size, INT64)
            with code.when(
                gap < 0 if relation is operator.ge else gap.differs(0) if relation is operator.eq else gap.equals(0)
            ):
                code.leave(f"ret {returns} {refused}")
        symbols = (str(constant(code, length, INT64)) for length in case.symbols)
        code.do(f"ret {returns} {code.call(returns, then, *pointers, *symbols)}")

    def _define_program(self, name: str, case: Case, pointers: list[str]) -> None:
        code, program = self._with_symbols(name, "internal i32", pointers, len(case.symbols)), case.program
        *ends, workspace = (Pointer(code, f"%p{n}", UINT8).address for n in range(len(pointers)))
        data = [Pointer(code, self._constant(array), UINT8).address for array in case.constants]
        slots = dict(zip(program.inputs, [*ends[: self.inputs], *data], strict=True))
        results = list(zip(program.outputs, ends[self.inputs :], strict=True))
        copied = [(buffer, end) for buffer, end in results if slots.setdefault(buffer, end) is not end]
        _Schedule(self, code, case, slots, (workspace + (ALIGNMENT - 1)) & -ALIGNMENT).write(program.steps)
        for buffer, end in copied:  # an argument, or the same as another result
            places = (str(Pointer.at(address, UINT8)) for address in (end, slots[buffer]))
            code.call("void", "llvm.memcpy.p0.p0.i64", *places, str(constant(code, buffer.nbytes, INT64)), "i1 false")
        code.do("ret i32 0")

    def _constant(self, array: Array) -> str:
        if (data := array.tobytes()) not in self._names:
            name = self._names[data] = f"@constant.{len(self._names)}"
            escaped = np.full((len(data), 3), ord("\\"), np.uint8)
            escaped[:, 1:] = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 2)
            text = escaped.tobytes().decode()
            self.module.globals[name] = f'{name} = private constant [{len(data)} x i8] c"{text}", align {ALIGNMENT}'
        return self._names[data]

    def symbol_of(self, kernel: CpuKernel) -> str:
        return self._names.setdefault(kernel.key, f"kernel.{len(self._names)}")


class _Schedule:
    """Writes one program's steps."""

    def __init__(self, owner: Standalone, code: Function, case: Case, slots: dict[Buffer, Value], arena: Value) -> None:
        self.owner, self.code, self.program, self.slots, self.arena = owner, code, case.program, slots, arena
        self.symbols = [Value(code, f"%n{n}", INT64) for n in range(len(case.symbols))]
        self.cursors: dict[Buffer, Variable] = {}
        most = max((len(kernel.arguments) for kernel in self.program.kernels), default=0) + len(self.symbols)
        self.arguments = Pointer(code, code.stack_slot(f"[{most} x i64]"), INT64)
        self.scratch = Pointer.at(arena + aligned(self.program.arena_bytes), UINT8)

    def address(self, buffer: Buffer) -> Value:
        home = self.program.home(buffer)
        start = self.cursors[home].get() if home in self.cursors else self.slots.get(home, self.arena)
        return start + (self.program.arena.get(home, 0) + buffer.start * buffer.dtype.itemsize)

    def value(self, buffer: Buffer) -> Value:
        return Pointer.at(self.address(buffer), buffer.dtype).load()

    def write(self, sequence: Sequence[steps.Step]) -> None:
        for step in sequence:
            match step:
                case Kernel():
                    self.kernel(step)
                case steps.Check():
                    with self.code.when(self.value(step.offender).differs(0)):
                        self.code.leave(f"ret i32 {BAD_INDEX}")
                case steps.Point():
                    for cursor, target in zip(step.cursors, list(map(self.address, step.arguments)), strict=True):
                        self.cursors[cursor].set(target)
                case steps.Loop():
                    self.loop(step)
                case steps.Branch():
                    flag = self.value(step.flag)
                    for condition, side in ((flag, step.if_true), (~flag, step.if_false)):
                        with self.code.when(condition):
                            self.write(side)

    def kernel(self, kernel: Any, times: Length = 1) -> None:
        for position, word in enumerate([*map(self.address, kernel.arguments), *self.symbols]):
            (self.arguments + position).store(word)
        tiles, name = constant(self.code, kernel.tiles * times, INT64), self.owner.symbol_of(self.owner.kernels[kernel])
        with self.code.when(tiles > 0):
            self.code.call("void", name, str(self.arguments), "i64 0", str(tiles), str(self.scratch))

    def loop(self, step: steps.Loop) -> None:
        self.cursors.update((cursor, Variable(self.arena)) for cursor in step.start.cursors)
        self.write([step.start])
        if step.flag:
            with self.code.forever() as leave:
                self.write(step.test)
                with self.code.when(~self.value(step.flag)):
                    self.code.leave(leave)
                self.body(step)
        else:
            whole = (step.times - 1) // step.at_once if step.at_once else step.times
            with self.code.when((turns := constant(self.code, whole, INT64)) > 0), count(self.code, turns):
                self.body(step)
            if step.at_once:
                self.kernel(step.body[0], step.times - whole * step.at_once)
        self.write(step.finish)

    def body(self, step: steps.Loop) -> None:
        if step.at_once:
            self.kernel(step.body[0], step.at_once)
        self.write(step.body[bool(step.at_once) :])


def object_file(standalone: Standalone) -> bytes:
    from ...llvm.machine_code import as_one_object  # noqa: PLC0415 - loading LLVM is slow

    sources = {standalone.symbol_of(kernel): kernel.llvm_ir for kernel in standalone.kernels.values()}
    return as_one_object(
        str(standalone.module), ENTRY, {name: write() for name, write in sources.items()}, standalone.cpu
    )
