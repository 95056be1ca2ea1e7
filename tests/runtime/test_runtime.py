"""Caches, threads, buffers and other CPUs. Many of these need a process of their own."""

import os
import platform
import re
import sys
import threading

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers import ROOT, counting, numpy_backend, python, softmax

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu.backend import Cpu, host
from nabla_lite.compiler.backends.cpu.kernel import CpuKernel
from nabla_lite.compiler.pipeline import build_program
from nabla_lite.runtime import buffers, threads
from nabla_lite.runtime.launcher import launcher_ir

WORK = """
    import hashlib, sys
    rng = np.random.default_rng(0)
    x, w = (nb.tensor(rng.standard_normal(shape, np.float32)) for shape in [(3001, 301), (301, 203)])
    rows = rng.integers(3001, size=5000)
    step = nb.jit(nb.value_and_grad(lambda x, w: nb.tanh((x[rows] - x.mean(0)) @ w).sum(), (0, 1)))
    def digest():
        value, slopes = step(x, w)
        return hashlib.sha256(b"".join(t.numpy().tobytes() for t in (value, *slopes))).hexdigest()
"""
REPORT = (
    WORK
    + "    print(digest(), nb.stats().compiled, nb.stats().loaded, any('machine_code' in name for name in sys.modules))"
)


def test_a_second_process_compiles_nothing_and_a_damaged_entry_is_rebuilt(tmp_path):
    cache = tmp_path / "new" / "cache"
    digest, compiled, loaded, _ = python(REPORT, NABLA_LITE_CACHE_DIR=cache).split()
    assert (int(compiled) > 0, loaded) == (True, "0")
    assert os.name != "posix" or cache.stat().st_mode & 0o777 == 0o700
    assert python(REPORT, NABLA_LITE_CACHE_DIR=cache).split() == [digest, "0", compiled, "False"]
    for number, entry in enumerate(cache.iterdir()):
        content = entry.read_bytes()
        entry.write_bytes([b"", content[:-9], content[:200] + b"\xff" * 8 + content[208:]][number % 3])
    assert python(REPORT, NABLA_LITE_CACHE_DIR=cache).split() == [digest, compiled, "0", "True"]


