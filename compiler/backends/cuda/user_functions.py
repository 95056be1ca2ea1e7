"""Makes the IR that Numba wrote for an `@elementwise` function fit for a GPU, which has no math library."""

import re
from collections.abc import Callable, Sequence

from ...ir import FLOAT32, FLOAT64, INT32
from ...llvm import arithmetic
from ...llvm.builder import Function, Module
from ...llvm.casts import cast
from ...llvm.values import Value
from ...primitives import elementwise, special

_MATH: dict[str, Callable[..., Value]] = {
    **{op.name: op.emit for op in (elementwise.exp, elementwise.log, elementwise.tanh, elementwise.erf)},
    **{op.name: op.emit for op in (elementwise.sin, elementwise.cos, elementwise.power, special.tan)},
    **{op.name: op.emit for op in (special.expm1, special.log1p, special.log2, special.log10, special.hypot)},
    **{op.name: op.emit for op in (special.asin, special.acos, special.atan, special.atan2, special.nextafter)},
    **{op.name: op.emit for op in (special.sinh, special.cosh, special.asinh, special.acosh, special.atanh)},
    **{op.name: op.emit for op in (special.floor, special.ceil, special.trunc, elementwise.sqrt)},
    "exp2": lambda x: arithmetic.power(x.like(2), x),
    "powi": lambda x, n: arithmetic.power(x, cast(n, x.dtype)),
    "fmod": arithmetic.fmod,
}
_DTYPES = {"float": FLOAT32, "double": FLOAT64, "i32": INT32}

_DECLARATION = re.compile(r"^declare [^@\n]*?(float|double) @((?:llvm\.)?(\w+)[\w.]*)\((.*?)\)[^(\n]*$", re.MULTILINE)
_REMAINDER = re.compile(r"= frem (?:\w+ )*?(float|double) ([^,\n]+), ([^,\n]+)")
_HOST_ONLY = re.compile(r'^target (triple|datalayout) = .*$|"target-(cpu|features)"="[^"]*"', re.MULTILINE)


def with_our_math(modules: Sequence[str]) -> list[str]:
    """The same modules, calling our own math functions, and one more module that defines those."""
    math = Module()

    def define(returns: str, function: str, types: Sequence[str]) -> str:
        name = f"math.{function}.{returns}"
        if name not in math.functions:
            operands = [f"{type} %x{n}" for n, type in enumerate(types)]
            code = Function(math, name, returns, ", ".join(operands))
            code.do(f"ret {_MATH[function](*(Value(code, f'%x{n}', _DTYPES[x]) for n, x in enumerate(types)))}")
        return name

    def converted(text: str) -> str:
        text = _HOST_ONLY.sub("", text)
        for type in {match[1] for match in _REMAINDER.finditer(text)}:
            text += f"\ndeclare {type} @{define(type, 'fmod', [type] * 2)}({type}, {type})"
        text = _REMAINDER.sub(r"= call \1 @math.fmod.\1(\1 \2, \1 \3)", text)
        for declaration in list(_DECLARATION.finditer(text)):
            returns, symbol, function, parameters = declaration.groups()
            function = function if function in _MATH else function.removesuffix("f")
            if function in _MATH:
                types = [parameter.split()[0] for parameter in parameters.split(",")]
                name = define(returns, function, types)
                own = f"declare {returns} @{name}({', '.join(types)})"
                text = text.replace(declaration[0], "" if own in text else own).replace(f"@{symbol}(", f"@{name}(")
        return text

    return [*map(converted, modules), str(math)] if modules else []
