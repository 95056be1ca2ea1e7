"""A fused multiply-add on arrays. NumPy has none, and one made of float64 operations rounds twice."""

import ctypes
import functools

import numpy as np

_LOOP = """
define void @fma{size}(ptr %rows, i64 %count) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %pa = getelementptr {type}, ptr %rows, i64 %i
  %pb = getelementptr {type}, ptr %pa, i64 %count
  %pc = getelementptr {type}, ptr %pb, i64 %count
  %a = load {type}, ptr %pa
  %b = load {type}, ptr %pb
  %c = load {type}, ptr %pc
  %result = call {type} @llvm.fma({type} %a, {type} %b, {type} %c)
  store {type} %result, ptr %pa
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


@functools.cache
def _native():
    import llvmlite.binding as llvm  # noqa: PLC0415 - slow to import, and many kernels have no fma

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
    )
    source = _LOOP.format(size=4, type="float") + _LOOP.format(size=8, type="double")
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    return engine, {size: signature(engine.get_function_address(f"fma{size}")) for size in (4, 8)}


def fma(a, b, c):
    count = max(len(a), len(b), len(c))
    rows = np.empty((3, count), a.dtype)
    rows[0], rows[1], rows[2] = a, b, c
    _native()[1][a.itemsize](rows.ctypes.data, count)
    return rows[0].copy()
