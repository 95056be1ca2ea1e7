"""The layers over the CUDA driver and cuBLAS, on the simulated GPU; and how strict that simulation is."""

import gc
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from simulated_gpu import Fault, machine
from simulated_gpu import driver as cuda
from simulated_gpu.testing import fixture_ptx, from_device, simulated_device, to_device

from nabla_lite.compiler.ir import DType
from nabla_lite.runtime.cuda import bindings, cublas, driver
from nabla_lite.runtime.cuda.cublas import Matrix, blas
from nabla_lite.runtime.cuda.errors import CudaError, GPUDisabledException
from nabla_lite.runtime.cuda.graphs import Graph

F4, F8 = DType.of("f4"), DType.of("f8")


@pytest.fixture
def device():
    yield simulated_device()
    assert machine.gpu is None, "a context was left current"


class Counter:
    """An int on the device, and a kernel that adds 1 to it."""

    def __init__(self, device):
        self.device, self.address = device, to_device(device, np.zeros(1, "i4"))
        self.module = device.load_module(fixture_ptx("faulty"))
        self.function = device.function(self.module, "shift_in_place")
        self.arguments = driver.Arguments([self.address, 0, 0])

    def add(self):
        self.device.launch(self.function, 1, 1, self.arguments)

    def read(self):
        return int(from_device(self.device, self.address, (), "i4"))


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(timeout=30)


