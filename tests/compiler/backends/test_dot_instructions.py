"""Each CPU's instructions for narrow products.

Where this CPU lacks one, the kernel runs with a model in its place, written from the architecture's manual.
"""

import re

import numpy as np
import pytest
from helpers import assert_same, typical

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu.backend import Cpu, host
from nabla_lite.compiler.pipeline import build_program
from nabla_lite.runtime import executable

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = "+avx,+avx2,+fma,+f16c"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512vnni,+avx512bf16"


@pytest.mark.parametrize(
    ("target", "weights", "instruction"),
    [
        (Cpu(X86, "haswell", AVX2), "float16", "vcvtph2ps"),
        (Cpu(X86, "haswell", AVX2), "int8", "vpmaddwd"),
        (Cpu(X86, "alderlake", f"{AVX2},+avxvnni"), "int8", "vpdpwssd"),
        (Cpu(X86, "sapphirerapids", AVX512), "int8", "vpdpwssd"),
        (Cpu(X86, "znver4", AVX512), "bfloat16", "vdpbf16ps"),
        (Cpu(ARM, "cortex-a72", "+neon"), "int8", "smlal"),
        (Cpu(ARM, "neoverse-n1", "+neon,+dotprod"), "int8", "sdot"),
    ],
)
def test_the_instruction_is_used(target, weights, instruction):
    layer, x = nb.nn.Linear(256, 64, bias=False), nb.ones(1, 256)
    layer, x = (nb.nn.quantize(layer), x) if weights == "int8" else (layer.to(weights), x.astype(weights))
    graph = nb.jit(layer.requires_grad_(False))._subject((x,), {}).graph
    kernels = build_program(graph, target).kernels
    assert instruction in "".join(target.assembly(target.generate(kernel).llvm_ir()) for kernel in kernels)


def every(step, start, lanes):
    return f"<{lanes} x i32> <{', '.join(f'i32 {start + step * n}' for n in range(lanes))}>"


def sdot():
    lines = [f"%{x}.wide = sext <16 x i8> %{x} to <16 x i32>" for x in "ab"]
    lines += ["%products = mul <16 x i32> %a.wide, %b.wide"]
    for n in range(4):
        lines += [f"%part{n} = shufflevector <16 x i32> %products, <16 x i32> poison, {every(4, n, 4)}"]
        lines += [f"%sum{n + 1} = add <4 x i32> %sum{n}, %part{n}"]
    return "<4 x i32>", "<4 x i32> %sum0, <16 x i8> %a, <16 x i8> %b", [*lines, "ret <4 x i32> %sum4"]


def dpbf16ps():
    words, floats = "<16 x i32>", "<16 x float>"

    def flushed(name, bits):
        yield f"{name}.exponent = and {words} {bits}, splat (i32 {0xFF << 23})"
        yield f"{name}.is_tiny = icmp eq {words} {name}.exponent, zeroinitializer"
        yield f"{name}.sign = and {words} {bits}, splat (i32 {-(2**31)})"
        yield f"{name}.kept = select <16 x i1> {name}.is_tiny, {words} {name}.sign, {words} {bits}"
        yield f"{name} = bitcast {words} {name}.kept to {floats}"

    lines = [f"%{x}.pairs = bitcast <32 x bfloat> %{x} to {words}" for x in "ab"]
    lines += [f"%given.bits = bitcast {floats} %given to {words}", *flushed("%sum0", "%given.bits")]
    for n, (pick, operand) in enumerate([("and", -(2**16)), ("shl", 16)]):  # the odd one first
        for x in "ab":
            lines += [
                f"%{x}{n}.bits = {pick} {words} %{x}.pairs, splat (i32 {operand})",
                *flushed(f"%{x}{n}", f"%{x}{n}.bits"),
            ]
        lines += [f"%fused{n} = call {floats} @llvm.fmuladd.v16f32({floats} %a{n}, {floats} %b{n}, {floats} %sum{n})"]
        lines += [
            f"%fused{n}.bits = bitcast {floats} %fused{n} to {words}",
            *flushed(f"%sum{n + 1}", f"%fused{n}.bits"),
        ]
    return floats, f"{floats} %given, <32 x bfloat> %a, <32 x bfloat> %b", [*lines, f"ret {floats} %sum2"]


