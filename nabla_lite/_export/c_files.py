"""An object file, and the header that declares it."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..compiler.backends.cpu.standalone import BAD_INDEX, BAD_SIZE, Case, Standalone, object_file, standalone_cpu
from ..compiler.ir import BOOL, HALVES, DType, Node
from ..compiler.ir.sizes import value_at
from ..compiler.loops.ir import Call
from ..compiler.loops.program import Callback, Program, every_step
from ..compiler.pipeline import build_program
from .tracing import Signature, Traced, refusal, spelled

_MOST_SIZES = 4  # each doubles the number of programs
_RESERVED = """alignas alignof and asm auto bool break case catch char class complex const constexpr continue default
delete do double else enum errno explicit export extern false float for free friend goto I if inline int linux long main
malloc memcpy memmove memset namespace new not NULL operator or printf private protected public register restrict return
short signed size_t sizeof static struct switch template this throw true try typedef typename typeof union unix unsigned
using virtual void volatile while workspace xor""".split()  # noqa: SIM905


def write_object(signature: Signature, path: Path, target: str | None) -> None:
    cpu, sizes = standalone_cpu(target), list(signature.sizes)
    if len(sizes) > _MOST_SIZES:
        raise ValueError(f"export: an object file takes at most {_MOST_SIZES} dynamic sizes, not {len(sizes)}")
    general, cases = signature.trace(), []
    for ones, traced in ((), general), *_with_sizes_of_one(signature, general):
        program = build_program(traced.graph, cpu)
        _require_no_library(program)
        given = list(map(sizes.index, traced.given))
        cases.append(Case(program, traced.constants, {*map(sizes.index, ones)}, given, traced.guards, traced.symbols))
    (name,) = _identifiers([path.stem], taken=[x for x in dir(math) if not x.startswith("_")])
    module = Standalone(name, cpu, len(signature.inputs), len(general.outputs), len(sizes), cases)
    path.write_bytes(object_file(module))
    path.with_suffix(".h").write_text(_header(name, signature, general, module), "ascii")


def _with_sizes_of_one(signature: Signature, general: Traced) -> Iterator[tuple[tuple[str, ...], Traced]]:
    """Where the function itself refuses such sizes, or gives other kinds of result, the caller gets an error code."""
    sizes = list(signature.sizes)
    for ones in itertools.chain(*(itertools.combinations(sizes, count + 1) for count in range(len(sizes)))):
        with contextlib.suppress(ValueError, IndexError):
            traced = signature.trace(ones)
            if _results(traced, ones, signature) == _results(general, ones, signature):
                yield ones, traced


def _results(traced: Traced, ones: tuple[str, ...], signature: Signature) -> list[tuple[DType, int]]:
    given = [1 if size in ones else max(2, signature.sizes[size]) for size in traced.given]
    symbols = [value_at(length, given) for length in traced.symbols]
    return [(node.dtype, value_at(node.size, symbols)) for node in traced.graph.outputs]


def _require_no_library(program: Program) -> None:
    for step in every_step(program.steps):
        if isinstance(step, Callback):
            name = getattr(step.params.get("function"), "name", "") or step.op.name
            raise refusal(f"the op {name}", step.node, "it calls Python")
    for kernel in program.kernels:
        if any(isinstance(stage, Call) and stage.routine == "lapack" for stage in kernel.stages):
            raise refusal("LAPACK", kernel.nodes[0], "only matrices of up to 6 rows are solved without it")


def _identifiers(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    used, found = {*_RESERVED, *taken}, []
    for name in names:
        word = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_")
        word = word if word[:1].isalpha() else f"n_{word}"
        while word in used or word.endswith("_t"):
            word += "_"
        used.add(word)
        found.append(word)
    return found


def _c_type(dtype: DType) -> str:
    if dtype in HALVES:
        return "uint16_t"
    return "bool" if dtype == BOOL else {"float32": "float", "float64": "double"}.get(dtype.real.name, f"{dtype}_t")


def _header(name: str, signature: Signature, traced: Traced, module: Standalone) -> str:
    ends = [*traced.graph.inputs[: len(signature.inputs)], *traced.graph.outputs]
    words = _identifiers([*signature.inputs, *traced.outputs, *signature.sizes], taken=[name])
    sizes, macro = dict(zip(signature.sizes, words[len(ends) :], strict=True)), name.upper()
    symbols = [spelled(length, [sizes[size] for size in traced.given]) for length in traced.symbols]

    def declared(position: int, node: Node) -> tuple[str, str]:
        shape = ", ".join(spelled(length, symbols) for length in node.shape)
        constant = "const " * (position < len(signature.inputs))
        return f"{constant}{_c_type(node.dtype)} *{words[position]}", f"{node.dtype}[{shape}]"

    lengths = [f"int64_t {size}" for size in sizes.values()]
    parameters = [*itertools.starmap(declared, enumerate(ends)), ("void *workspace", "of the size above")]
    parameters += [(length, "1 or more") for length in lengths]
    listed = "".join(
        f"    {text}{',' * (n + 1 < len(parameters))} /* {note} */\n" for n, (text, note) in enumerate(parameters)
    )
    workspace = (
        f"/* 0 for sizes that {name} refuses. */\nsize_t {name}_workspace_bytes({', '.join(lengths)});"
        if sizes
        else f"#define {macro}_WORKSPACE_BYTES {module.static_workspace_bytes}"
    )
    return f"""/* Exported by nabla_lite, for {module.cpu.triple} ({module.cpu.cpu}). Link with -lm. */

#ifndef {macro}_H_INCLUDED
#define {macro}_H_INCLUDED

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#define {macro}_BAD_INDEX {BAD_INDEX} /* an index was out of range, and the results hold nothing of use */
#define {macro}_BAD_SIZE {BAD_SIZE} /* the function was not exported for these sizes, and has done nothing */

{workspace}

/* Returns 0, or one of the codes above. Arrays are row-major, need only malloc's alignment, and must not overlap a
   result or the workspace. Any number of threads may call it, each with a workspace of its own. */
int {name}(
{listed});

#ifdef __cplusplus
}}
#endif

#endif
"""
