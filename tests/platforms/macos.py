"""`make test-macos`: every kernel of the op table compiles for Apple's chips, and needs only what macOS has."""

import lief
import pytest
from op_table import OPS

import nabla_lite as nb
from nabla_lite.compiler import scipy_symbols
from nabla_lite.compiler.backends.cpu.backend import Cpu
from nabla_lite.compiler.pipeline import build_program
from nabla_lite.runtime.launcher import launcher_ir

MAC = Cpu("arm64-apple-darwin23.0.0", "apple-m1", "")
UNDEFINED, EXPORTED = 0x1, 0xF  # N_EXT, and N_SECT with it
IN_LIBSYSTEM = {"_memcpy", "_memmove", "_memset", "_bzero", "___chkstk_darwin"}


def check_symbols(llvm_ir, exports):
    image = MAC.machine_code(llvm_ir)
    binary = lief.MachO.parse(image).at(0)
    assert binary.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64
    undefined, exported = ({x.name for x in binary.symbols if x.raw_type == kind} for kind in (UNDEFINED, EXPORTED))
    assert exported == {f"_{name}" for name in exports}
    assert undefined <= IN_LIBSYSTEM | {f"_{name}" for name in scipy_symbols.imports_of(image)}


def check_program(function, arrays):
    graph = nb.jit(function)._subject(list(map(nb.tensor, arrays)), {}).graph
    for kernel in build_program(graph, MAC).kernels:
        check_symbols(MAC.generate(kernel).llvm_ir(), ["kernel"])


@pytest.mark.parametrize("op", OPS, ids=[op.name for op in OPS])
def test_the_op_table(op, rng):
    for shapes, dtype in [*((x, op.dtypes[0]) for x in op.shapes), *((op.shapes[0], x) for x in op.dtypes[1:])]:
        check_program(op.function, op.arguments(rng, shapes, dtype))
    if op.differentiable:
        check_program(nb.grad(lambda *xs: op.function(*xs).sum()), op.arguments(rng, op.shapes[0], "float32"))


def test_halves_lapack_and_fourier_transforms(rng):
    def function(x):
        return x.bfloat16().exp() @ x.bfloat16(), nb.linalg.cholesky(x), nb.fft.fft(x)

    check_program(function, [rng.standard_normal((40, 40))])


def test_the_launcher_reads_a_counter_that_programs_may():
    check_symbols(launcher_ir(MAC), ["run", "run_on_team", "work", "stop", "ticks"])
    assert "CNTVCT_EL0" in MAC.assembly(launcher_ir(MAC))


def test_a_missing_symbol_would_show():
    with pytest.raises(AssertionError, match="_absent"):
        check_symbols("declare void @absent()\ndefine void @kernel() {\ncall void @absent()\nret void\n}", ["kernel"])
