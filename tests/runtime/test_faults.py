"""What happens when the surroundings misbehave: the cache folder, the cores, the memory, or the user's Ctrl-C."""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, python

import nabla_lite as nb
from nabla_lite._tracing import recording
from nabla_lite.compiler.backends.cpu.target import Target
from nabla_lite.runtime import cores, disk_cache, system

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")

SUMS = "print([nb.jit(lambda: (nb.arange(n) * 2).sum())().item() for n in range(50, 60)], nb.stats().loaded)"
RIGHT = str([n * (n - 1) for n in range(50, 60)])
COUNTING_WARNINGS = f"""
    import warnings
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        {SUMS}
    print(*(warning.message for warning in caught), sep="\\n")
"""


def test_several_processes_fill_one_cache(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        printed = list(pool.map(lambda _: python(SUMS, NABLA_LITE_CACHE_DIR=tmp_path), range(3)))
    assert all(text.startswith(RIGHT) for text in printed)
    assert python(SUMS, NABLA_LITE_CACHE_DIR=tmp_path) == f"{RIGHT} 10"


def test_a_writer_that_is_killed_leaves_nothing_that_is_used(tmp_path):
    with pytest.raises(AssertionError):
        python(f"import os\nos.replace = lambda *_: os.kill(os.getpid(), 9)\n{SUMS}", NABLA_LITE_CACHE_DIR=tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    assert python(SUMS, NABLA_LITE_CACHE_DIR=tmp_path) == f"{RIGHT} 0"


def test_an_entry_for_another_cpu_or_version_is_never_read(tmp_path, monkeypatch):
    monkeypatch.setenv("NABLA_LITE_CACHE_DIR", str(tmp_path))
    old, new = (Target("x86_64", "any", features) for features in ("+sse2", "+sse2,+avx2"))
    names = [disk_cache.entry_name("kernel", target) for target in (old, new)]
    monkeypatch.setattr(disk_cache, "_generator_version", lambda: b"another")
    first, *others = [*names, disk_cache.entry_name("kernel", old)]
    disk_cache.write(first, b"code")
    for name in others:
        (tmp_path / name).write_bytes((tmp_path / first).read_bytes())
    assert list(map(disk_cache.read, [first, *others])) == [b"code", None, None]


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path):
    python(SUMS, NABLA_LITE_CACHE_DIR=tmp_path)
    tmp_path.chmod(0o777)
    results, warning = python(COUNTING_WARNINGS, NABLA_LITE_CACHE_DIR=tmp_path).splitlines()
    assert (results, "other users can write" in warning) == (f"{RIGHT} 0", True)


def test_a_full_disk_warns_once_and_is_left_clean(tmp_path):
    limit = "    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    results, warning = python(limit + COUNTING_WARNINGS, NABLA_LITE_CACHE_DIR=tmp_path).splitlines()
    assert (results, "too large" in warning, list(tmp_path.iterdir())) == (f"{RIGHT} 0", True, [])


def test_the_disk_cache_drops_what_was_used_longest_ago_and_nothing_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("NABLA_LITE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    os.utime(tmp_path / "notes.txt", (0, 0))
    names = [f"{number:064x}" for number in (1, 2, 3, 4, 5, 256)]
    for age, name in enumerate(names[:-1]):
        disk_cache.write(name, bytes(1000))
        os.utime(tmp_path / name, (age, age))
    disk_cache.read(names[0])
    disk_cache.write(names[-1], bytes(1000))
    assert {entry.name for entry in tmp_path.iterdir()} == {"notes.txt", names[0], *names[-2:]}


def test_evicted_code_is_unloaded():
    source = """
    import collections, gc
    from nabla_lite._tracing import lazy
    from nabla_lite.runtime import code_cache
    lazy._MOST_PROGRAMS, code_cache._recent = 3, collections.deque(maxlen=3)
    totals = [nb.arange(n).sum().item() == n * (n - 1) // 2 for n in [*range(100, 130), 100]]
    gc.collect()
    print(all(totals), len(code_cache._loaded))
    """
    assert python(source) == "True 4"  # with the launcher


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "30000 100000\n"}, 1),
        ("3:cpu,cpuacct:/unseen\n", {"cpu,cpuacct/cpu.cfs_quota_us": "30\n", "cpu,cpuacct/cpu.cfs_period_us": "10"}, 3),
        ("3:cpu:/\n2:memory:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_threads(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_GROUPS", tmp_path)
    monkeypatch.setattr(system, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "visible_cores", lambda: range(64))
    assert cores.usable_cores() == expected


