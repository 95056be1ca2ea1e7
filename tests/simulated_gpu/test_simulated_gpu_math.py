"""Our own math, compiled by LLVM for NVPTX and interpreted, must give the bits that it gives on the CPU."""

import ctypes
import functools

import llvmlite.binding as llvm
import numpy as np
import pytest

from nabla_lite.compiler.ir.dtypes import INT32, INT64, DType
from nabla_lite.compiler.llvm import arithmetic, bits, exponential, trigonometric
from nabla_lite.compiler.llvm.builder import Function, Module
from nabla_lite.compiler.llvm.casts import cast
from nabla_lite.compiler.llvm.memory import Pointer
from nabla_lite.compiler.llvm.values import Value, count
from simulated_gpu.testing import assert_same_bits, run_kernel

COUNT = 1024
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


@functools.cache
def nvptx():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine("sm_80", "+ptx80")


def write_map(functions, dtype, lanes, on_gpu):
    """A kernel that puts each function of x and y in a row of its own, and the dtypes of those rows."""
    code = Function(Module(), "map", "ptx_kernel void" if on_gpu else "void", "ptr %x, ptr %y, ptr %out")

    def body(first):
        x, y = ((Pointer(code, name, DType.of(dtype)) + first).load(lanes) for name in ("%x", "%y"))
        results = [function(x, y) for function in functions]
        for row, result in enumerate(results):
            ((Pointer(code, "%out", INT64) + row * COUNT).viewed_as(result.dtype) + first).store(result)
        return [result.dtype for result in results]

    if on_gpu:
        dtypes = body(cast(Value(code, code.call("i32", "llvm.nvvm.read.ptx.sreg.tid.x"), INT32), INT64) * lanes)
    else:
        with count(code, COUNT, lanes) as first:
            dtypes = body(first)
    code.do("ret void")
    return llvm.parse_assembly(str(code.module)), dtypes


def on_the_cpu(functions, x, y):
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=0, jit=True
    )
    out = np.zeros((len(functions), COUNT), np.int64)
    with llvm.create_mcjit_compiler(write_map(functions, x.dtype, 1, on_gpu=False)[0], machine) as engine:
        engine.finalize_object()
        native = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(engine.get_function_address("map"))
        native(x.ctypes.data, y.ctypes.data, out.ctypes.data)
    return out


def compare(functions, x, y, lanes):
    module, dtypes = write_map(functions, x.dtype, lanes, on_gpu=True)
    module.triple, module.data_layout = nvptx().triple, str(nvptx().target_data)
    passes = llvm.create_pass_builder(nvptx(), llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    expected = on_the_cpu(functions, x, y)
    *_, got = run_kernel(nvptx().emit_assembly(module), "map", 1, COUNT // lanes, x, y, np.zeros_like(expected))
    for row, dtype in enumerate(dtypes):
        assert_same_bits(got[row].view(dtype)[:COUNT], expected[row].view(dtype)[:COUNT], f"function {row}")


def samples(rng, dtype):
    """Any bits at all, small numbers, and the edges, in a random order."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(COUNT) < 0.5
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = np.array([0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal], dtype)
        small = rng.normal(0, 5, COUNT).astype(dtype)
    else:
        edges = np.array([0, 1, 2, np.iinfo(dtype).max // 2 + 2, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        small = rng.integers(-70, 70, COUNT).astype(dtype)
    anything = rng.integers(256, size=COUNT * dtype.itemsize, dtype=np.uint8).view(dtype)
    return rng.choice(np.concatenate([anything, small, rng.choice(edges, COUNT // 2)]), COUNT)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_math_functions(dtype, lanes, rng):
    unary = [exponential.exp, exponential.log, exponential.tanh, exponential.erf, trigonometric.sin, Value.sqrt]
    functions = [lambda x, y, function=function: function(x) for function in unary]
    functions += [exponential.power, arithmetic.maximum, bits.next_after, Value.__truediv__]
    compare(functions, samples(rng, dtype), samples(rng, dtype), lanes)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(dtype, lanes, rng):
    functions = [arithmetic.floor_divide, arithmetic.remainder, arithmetic.minimum, bits.shift_left, bits.shift_right]
    functions += [lambda x, y: arithmetic.floor_divide(x, x.like(7)), lambda x, y: abs(x) * y]
    compare(functions, samples(rng, dtype), samples(rng, dtype), lanes)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_casts(dtype, lanes, rng):
    targets = map(DType.of, ["?", *INTEGERS, "f2", "f4", "f8"])
    x = samples(rng, dtype)
    compare([lambda x, y, target=target: cast(x, target) for target in targets], x, x, lanes)