def test_what_is_missing_is_named(device, monkeypatch):
    def disabled(message, ask, owner, name, value):
        with monkeypatch.context() as patch:
            (patch.setitem if isinstance(owner, dict) else patch.setattr)(owner, name, value)
            with pytest.raises(GPUDisabledException, match=message):
                ask()

    def no_library(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    load = bindings.load.__wrapped__
    disabled(r"cuda-bindings.*\[cuda\]", load, bindings, "_import_driver", lambda: __import__("no_such_package"))
    disabled("no NVIDIA driver", load, cuda, "cuInit", no_library)
    disabled("finds no GPU", load, machine, "gpus", [])
    disabled("too old, at CUDA 11", load, machine, "driver_version", 11080)
    disabled("no GPU 1", lambda: driver.device(10), machine, "gpus", machine.gpus[:1])
    disabled(r"capability 7\.5", lambda: driver.Device(0), machine.gpus[0], "capability", (7, 5))
    disabled("nvidia-cublas-cu12", cublas._library.__wrapped__, machine, "driver_version", 12080)


def test_without_the_packages_importing_works_and_install_does_too():
    script = """
import sys, pytest, simulated_gpu
sys.modules["cuda"] = None
from nabla_lite.runtime.cuda import cublas, driver, errors
pytest.raises(errors.GPUDisabledException, driver.device).match("cuda-bindings")
pytest.raises(errors.GPUDisabledException, cublas._library).match("cuBLAS was not found")
simulated_gpu.install()
cublas.blas(driver.device())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_two_devices_keep_apart(device):
    other = driver.device(1)
    assert (driver.device_count(), other.name, other.multiprocessors) == (2, "Simulated GPU", 4)
    assert driver.device(1) is other
    here, there = Counter(device), Counter(other)
    assert [driver.ordinal_of(each.address + 2) for each in (here, there)] == [0, 1]
    with pytest.raises(ValueError, match="not an address"):
        driver.ordinal_of(np.zeros(1).ctypes.data)
    with pytest.raises(CudaError, match="INVALID_HANDLE"):
        other.launch(here.function, 1, 1, there.arguments)
    other.launch(there.function, 1, 1, here.arguments)
    with pytest.raises(Fault, match="not in this device's memory"):
        other.synchronize()


@pytest.mark.parametrize("count", [0, 5, 100_000, 200_000])
def test_the_host_array_is_free_after_an_upload(device, count):
    array, addresses = np.empty(count), []
    for number in range(7):  # enough to go round the staging buffer
        array[:] = number
        addresses.append(to_device(device, array))
    array[:] = -1
    for number, address in enumerate(addresses):
        np.testing.assert_array_equal(from_device(device, address, count, F8), np.full(count, number))
        device.free(address)


def test_copies_and_memset(device):
    source, target = to_device(device, np.arange(6, dtype="u1").reshape(2, 3).T), device.allocate(8)
    device.memset(target, 9, 8)
    device.copy(target + 1, source, 6)
    assert from_device(device, target, 8, "u1").tolist() == [9, 0, 3, 1, 4, 2, 5, 9]
    with pytest.raises(ValueError, match="C-contiguous"):
        device.download(np.empty(8, "u1")[::2], target)
    with pytest.raises(Fault, match="out of bounds"):
        device.copy(target, source, 7)
    with pytest.raises(Fault, match="overlap"):
        device.copy(target + 1, target, 2)
    machine.forget(device.stream, target + 3, 1)
    with pytest.raises(Fault, match="unwritten memory: byte 3"):
        from_device(device, target, 8, "u1")


def test_running_out_of_memory_is_survived(device, monkeypatch):
    gc.collect()
    device.reclaim()  # what other tests left in the pool
    memory = machine.gpus[0].memory
    monkeypatch.setattr(memory, "limit", memory.used + 1000)
    address = device.allocate(600)
    assert device.memory_info() == (400, memory.limit)
    for size in (600, 2**70):
        with pytest.raises(MemoryError, match=f"cannot allocate {size:,} bytes: 400 of"):
            device.allocate(size)
    with pytest.raises(MemoryError):
        cublas.Blas(device)
    device.free(address)
    device.free(device.allocate(1000))


def test_work_is_deferred_and_a_release_waits_for_it(device):
    counter = Counter(device)
    before = machine.kernels_run
    counter.add()
    assert machine.kernels_run == before
    device.unload(counter.module)
    device.free(counter.address)
    assert machine.kernels_run == before + 1
    for misuse, message in [(counter.add, "not a live handle"), (counter.read, "use after free")]:
        with pytest.raises(Fault, match=message):
            misuse()
    with pytest.raises(Fault, match="double free"):
        device.free(counter.address)


def test_the_stand_in_needs_a_context_and_does_not_wait_before_it_frees(device):
    counter = Counter(device)
    counter.add()
    with device:
        assert in_another_thread(lambda: cuda.cuMemAlloc(8)) == (cuda.CUresult.CUDA_ERROR_INVALID_CONTEXT, None)
        cuda.cuMemFree(counter.address)
    with pytest.raises(Fault, match="use after free"):
        device.synchronize()


def test_a_graph_replays_what_it_captured(device):
    first, second = Counter(device), Counter(device)
    graph = Graph(device, first.add)
    first.arguments.values[0] = second.address
    graph.launch()
    graph.launch()
    assert (first.read(), second.read()) == (2, 0)
    graph = Graph(device, lambda: (device.memset(second.address, 0, 4), second.add(), second.add()))
    graph.launch()
    graph.destroy()
    assert second.read() == 2
    with pytest.raises(ValueError, match="destroyed"):
        graph.launch()


def test_a_failed_capture_leaves_the_stream_and_the_graph_usable(device):
    counter, host = Counter(device), np.zeros(1, "i4")
    graph, handles = Graph(device, counter.add), len(machine.objects)
    illegal = [
        lambda: device.allocate(8),
        device.synchronize,
        counter.read,
        lambda: device.upload(counter.address, host),
        lambda: Graph(device, counter.add),
        lambda: device.function(counter.module, "absent"),
        lambda: cuda.cuMemcpyHtoDAsync(counter.address, host.ctypes.data, 4, device.stream),  # its status is ignored
    ]
    for count, work in enumerate(illegal, 1):
        with pytest.raises(CudaError):
            Graph(device, lambda work=work: (counter.add(), work()))
        graph.launch()
        assert counter.read() == count
    assert len(machine.objects) == handles


def test_a_free_during_capture_is_put_off(device):
    first, second = device.allocate(8), device.allocate(8)
    Graph(device, lambda: (device.free(first), in_another_thread(lambda: device.free(second))))
    assert machine.gpus[0].memory.holds(first)
    device.synchronize()
    assert not any(map(machine.gpus[0].memory.holds, (first, second)))


def test_other_threads_stay_out_of_a_capture(device):
    counter = Counter(device)
    with ThreadPoolExecutor(2) as pool:
        captures = pool.map(lambda _: Graph(device, counter.add).destroy(), range(100))
        launches = [counter.add() for _ in range(100)]
        assert len(list(captures)) == len(launches) == counter.read()


@pytest.mark.parametrize("stream", [driver.LEGACY_STREAM, driver.PER_THREAD_STREAM, "own"])
def test_streams_wait_for_each_other(device, stream):
    counter, seen = Counter(device), np.zeros(1, "i4")
    device.synchronize()
    with device:
        stream = int(cuda.cuStreamCreate(1)[1]) if stream == "own" else stream
        cuda.cuMemsetD8Async(counter.address, 7, 1, stream)
        assert counter.read() == 0
        device.wait_for(stream)
        counter.add()
        device.make_wait(stream)
        cuda.cuMemcpyDtoHAsync(seen.ctypes.data, counter.address, 4, stream)
        cuda.cuStreamSynchronize(stream)
    assert seen == 8


def test_timing_waits_for_the_work(device):
    counter, before = Counter(device), machine.kernels_run
    assert 0 < device.time(counter.add) < 5
    assert machine.kernels_run == before + 1


def stored(device, matrices, transposed):
    """With gaps between rows and between matrices, which are never written."""
    matrices = matrices.mT if transposed else matrices
    batch, rows, columns = matrices.shape
    leading, stride = columns + 2, rows * (columns + 2) + 3
    address = device.allocate(batch * stride * matrices.itemsize)
    places = [address + (i * stride + j * leading) * matrices.itemsize for i, j in np.ndindex(batch, rows)]
    for place, row in zip(places, matrices.reshape(-1, columns), strict=True):
        device.upload(place, row)
    return Matrix(address, leading, stride * (batch > 1), transposed), places


@pytest.mark.parametrize("dtype", [F4, F8])
@pytest.mark.parametrize("batches", [(2, 2), (1, 2), (2, 1)])
def test_matmul_in_every_layout_and_under_capture(device, rng, dtype, batches):
    x, y = (
        rng.integers(9, size=(batches[0], 3, 5)).astype(dtype),
        rng.integers(9, size=(batches[1], 5, 4)).astype(dtype),
    )
    matmul = blas(device).matmul
    for flags in itertools.product([False, True], repeat=3):
        (out, rows), (a, _), (b, _) = map(stored, [device] * 3, [x @ y * np.nan, x, y], flags)
        Graph(device, lambda out=out, a=a, b=b: matmul(dtype, out, a, b, 3, 4, 5, batch=2)).launch()
        expected = (x @ y).mT if out.transposed else x @ y
        got = [from_device(device, row, expected.shape[2], dtype) for row in rows]
        np.testing.assert_array_equal(np.reshape(got, expected.shape), expected)


@pytest.mark.parametrize(("options", "expected"), [({}, 1 + 2**-20), ({"tf32": True}, 1)])
def test_tf32_is_only_used_when_asked_for(device, options, expected):
    out, a, b = (Matrix(to_device(device, np.full(1, x, F4)), 0) for x in (0, 1 + 2**-20, 1))
    blas(device).matmul(F4, out, a, b, 1, 1, 1, **options)
    assert from_device(device, out.address, (), F4) == expected


def test_bad_matmuls(device):
    ones, out = Matrix(to_device(device, np.ones(4, F4)), 2), Matrix(device.allocate(16), 2)
    good = {"dtype": F4, "out": out, "a": ones, "b": ones, "m": 2, "n": 2, "k": 2}
    for change, error, message in [
        ({"m": 2**32 + 2}, ValueError, "m is 4,294,967,298"),
        ({"a": ones._replace(leading=2**32 + 2)}, ValueError, "leading is"),
        ({"b": ones._replace(leading=1)}, ValueError, "cannot lie 1 apart"),
        ({"k": 0}, ValueError, "all zeros"),
        ({"batch": 2}, ValueError, "cannot share"),
        ({"dtype": DType.of("i4")}, TypeError, "int32"),
        ({"m": 3}, Fault, "out of bounds"),
        ({"a": out}, Fault, "unwritten"),
        ({"out": ones}, Fault, "overlaps"),
        ({"a": ones._replace(address=ones.address + 2)}, Fault, "misaligned"),
    ]:
        with pytest.raises(error, match=message):
            device.time(lambda change=change: blas(device).matmul(**good | change))


def test_the_stand_in_checks_leading_dimensions(device, monkeypatch):
    monkeypatch.setattr(cublas, "_describe", lambda matrix, *_: (matrix.address, 0, matrix.leading, 0))
    with pytest.raises(CudaError, match="CUBLAS_STATUS_INVALID_VALUE"):
        blas(device).matmul(F4, Matrix(0, 2), Matrix(0, 4), Matrix(0, 3), 2, 3, 4)


def test_work_is_timed_under_a_driver_that_cannot_time_events(device, monkeypatch):
    monkeypatch.setattr(machine, "driver_version", 12010)
    counter, before = Counter(device), machine.kernels_run
    assert device.time(counter.add) > 0
    assert machine.kernels_run == before + 1
