"""From LLVM IR to machine code, through Numba's code library.

This is the only file that uses Numba's internal API. `pyproject.toml` pins the versions that it is tested with.
"""

import functools
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import AOTCodeLibrary, AOTCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from .target import Target


class _Library(AOTCodeLibrary):  # type: ignore[misc]
    """Numba's own pipeline looks for vectors and invariants, which our IR already spells out, so we skip it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # variables into registers
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, self.codegen._pass_builder())


class _Codegen(AOTCPUCodegen):  # type: ignore[misc]
    """Ahead-of-time, because Numba's JIT engine never frees code. The runtime loads the objects itself."""

    _library_class = _Library

    def __init__(self, target: Target) -> None:
        self._features = target.features
        super().__init__("nabla_lite", target.cpu)

    def _customize_tm_features(self) -> str:
        return self._features


_codegen = functools.cache(_Codegen)


def _library(source: str, target: Target) -> Any:
    module = llvm.parse_assembly(source)
    module.triple = target.triple
    module.verify()
    library = _codegen(target).create_library("kernel")
    library.add_llvm_module(module)
    return library


def object_code(source: str, target: Target) -> bytes:
    with global_compiler_lock:
        return bytes(_library(source, target).emit_native_object())


def assembly(source: str, target: Target) -> str:
    with global_compiler_lock:
        library = _library(source, target)
        library.finalize()
        return str(library.get_asm_str())