def test_an_unusable_cache_folder_warns_once_and_work_goes_on(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NABLA_LITE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(RuntimeWarning, match="NABLA_LITE_CACHE_DIR") as caught:
        assert [(nb.ones(n) * 2).sum().item() for n in (1237, 1249)] == [2474, 2498]
    assert len(caught) == 1


def test_the_same_bits_with_any_number_of_threads():
    digests = python(WORK + "    for n in (1, 2, 3, 8, 2): nb.set_num_threads(n); print(digest(), digest())").split()
    assert (len(digests), len(set(digests))) == (10, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_take_a_share_and_then_sleep():
    source = """
    import glob, time
    def ticks():
        return {path: sum(map(int, open(path).read().split()[13:15])) for path in glob.glob("/proc/self/task/*/stat")}
    others = ticks()
    digest()
    start = time.monotonic()
    for _ in range(100):
        step(x, w)
        if time.monotonic() > start + 10:  # under emulation
            break
    time.sleep(0.5)
    busy = {path: used for path, used in ticks().items() if path not in others}
    time.sleep(0.5)
    print(len(busy), min(busy.values()) > 0, all(ticks()[path] == used for path, used in busy.items()))
    """
    assert python(WORK + source, NABLA_LITE_NUM_THREADS=3) == "2 True True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_compute():
    source = """
    import os
    expected = digest()
    if not (child := os.fork()):
        os._exit(int(digest() != expected or (x * 3.0).max().item() != x.max().numpy() * 3))
    print(os.waitpid(child, 0)[1], digest() == expected)
    """
    assert python(WORK + source, NABLA_LITE_NUM_THREADS=2) == "0 True"


def test_python_threads_can_trace_compile_and_call_at_once(rng):
    w, results = nb.tensor(rng.standard_normal((200, 200))), {}
    shared, layer = nb.exp(w), nb.jit(lambda x: softmax(x @ w))

    def work(number):
        x = np.full((100 + number % 2, 200), number / 10)
        results[number] = x, [layer(x) for _ in range(20)], (shared * number).sum().item()

    workers = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    for number in range(6):
        x, outputs, total = results[number]
        assert all(np.array_equal(output, layer(x)) for output in outputs)
        assert total == pytest.approx(np.exp(w.numpy()).sum() * number)


def test_a_program_is_one_native_call(rng, monkeypatch):
    x = rng.standard_normal((300, 300))
    function = nb.jit(lambda x: (x @ x @ x)[x.argmax(0)].sum())
    pool, calls = threads.pool(), []
    native = pool.run
    monkeypatch.setattr(pool, "run", lambda call: calls.append(1) or native(call))
    with counting() as grown:
        function(x)
    assert (len(calls), grown["launched"] > 1) == (1, True)


def test_steady_calls_take_no_fresh_memory(monkeypatch):
    function, x = nb.jit(lambda x: nb.tanh(x @ x) @ x), nb.ones(300, 300)
    function(x)
    monkeypatch.setattr(buffers, "_fresh", None)
    for _ in range(5):
        assert function(x).realize().shape == (300, 300)


def test_the_numpy_backend_launches_no_kernel():
    with numpy_backend(), counting() as grown:
        assert (nb.jit(softmax)(nb.zeros(4)) + 1).tolist() == [1.25] * 4
    assert grown["launched"] == grown["compiled"] == 0


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(ValueError, match="not 0"):
        nb.set_num_threads(0)
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setenv("NABLA_LITE_NUM_THREADS", "many")
    with pytest.raises(ValueError, match=r"NABLA_LITE_NUM_THREADS.*'many'"):
        threads.thread_count()
    monkeypatch.setenv("NABLA_LITE_BACKEND", "gpu")
    with pytest.raises(ValueError, match=r"NABLA_LITE_BACKEND.*'gpu'"):
        (nb.ones(1) + 1).realize()


def test_importing_loads_neither_numba_nor_llvm():
    assert python("import sys; print({'numba', 'llvmlite.binding'} & set(sys.modules))") == "set()"


x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for other x86 CPUs")


@x86_only
@pytest.mark.parametrize(
    ("cpu", "features", "register"),
    [("x86-64", "+sse2", "xmm"), ("haswell", "+avx,+avx2,+fma", "ymm"), ("skylake-avx512", "+avx,+avx512f", "zmm")],
)
def test_vectors_have_the_width_of_the_cpu(cpu, features, register):
    target = Cpu(host().triple, cpu, features)
    graph = nb.jit(lambda x: softmax(nb.tanh(x @ x)))._subject([nb.ones(100, 100)], {}).graph
    (kernel,) = build_program(graph, target).kernels
    text = target.assembly(CpuKernel(kernel, target).llvm_ir())
    assert max(name for name in ("xmm", "ymm", "zmm") if name in text) == register


@x86_only
def test_numbas_variables_choose_an_older_cpu(monkeypatch):
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert host.__wrapped__().vector_bytes == 16
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx,+avx2")
    assert host.__wrapped__().vector_bytes == 32


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+fma,+avx512f", r"vfmadd\w+ps.*zmm"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", r"fmla\s+v\d+\.4s"),
    ],
)
def test_a_training_step_compiles_for_other_cpus(triple, cpu, features, instruction):
    def loss(q, w, image):
        mixed = nb.nn.functional.scaled_dot_product_attention(q, nb.tanh(q @ w), q, is_causal=True)
        return nb.sort(mixed).log().sum() + nb.nn.functional.conv2d(image, image[:, :, :3, :3]).cumsum(1).max()

    graph = (
        nb.jit(nb.grad(loss, (0, 1, 2)))._subject([nb.ones(8, 203, 9), nb.ones(9, 9), nb.ones(4, 3, 9, 9)], {}).graph
    )
    target = Cpu(triple, cpu, features)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features)
    sources = [CpuKernel(kernel, target).llvm_ir() for kernel in build_program(graph, target).kernels]
    text = "".join(machine.emit_assembly(llvm.parse_assembly(source)) for source in (*sources, launcher_ir(target)))
    assert re.search(instruction, text)


@x86_only
@pytest.mark.parametrize(
    ("choice", "width"),
    [("backend.Cpu(real.triple, 'x86-64', '+sse2')", 16), ("Wide(real.triple, real.cpu, real.features)", 64)],
)
def test_random_programs_at_other_vector_widths(choice, width):
    """The oldest x86 is really built and run. AVX-512's loops and tiles run on whatever vectors this CPU has."""
    source = f"""
    import sys
    sys.path.insert(0, {str(ROOT / "tests")!r})
    from nabla_lite.compiler.backends.cpu import backend
    from nabla_lite.runtime import executable
    from fuzzing.runs import run_programs
    class Wide(backend.Cpu):
        vector_bytes = 64
    real = backend.host()
    other = {choice}
    executable.host = lambda: other
    run_programs(9, 60, ["apart", "miniature"])
    print(other.vector_bytes)
    """
    assert python(source, timeout=600) == str(width)


def test_the_number_of_threads_can_change_whether_workers_are_awake_or_asleep():
    source = """
        import time
        x, total = nb.ones(2**20).realize(), nb.jit(lambda x: nb.exp(x - 1).sum())
        for turn in range(40):
            nb.set_num_threads(2 + turn % 3)
            assert total(x).item() == 2**20
            time.sleep(0.002 * (turn % 2))
        print("done")
    """
    assert python(source) == "done"
