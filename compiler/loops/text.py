"""The printer of the loop IR."""

import math
from collections.abc import Iterator

from ..ir import is_symbolic, possibly
from ..ir.dtypes import short_name
from .index import Expr, Index, Quotient, ordered
from .ir import (
    Apply,
    Call,
    Constant,
    Indirect,
    Kernel,
    Load,
    Loop,
    Matmul,
    Position,
    Recurrence,
    Sort,
    Stage,
    Store,
    Within,
    limits_of,
    reads,
)


def format_kernel(kernel: Kernel) -> str:
    return "\n".join(_Printer(kernel).lines())


def _factor(length: int) -> str:
    return f"({length})" if is_symbolic(length) and " " in str(length) else str(length)


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.scratch = [buffer for buffer in kernel.buffers if buffer.is_scratch]
        self.buffers = {buffer: f"arg{n}" for n, buffer in enumerate(kernel.arguments)}
        self.buffers.update((buffer, f"tile{n}") for n, buffer in enumerate(self.scratch))
        self.names: dict[Expr, str] = {var: f"t{n}" for n, var in enumerate(kernel.grid)}
        self.values = 0

    def lines(self) -> Iterator[str]:
        arguments = (
            f"{self.buffers[buffer]}: {'streamed ' * buffer.is_streamed}{short_name(buffer.dtype)}*"
            for buffer in self.kernel.arguments
        )
        yield f"kernel({', '.join(arguments)}):"
        yield f"  parallel {', '.join(f'{self.names[var]} < {var.extent}' for var in self.kernel.grid) or 'once'}:"
        for buffer in self.scratch:
            yield f"    {self.buffers[buffer]}: {short_name(buffer.dtype)}[{buffer.size}]"
        grid_stride = self.kernel.grid_stride
        for stage in self.kernel.stages:
            if isinstance(grid_stride, Recurrence) and stage is grid_stride.stages[0]:
                moves = (f", {self.buffers[x]} += {by}" for x, by in grid_stride.cursors if by and x in self.buffers)
                test = f" while {self.buffers[grid_stride.flag]}[0]" if grid_stride.flag else ""
                yield f"    in order each step{test}{''.join(moves)}:"
            elif grid_stride and stage is grid_stride.stages[0]:
                self.names[grid_stride.var] = "s"
                start = self.index(grid_stride.start)
                yield f"    in order s in range({start}, {grid_stride.var.extent}, {grid_stride.step}):"
            indent = " " * (6 if grid_stride and stage in grid_stride.stages else 4)
            yield from (indent + line for line in self.stage(stage))

    def stage(self, stage: Stage) -> Iterator[str]:
        yield from self.definitions(ordered(limits_of(stage.loops)))
        self.names.update((loop.var, f"i{n}") for n, loop in enumerate(stage.loops))
        loops = ", ".join(map(self.loop, stage.loops)) or "once"
        yield f"matmul {loops}:" if isinstance(stage, Matmul) else f"{loops}:"
        yield from (f"  {line}" for line in self.body(stage))

    def loop(self, loop: Loop) -> str:
        end = f"min({loop.var.extent}, {self.index(loop.limit)})" if loop.limit else loop.var.extent
        return f"{loop.order.value} {self.names[loop.var]} < {end}"

    def definitions(self, expressions: list[Expr]) -> Iterator[str]:
        for expr in expressions:
            if isinstance(expr, Constant):
                sign = "-" if math.isnan(expr.number) and math.copysign(1, expr.number) < 0 else ""
                self.names[expr] = f"{short_name(expr.dtype)}({sign}{expr.number!s})"
            elif isinstance(expr, Indirect):
                self.names[expr] = self.names[expr.operands[0]]
            elif expr not in self.names:
                self.names[expr] = f"v{self.values}"
                self.values += 1
                yield f"{self.names[expr]} = {self.expression(expr)}"

    def body(self, stage: Stage) -> Iterator[str]:
        yield from self.definitions(stage.expressions)
        if isinstance(stage, Matmul):
            product = f"{self.names[stage.left]} * {self.names[stage.right]}"
            element = f"{self.buffers[stage.result]}[{_factor(stage.row_stride)}*i0 + i1]"
            yield f"{element} {'+' * stage.accumulate}= sum({product})"
        elif isinstance(stage, Call):
            results, operands = (", ".join(map(self.buffers.__getitem__, x)) for x in (stage.results, reads(stage)))
            name = stage.params.get("name", stage.routine)
            yield f"{results} = {name}({operands}), number {self.index(stage.number)}"
        elif isinstance(stage, Sort):
            order = f"{'arg' * (not stage.gives_keys)}sort({self.names[stage.key]}{', descending' * stage.descending})"
            yield f"{self.buffers[stage.result]}[{self.index(stage.index)}] = {order}" + f"[:{stage.count}]" * bool(
                stage.count
            )
        else:
            yield from map(self.store, stage.stores)

    def expression(self, expr: Expr) -> str:
        match expr:
            case Load():
                guard = f" if within {expr.buffer.size}" * expr.guarded
                return f"{self.buffers[expr.buffer]}[{self.index(expr.index)}]{guard}"
            case Apply():
                operands = [*map(self.names.__getitem__, expr.operands), *map(str, expr.params.values())]
                return f"{expr.op}({', '.join(operands)})"
            case Quotient():
                return f"({self.index(expr.index)}) // {_factor(expr.divisor)}" + f", at least {expr.low}" * possibly(
                    expr.low < 0
                )
            case Within():
                return f"0 <= {self.index(expr.index)} < {expr.length}"
        assert isinstance(expr, Position), "a variable is used outside its loop"
        return self.index(expr.index)

    def store(self, store: Store) -> str:
        value = f"{store.reduction}({self.names[store.value]})" if store.reduction else self.names[store.value]
        operation = "+" if store.accumulate is True else store.accumulate or ""
        return f"{self.buffers[store.buffer]}[{self.index(store.index)}] {operation}= {value}"

    def index(self, index: Index) -> str:
        parts = [self.names[term] if c == 1 else f"{_factor(c)}*{self.names[term]}" for term, c in index.terms.items()]
        if index.constant or not parts:
            parts.append(str(index.constant))
        return " + ".join(parts).replace("+ -", "- ")