ENDLESS = """
    import os, signal, threading
    weight = nb.ones(3).realize()

    @nb.jit
    def step(turns):
        _, total = nb.while_loop(lambda s: s[0] < turns, lambda s: (s[0] + 1, nb.sin(s[1])), (nb.tensor(0), weight))
        weight.add_(total * 0 + 1)

    def soon(number):
        threading.Timer(0.3, os.kill, (os.getpid(), number)).start()
"""


@pytest.mark.parametrize("earlier_calls", [1, 6])  # the later calls take the shortcut
def test_ctrl_c_stops_an_endless_loop_and_changes_nothing(earlier_calls):
    source = f"""
    for _ in range({earlier_calls}):
        step(nb.tensor(5))
    soon(signal.SIGINT)
    try:
        step(nb.tensor(2**62))
    except KeyboardInterrupt:
        print(weight.tolist())
    step(nb.tensor(5))
    print(weight.tolist())
    """
    assert python(ENDLESS + source).splitlines() == [str([earlier_calls + n] * 3) for n in (1.0, 2.0)]


def test_a_handler_that_returns_lets_the_loop_go_on():
    source = """
    seen = []
    def handler(*_):
        seen.append(weight.sum().item())
        soon(signal.SIGUSR1) if len(seen) < 3 else sys.exit(print(seen))
    import sys
    signal.signal(signal.SIGUSR1, handler)
    step(nb.tensor(5))
    soon(signal.SIGUSR1)
    step(nb.tensor(2**62))
    """
    assert python(ENDLESS + source) == "[6.0, 6.0, 6.0]"


def test_ctrl_c_stops_a_long_scan():
    source = """
    run = nb.jit(lambda x: nb.scan(lambda x, _: (nb.sin(x), None), x, None, length=2**50)[0])
    nb.ones(1).exp().realize()
    soon(signal.SIGINT)
    try:
        run(weight)
    except KeyboardInterrupt:
        print(weight.sum().item())
    """
    assert python(ENDLESS + source) == "3.0"


def test_the_process_can_end_while_a_daemon_thread_is_in_a_loop():
    source = """
    import time
    step(nb.tensor(5))
    threading.Thread(target=step, args=(nb.tensor(2**62),), daemon=True).start()
    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(0.5)
    slow = Slow()
    time.sleep(0.2)
    print("done")
    """
    assert python(ENDLESS + source) == "done"


def test_too_large_a_tensor_under_a_memory_cap():
    source = """
    import resource
    x = nb.ones(2**15).realize()
    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
    for large in (lambda: x[:, None] * x, lambda: nb.sort(x[:, None] * x)[5].sum()):
        try:
            large().realize()
        except MemoryError:
            print(x.sum().item())
    """
    assert python(source).split() == ["32768.0"] * 2


def test_sorting_and_picking_at_a_high_rank():
    x = nb.tensor([3.0, 1.0, 2.0]).reshape((1,) * 39 + (3,))
    assert nb.grad(lambda x: nb.sort(x)[..., 0].sum())(x).reshape(-1).tolist() == [0, 1, 0]
    assert nb.take_along_axis(x, nb.argsort(x)).reshape(-1).tolist() == [1, 2, 3]


def test_past_the_limits_of_rank_and_of_a_trace(monkeypatch):
    for too_many in (nb.vmap(lambda x: x.reshape((1,) * 64)), lambda x: nb.jacrev(nb.sin)(x[:1].reshape((1,) * 33))):
        with pytest.raises(ValueError, match="limit of 64"):
            too_many(nb.ones(3))
    monkeypatch.setattr(recording, "MOST_TRACED", 1000)
    x = nb.ones(3)
    with pytest.raises(ValueError, match=r"1,000 operations.*nb\.scan"):
        nb.jit(lambda: all(x.add_(1) is x for _ in itertools.count()))()
    assert x.tolist() == [1, 1, 1]


