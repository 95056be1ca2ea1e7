"""Writes LLVM IR as text. `llvmlite.ir` would build objects only to print them, at several times the cost."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

NEXT_MODULE = "\n; linked with\n"


class Module:
    def __init__(self, converts_float16: bool = False) -> None:
        self.converts_float16 = converts_float16  # whether the target has instructions for that
        self.functions: dict[str, Function] = {}
        self.globals: dict[str, str] = {}  # declarations and constants, by name
        self.linked: dict[str, str] = {}  # other modules' text, by the function that each defines

    def __str__(self) -> str:
        own = "\n".join([*self.globals.values(), *map(str, self.functions.values())]) + "\n"
        return NEXT_MODULE.join([own, *self.linked.values()])


class Function:
    """A function being written. Instructions go to the end of its last block."""

    def __init__(self, module: Module, name: str, returns: str, parameters: str, attributes: str = "") -> None:
        module.functions[name] = self
        self.module, self.attributes, self._parameters = module, attributes, parameters
        self._header = f"define {returns} @{name}({parameters}) nounwind {attributes}"
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self.value_of_size: Callable[[Any], str] | None = None  # in a kernel: the name of a symbolic size's value

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        """Write an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Instructions go to the start of the function, so that all of it can use their results."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def stack_slot(self, type: str) -> str:
        name = f"%s{next(self._numbers)}"
        self._entry.append(f"  {name} = alloca {type}")
        return name

    def call(self, returns: str, name: str, *arguments: str) -> str:
        """Call a function by name, declaring it if need be. Each argument is written "type value"."""
        if name not in self.module.functions and name not in self.module.globals:
            types = ", ".join(map(_type_of, arguments))
            self.module.globals[name] = f"declare {returns} @{name}({types})"
        instruction = f"call {returns} @{name}({', '.join(arguments)})"
        if returns != "void":
            return self.let(instruction)
        self.do(instruction)
        return ""

    def labels(self, *purposes: str) -> Sequence[str]:
        number = next(self._numbers)
        return [f"{purpose}{number}" for purpose in purposes]

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: object, if_true: str, if_false: str, metadata: str = "") -> None:
        self.do(f"br {condition}, label %{if_true}, label %{if_false}{metadata}")

    def unrolling(self, times: int) -> str:
        """The metadata for a loop's last branch that has LLVM's optimiser unroll it."""
        name = f"!{len(self.module.globals)}"
        self.module.globals[name] = f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.count", i32 {times}}}}}'
        return f", !llvm.loop {name}"

    def leave(self, instruction: str) -> None:
        """End the block early, as `return` or `break` does. What follows in it is unreachable."""
        self.do(instruction)
        self.begin(*self.labels("unreachable"))

    @contextmanager
    def when(self, condition: object) -> Iterator[None]:
        then, after = self.labels("then", "endif")
        self.branch(condition, then, after)
        self.begin(then)
        yield
        self.jump(after)
        self.begin(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """An endless loop. Yields the instruction that breaks out of it, for `leave`."""
        again, after = self.labels("again", "done")
        self.jump(again)
        self.begin(again)
        yield f"br label %{after}"
        self.jump(again)
        self.begin(after)

    def is_same_as(self, other: "Function") -> bool:
        return (self._parameters, self._entry, self._lines) == (other._parameters, other._entry, other._lines)

    def __str__(self) -> str:
        return "\n".join([f"\n{self._header} {{", "entry:", *self._entry, *self._lines, "}"])


def _type_of(argument: str) -> str:
    return argument[: argument.index(">") + 1] if argument.startswith("<") else argument.split()[0]