MODELS = {
    "dotprod": (16, "llvm.aarch64.neon.sdot.v4i32.v16i8", sdot),
    "avx512bf16": (64, "llvm.x86.avx512bf16.dpbf16ps.512", dpbf16ps),
}


def with_a_model_of(feature):
    """This CPU, and the kernels that have called the model."""
    (width, intrinsic, model), callers = MODELS[feature], []

    class Modelled(Cpu):
        vector_bytes = width

        def has(self, name):
            return name == feature or (name not in MODELS and super().has(name))

        def machine_code(self, llvm_ir, as_object=True):
            returns, parameters, lines = model()
            definition = "\n".join([f"define internal {returns} @model({parameters}) {{", *lines, "}"])
            llvm_ir, count = re.subn(rf"declare .* @{intrinsic}\(.*", definition, llvm_ir)
            callers.extend([llvm_ir] * count)
            return super().machine_code(llvm_ir.replace(intrinsic, "model"), as_object)

    real = host()
    return Modelled(real.triple, real.cpu, real.features), callers


@pytest.fixture(params=["modelled", "as it is"])
def cpu_with(request, monkeypatch):
    def choose(feature):
        target, callers = with_a_model_of(feature)
        monkeypatch.setattr(executable, "host", lambda: target)
        called.append(callers)

    called = []
    yield choose if request.param == "modelled" else lambda feature: None
    assert all(called)


@pytest.mark.parametrize("left", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("rows", [1, 4])
def test_integer_products_are_exact(cpu_with, left, rows, rng):
    cpu_with("dotprod")
    x, w = (
        rng.choice([limits.min, limits.max, 0, 1, *rng.integers(limits.min, limits.max, 8)], shape).astype(limits.dtype)
        for limits, shape in [(np.iinfo(left), (rows, 288)), (np.iinfo("int8"), (67, 288))]
    )
    w *= rng.random(w.shape) < 0.012  # so that float32 holds every sum
    w[0], w[1] = np.eye(288, dtype="int8")[[5, 77]] * np.int8([[-128], [127]])
    wanted = x.astype(float) @ w.astype(float).T
    is_held = abs(x.astype(float)) @ abs(w.astype(float)).T < 2**24
    got = nb.jit(lambda x, w: x.float() @ w.float().T)(x, w).numpy()
    assert is_held.mean() > 0.8
    np.testing.assert_array_equal(got[is_held], wanted[is_held])


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_layer(cpu_with, bits, rng):
    layer, x = nb.nn.quantize(nb.nn.Linear(300, 70, bias=False), bits), rng.standard_normal((2, 300)).astype("float32")
    scale = abs(x).max(-1, keepdims=True) / np.float32(32767)
    wanted = (np.round(x / scale).astype(float) @ layer.weight.numpy().astype(float).T * scale).astype("float32")
    cpu_with("dotprod")
    assert_same(nb.jit(layer)(x), wanted, terms=typical(wanted))


@pytest.mark.parametrize(("rows", "depth"), [(1, 256), (4, 299)])
def test_bfloat16_products_keep_their_subnormal_numbers(cpu_with, rows, depth, rng):
    cpu_with("avx512bf16")
    product = nb.jit(lambda x, w: x.float() @ w.float().T)
    x, w = rng.uniform(1, 2, (rows, depth)), rng.uniform(1, 2, (72, depth))
    by_column = 2.0 ** np.array([0, 0, 0, 0, 0, -130, 0, 0, -130] * 8)[:, None]
    scales = [(1, 1), (2.0**100, by_column), (2.0**-130, 2.0**100), (2.0**-66, 2.0**-66), (np.inf, by_column), (0, 1)]
    for left, right in scales:
        a, b = (x * left).astype(nb.bfloat16), (w * right).astype(nb.bfloat16)
        wanted = (a.astype(float) @ b.astype(float).T).astype("float32")
        assert_same(product(a, b), wanted, slack=10)

    # A subnormal number that gives half of an otherwise ordinary sum
    x[:], w[:], x[:, 3], w[:, 3], x[:, 8], w[:, 8] = 0, 0, 2.0**120, 2.0**-130, 1, 2.0**-10
    for a, b in [(x, w), (w[:rows], x[[0] * 72])]:
        assert np.all(product(a.astype(nb.bfloat16), b.astype(nb.bfloat16)).numpy() == 2.0**-9)