def test_a_name_reaches_no_code_symbol_or_file_name(tmp_path, monkeypatch):
    monkeypatch.setenv("NABLA_LITE_CACHE_DIR", str(tmp_path))
    name = '"odd"\n../<b>odd</b>; call void @odd() {0} %s \\'

    def function(x):
        return nb.tanh(x) * 1.2357

    plain, named = nb.Tensor([0.0, 0.0]), nb.Tensor([0.0, 0.0], name=name)
    expected = [nb.xpr(function, plain, stage=stage) for stage in ("loops", "llvm", "ptx")]
    function.__name__ = name
    assert [nb.xpr(function, named, stage=stage) for stage in ("loops", "llvm", "ptx")] == expected
    jitted = nb.jit(lambda x: (function(x).detach(), x.name))
    assert [(y.tolist(), text) for y, text in map(jitted, [named] * 6)] == [([0, 0], name)] * 6
    assert {len(entry.name) for entry in tmp_path.iterdir()} == {64}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_start_while_threads_are_compiling(tmp_path, method):
    (tmp_path / "work.py").write_text(
        "import nabla_lite as nb\ndef total(n): return (nb.ones(n, 300) @ nb.ones(300, 300)).sum().item() / 300**2"
    )
    source = f"""
    import multiprocessing, sys, warnings
    from concurrent.futures import ThreadPoolExecutor
    warnings.simplefilter("ignore", DeprecationWarning)  # of fork with threads
    sys.path.append({str(tmp_path)!r})
    from work import total
    total(100)
    with ThreadPoolExecutor(2) as threads:
        own = threads.map(total, range(50, 62))
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print(pool.map(total, [100, 7, 8]), list(own) == list(range(50, 62)))
    """
    assert python(source, NABLA_LITE_CACHE_DIR=tmp_path / "cache", NABLA_LITE_NUM_THREADS=2) == "[100.0, 7.0, 8.0] True"


def test_many_threads_on_one_core():
    source = """
    import os
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    step, x = nb.jit(lambda x: nb.softmax(x) @ x), nb.ones(256, 256)
    print({step(x).numpy().sum().item() for _ in range(300)})
    """
    assert python(source, NABLA_LITE_NUM_THREADS=64) == "{65536.0}"


@pytest.mark.parametrize(
    "loop",
    [
        "nb.while_loop(lambda c: c[0] < turns, lambda c: (c[0] + 1, nb.sin(c[1])), (nb.tensor(0), s))[1]",
        "nb.cond(turns > 5, lambda: nb.scan(lambda c, _: (nb.sin(c), None), s, length=2**50)[0], lambda: s)",
    ],
)
@pytest.mark.parametrize(("earlier_calls", "device"), [(1, "cpu"), (6, "cpu"), (1, "cuda")])
def test_ctrl_c_stops_a_loop_that_follows_an_update(loop, earlier_calls, device):
    source = f"""
    import sys
    sys.path.append({str(ROOT / "tests")!r})
    import simulated_gpu
    simulated_gpu.install()
    s = nb.zeros(64, device={device!r}).realize()

    @nb.jit
    def update_then_loop(turns):
        s.add_(1)
        return {loop}

    for _ in range({earlier_calls}):
        update_then_loop(nb.tensor(2))
    soon(signal.SIGINT)
    try:
        update_then_loop(nb.tensor(2**62))
    except KeyboardInterrupt:
        print(set(s.tolist()))
    """
    assert python(ENDLESS + source) == str({float(earlier_calls)})


def test_kernels_load_however_the_address_space_is_cut_up():
    source = """
    import mmap
    kept = []
    for n in range(60):
        kept.append(mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE, 0))  # no access, so it takes no memory
        kept += [mmap.mmap(-1, 4096) for _ in range(n % 3)]
        np.testing.assert_allclose(nb.exp(nb.tensor(np.ones(100 + n, "f"))), np.e, rtol=1e-6)
    """
    python(source, NABLA_LITE_VERIFY=0)


def test_a_folder_of_another_user_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("NABLA_LITE_CACHE_DIR", str(tmp_path))
    real = type(tmp_path).stat
    theirs = os.stat_result((0o40755, 0, 0, 0, os.geteuid() + 1, 0, 0, 0, 0, 0))
    monkeypatch.setattr(type(tmp_path), "stat", lambda path, **how: theirs if path == tmp_path else real(path, **how))
    with pytest.warns(RuntimeWarning, match="belongs to another user.*NABLA_LITE_CACHE_DIR"):
        disk_cache.write("1" * 64, b"code")
