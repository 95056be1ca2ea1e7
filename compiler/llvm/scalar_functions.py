"""Has Numba compile a user's scalar function to LLVM IR, for kernels to inline."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.compiler_lock import global_compiler_lock

from ..ir.dtypes import REAL, DType

SCALAR_SYMBOL = "nabla_lite_scalar"
_NOT_IN_THE_C_LIBRARY = ("numba", "NRT_", "npy_", "Py", "_Py")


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
    if not isinstance(returned, numba.types.Number | numba.types.Boolean) or str(returned) not in map(str, REAL):
        raise TypeError(f"elementwise: {name} must return one real number on every path, not {returned}")

    source = compiled.library.get_llvm_str()
    with global_compiler_lock:
        calls = [f.name for f in llvm.parse_assembly(source).functions if f.is_declaration]
    unavailable = [call for call in calls if call.startswith(_NOT_IN_THE_C_LIBRARY)]
    if ".const.pickledata" in source or unavailable:
        reason = f"needs Numba's runtime ({unavailable[0]})" if unavailable else "can raise an exception"
        raise TypeError(f"elementwise: {name} {reason}, which code inside a kernel cannot")
    stable = source.replace(compiled.fndesc.mangled_name, SCALAR_SYMBOL).splitlines()
    return "\n".join(line for line in stable if "NumbaEnv" not in line), DType.of(str(returned))


def scalar_ufunc(function: Callable[..., Any]) -> Any:
    return numba.vectorize(function)
