"""From LLVM IR to machine code, through Numba's code library.

This is the only file that uses Numba's internal API. `pyproject.toml` pins the versions that it is tested with.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.codegen import AOTCodeLibrary, AOTCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from ..ir.dtypes import SUPPORTED, DType
from .builder import NEXT_MODULE

SCALAR_SYMBOL = "nabla_lite_scalar"


class _Library(AOTCodeLibrary):  # type: ignore[misc]
    """Numba's own pipeline looks for vectors and invariants, which our IR already spells out, so we skip it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()  # users' scalar functions
        passes.add_sroa_pass()  # variables into registers
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, self.codegen._pass_builder())


class _Codegen(AOTCPUCodegen):  # type: ignore[misc]
    """Ahead-of-time, because Numba's JIT engine never frees code. The runtime loads the objects itself."""

    _library_class = _Library

    def __init__(self, target: Any) -> None:
        self._features: str = target.features
        super().__init__("nabla_lite", target.cpu)

    def _customize_tm_features(self) -> str:
        return self._features


_codegen = functools.cache(_Codegen)


def _library(source: str, target: Any) -> Any:
    module, *linked = map(llvm.parse_assembly, source.split(NEXT_MODULE))
    module.triple = target.triple
    for other in linked:
        defined = [function.name for function in other.functions if not function.is_declaration]
        module.link_in(other)
        for function in map(module.get_function, defined):
            function.add_function_attribute("alwaysinline")
    module.verify()
    library = _codegen(target).create_library("kernel")
    library.add_llvm_module(module)
    return library


def object_code(source: str, target: Any) -> bytes:
    with global_compiler_lock:
        return bytes(_library(source, target).emit_native_object())


def assembly(source: str, target: Any) -> str:
    with global_compiler_lock:
        library = _library(source, target)
        library.finalize()
        return str(library.get_asm_str())


def scalar_ir(function: Callable[..., Any], dtype: DType, arity: int) -> tuple[str, DType]:
    """The IR of `i32 SCALAR_SYMBOL(result *, exception *, operands...)`, and the result's dtype."""
    name = getattr(function, "__name__", "the function")
    dispatcher = numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
    try:
        dispatcher.compile((numba.from_dtype(dtype.dtype),) * arity)
    except numba.TypingError as error:
        raise TypeError(f"elementwise: Numba cannot compile {name} for {dtype}:\n{error}") from None
    (compiled,) = dispatcher.overloads.values()
    returned = numba.types.unliteral(compiled.signature.return_type)
    if not isinstance(returned, numba.types.Number | numba.types.Boolean) or str(returned) not in map(str, SUPPORTED):
        raise TypeError(f"elementwise: {name} must return one real number on every path, not {returned}")

    source = compiled.library.get_llvm_str()
    with global_compiler_lock:
        calls = [f.name for f in llvm.parse_assembly(source).functions if f.is_declaration]
    unavailable = [call for call in calls if not call.startswith("llvm.") and not hasattr(ctypes.CDLL(None), call)]
    if ".const.pickledata" in source or unavailable:
        reason = f"needs Numba's runtime ({unavailable[0]})" if unavailable else "can raise an exception"
        raise TypeError(f"elementwise: {name} {reason}, which code inside a kernel cannot")
    stable = source.replace(compiled.fndesc.mangled_name, SCALAR_SYMBOL).splitlines()
    return "\n".join(line for line in stable if "NumbaEnv" not in line), DType.of(str(returned))


def scalar_ufunc(function: Callable[..., Any]) -> Any:
    return numba.vectorize(function)
