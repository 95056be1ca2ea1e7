"""Splits PTX text into functions, variables and instructions. It gives none of them a meaning."""

import itertools
import re
from dataclasses import dataclass, field

import numpy as np

from .faults import UnsupportedPtxError

TYPES = {
    **{
        f"{kind}{8 * size}": np.dtype(f"{'i' if kind == 's' else 'u'}{size}") for kind in "bus" for size in (1, 2, 4, 8)
    },
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "pred": np.dtype(bool),
}

_IGNORED = re.compile(r"//.*|/\*[\s\S]*?\*/|^\s*\.(?:version|target|address_size|loc|file)\b.*|\.pragma[^;]*;", re.M)
_HEADER = re.compile(r"\s*(?:\.\w+\s+)*?\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])")
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|(?:@(!?[%\w]+)\s+)?([.\w:]+)\s*([^;]*);)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
_VARIABLE = re.compile(
    r"\s*(?:\.(?:visible|weak)\s+)?\.(global|const|shared|local|param)\s+(?:\.align\s+(\d+)\s+)?\.(\w+)\s+"
    r"(?:\.ptr\s+(?:\.global\s+)?\.align\s+\d+\s+)?([\w$]+)\s*(?:\[(\d+)\])?\s*(?:=\s*\{?([^}]*)\}?)?\s*"
)
_NAME = re.compile(r"(?<![\w.])[%A-Za-z_$][\w$]*")


@dataclass
class Variable:
    space: str
    name: str
    size: int
    alignment: int
    initial: bytes = b""


@dataclass
class Instruction:
    guard: str | None
    opcode: str
    operands: list[str]

    def __str__(self):
        return f"{self.opcode} {', '.join(self.operands)}".strip()


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, tuple[int, ...]]  # such as maxntid
    registers: dict[str, np.dtype] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    body: list[Instruction | str] = field(default_factory=list)  # a string is a label


def parse(text):
    """The module's functions and its variables, each by name."""
    text = _IGNORED.sub("", text).rstrip()
    functions, variables, position = {}, {}, 0
    while position < len(text):
        if header := _HEADER.match(text, position):
            kind, results, name, parameters, directives, ending = header.groups()
            position = header.end()
            if ending == "{":
                limits = {key: tuple(map(int, numbers.split(","))) for key, numbers in _directives(directives)}
                functions[name] = Function(name, kind == "entry", _variables(results), _variables(parameters), limits)
                position = _parse_body(functions[name], text, position)
        else:
            declaration = text[position:].partition(";")[0]
            variable = _variable(declaration)
            variables[variable.name] = variable
            position += len(declaration) + 1
    return functions, variables


def literal(text, dtype):
    """A number as an array of one element."""
    if text[:2] in ("0f", "0F", "0d", "0D"):
        size = 4 if text[1] in "fF" else 8
        bits = np.array([int(text[2:], 16)], f"u{size}")
        return bits.view(dtype) if size == dtype.itemsize else bits.view(f"f{size}").astype(dtype)
    try:
        number = int(text.rstrip("U"), 0)
    except ValueError:
        raise UnsupportedPtxError(f"{text} is neither a declared name nor a number") from None
    if dtype.kind == "b":
        return np.array([number != 0])
    return np.array([number % 2 ** (8 * dtype.itemsize)], f"u{dtype.itemsize}").view(dtype)


def elements(operand):
    """The parts of {a, b} or (a, b), or else the operand alone."""
    return [part.strip() for part in operand.strip("{}()").split(",") if part.strip()]


def _directives(text):
    return re.findall(r"\.(\w+)\s+(\d[\d,\s]*)", text)


def _variables(declarations):
    return [_variable(declaration) for declaration in elements(declarations or "")]


def _variable(declaration):
    match = _VARIABLE.fullmatch(declaration)
    if not match or match[3] not in TYPES:
        raise UnsupportedPtxError(f"cannot read the declaration '{declaration.strip()[:80]}'")
    space, alignment, type, name, count, values = match.groups()
    dtype = TYPES[type]
    initial = b"".join(literal(value, dtype).tobytes() for value in elements(values or ""))
    return Variable(space, name, int(count or 1) * dtype.itemsize, int(alignment or dtype.itemsize), initial)


def _parse_body(function, text, position):
    """Names declared in inner braces get a suffix, so that the function needs only one table of them."""
    scopes, suffixes, jump_tables = [{}], itertools.count(), {}

    def declare(name):
        if len(scopes) > 1:
            scopes[-1][name] = f"{name}${next(suffixes)}"
        return scopes[-1].get(name, name)

    def rename(operands):
        return _NAME.sub(lambda name: scopes[-1].get(name[0], name[0]), operands) if scopes[-1] else operands

    while scopes:
        statement = _STATEMENT.match(text, position)
        if not statement:
            raise UnsupportedPtxError(f"cannot read '{text[position : position + 80].strip()}' in {function.name}")
        position = statement.end()
        brace, label, guard, opcode, rest = statement.groups()
        if brace == "{":
            scopes.append(dict(scopes[-1]))
        elif brace:
            scopes.pop()
        elif label:
            function.body.append(label)
        elif opcode.startswith(".reg"):
            type, names = f"{opcode[4:]} {rest}".split(None, 1)
            if type[1:] not in TYPES:
                raise UnsupportedPtxError(f"unknown register type {type}")
            for name in elements(names):
                stem, _, count = name.rstrip(">").partition("<")
                members = [f"{stem}{n}" for n in range(int(count))] if count else [stem]
                function.registers.update(dict.fromkeys(map(declare, members), TYPES[type[1:]]))
        elif opcode == ".branchtargets":
            jump_tables[function.body.pop()] = elements(rest)
        elif opcode.startswith("brx.idx") and not guard:
            index, table = elements(rename(rest))
            _add_switch(function, index, jump_tables[table])
        elif opcode.startswith("."):
            variable = _variable(f"{opcode} {rest}")
            variable.name = declare(variable.name)
            function.variables[variable.name] = variable
        else:
            operands = [operand.strip() for operand in _OPERAND.findall(rename(rest))]
            function.body.append(Instruction(guard and rename(guard), opcode, operands))
    return position


def _add_switch(function, index, labels):
    """A jump through a table becomes a branch for each entry."""
    function.registers["%is.case"] = TYPES["pred"]
    for number, label in enumerate(labels):
        function.body.append(Instruction(None, "setp.eq.u32", ["%is.case", index, str(number)]))
        function.body.append(Instruction("%is.case", "bra", [label]))
    function.body.append(Instruction(None, "trap", []))
