"""The names that a function's code mentions, which say what Python state it may read."""

import dis
import functools
from types import CodeType
from typing import Any, NamedTuple

from .._tracing.origins import is_method_call

_BY_NAME = {"getattr", "hasattr", "attrgetter", "methodcaller"}
# These read attributes, or globals, whose names need not be in the code.
_REFLECTIVE = {
    *("vars", "__dict__", "globals", "eval", "dir", "getmembers", "__getattribute__"),
    *("copy", "deepcopy", "replace", "asdict", "astuple", "dumps", "format", "format_map"),
}
_ALSO_METHODS = {"copy", "replace", "format"}  # of strings, lists and arrays, where they reflect on nothing
_LOADS_ONE = {
    *("LOAD_CONST", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL"),
    *("LOAD_FAST_BORROW", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"),  # since Python 3.14
}
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")


class Names(NamedTuple):
    globals: set[str]
    attributes: set[str]
    methods: set[str]  # attributes that are fetched only to be called
    strings: set[str]  # that it may use as the names of attributes
    imports: set[tuple[str, int]]  # each with its number of leading dots
    is_reflective: bool  # it may read attributes under other names than all those


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """With those of the functions, lambdas and comprehensions inside it."""
    codes = [code]
    for current in codes:
        codes += [constant for constant in current.co_consts if isinstance(constant, CodeType)]
    instructions = [x for current in codes for x in dis.get_instructions(current) if x.opname != "EXTENDED_ARG"]
    names, is_reflective = Names(set(), set(), set(), set(), set(), False), False
    for position, instruction in enumerate(instructions):
        opname, name = instruction.opname, instruction.argval
        if opname == "MATCH_CLASS":
            names.strings.update(instructions[position - 1].argval)
        if instruction.opcode not in dis.hasname or (opname == "STORE_ATTR" and code.co_name in _CONSTRUCTORS):
            continue
        if opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.globals.add(name)
        elif opname == "IMPORT_NAME":
            names.imports.add((name, instructions[position - 2].argval))
        else:
            (names.methods if is_method_call(opname, instruction.arg or 0) else names.attributes).add(name)
        if name in _BY_NAME:
            literals = _literal_names(name, instructions[position + 1 :])
            names.strings.update(part for literal in literals for part in literal.split("."))
            is_reflective |= not literals
        elif name in _REFLECTIVE:
            is_method = name in _ALSO_METHODS and "GLOBAL" not in opname
            is_reflective |= not is_method or instructions[position - 1].argval in ("copy", "dataclasses")
            is_reflective |= name == "format" and "." in str(instructions[position - 1].argval).partition("{")[2]
    return names._replace(is_reflective=is_reflective)


def _literal_names(function: str, following: list[dis.Instruction]) -> list[str]:
    """The names in a plain call such as `getattr(a.b, "name", None)`. Empty for any other."""
    arguments: list[Any] = []
    for instruction in following:
        if instruction.opname in ("PRECALL", "CALL"):
            break
        if instruction.opname in _LOADS_ONE:
            arguments.append(instruction.argval if instruction.opname == "LOAD_CONST" else None)
        elif instruction.opname not in ("LOAD_ATTR", "PUSH_NULL"):
            return []
    given = arguments[1:2] if function.endswith("attr") else arguments
    return given if instruction.arg == len(arguments) and all(isinstance(name, str) for name in given) else []
