"""`profile`, the progress of a long compile, and `python -m nabla_lite`."""

import json
import os
import subprocess
import sys
import threading

import pytest
from helpers import ROOT, counting, line_of, on_a_terminal, python

import nabla_lite as nb
from nabla_lite.runtime import profiling


def two_kernels(x):
    product = x @ x
    return nb.argsort(product)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_launch_is_counted_with_its_line_and_work(device):
    function, x = nb.jit(two_kernels), nb.ones(32, 32, device=device).realize()
    for _ in range(5):  # far enough to have a shortcut, or a CUDA graph
        expected = function(x).tolist()
    with nb.profile() as report, counting() as grown:
        assert [function(x).tolist() for _ in range(3)] == [expected] * 3
    function(x)
    (product,) = (kernel for kernel in report.kernels if "matmul" in kernel.operations)
    assert (product.program, product.number, product.source) == ("two_kernels", 0, line_of(two_kernels, "x @ x"))
    assert (product.calls, product.flops) == (3, 3 * 2 * 32**3)
    assert product.bytes == 3 * 4 * x.size * 2
    assert (sum(kernel.calls for kernel in report.kernels), report.compile_seconds) == (grown["launched"], 0)
    assert all(piece in str(report) for piece in ("GB/s", "GFLOP/s", "two_kernels 0", product.source))


def test_the_timeline_has_compiles_and_kernels_in_order(tmp_path):
    x = nb.ones(64, 64).realize()
    with nb.profile() as report:
        nb.jit(two_kernels)(x)
    report.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["trace two_kernels", "compile two_kernels", "matmul", "argsort"]
    assert {(event["ph"], event["pid"]) for event in events} == {("X", os.getpid())}
    edges = [0, *(edge for event in events for edge in (event["ts"], event["ts"] + event["dur"])), 1e6 * report.seconds]
    assert edges == sorted(edges)
    assert 1e6 * report.compile_seconds == pytest.approx(events[0]["dur"] + events[1]["dur"])
    assert "and 1 more" in report.table(limit=1)


def test_totals_go_on_past_the_timelines_limit(monkeypatch):
    monkeypatch.setattr(profiling, "MOST_EVENTS", 100)
    xs = nb.ones(30_000).realize()
    with nb.profile() as report:
        assert nb.scan(lambda total, x: (total + nb.sqrt(x), None), nb.zeros(5000), xs)[0][0].item() == 30_000
    assert max(kernel.calls for kernel in report.kernels) == 30_000
    assert len(report._recording.timeline) == 100


def test_equal_lazy_programs_keep_their_own_lines_and_threads_are_seen():
    x = nb.ones(100).realize()

    def work():
        (first := nb.cos(x)).realize()
        (second := nb.cos(x)).realize()
        return first, second

    work()
    with nb.profile() as outer, nb.profile() as inner:
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert {kernel.source for kernel in inner.kernels} == {line_of(work, "first :="), line_of(work, "second :=")}
    assert outer.kernels == inner.kernels


def test_a_call_to_python_is_not_a_kernel(capsys):
    x = nb.ones(2).realize()
    with nb.profile() as report:
        nb.jit(lambda x: (nb.debug_print("{}", x), nb.cos(x))[1])(x)
    assert ("cos" in str(report), capsys.readouterr().out) == (True, "[1. 1.]\n")


def test_an_empty_profile_says_why():
    with nb.profile() as report:
        nb.exp(nb.ones(3))
    assert "realize()" in str(report)


def test_a_long_compile_shows_progress_on_a_terminal_only(capfd):
    source = """
    import sys, time
    from nabla_lite.runtime import progress, disk_cache
    nb.jit(nb.exp)(nb.ones(3))
    progress._SILENT_SECONDS, compile, sys.stderr = 0.05, disk_cache.write, sys.stdout
    disk_cache.write = lambda *kernel: time.sleep(0.15) or compile(*kernel)
    def slow(x): return nb.sort(nb.sort(x) * x)
    nb.jit(slow)(nb.ones(3))
    """
    shown = on_a_terminal(source)
    assert all(piece in shown for piece in ("compiling slow", "2/2", "kernels"))
    assert ("compiling exp" in shown, python(source)) == (False, "")


def command(*arguments, **environment):
    env = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        [sys.executable, "-m", "nabla_lite", *arguments], cwd=ROOT, env=env, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def test_the_command_reports_and_clears_only_kernels(tmp_path):
    python("nb.exp(nb.ones(3)).realize()", NABLA_LITE_CACHE_DIR=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    status, text = command(NABLA_LITE_CACHE_DIR=tmp_path, NABLA_LITE_NUM_THREADS=3)
    assert status == 0
    for piece in (nb.__version__, "numba 0.", "-bit vectors", "threads     3", "GPU  ", f"{tmp_path}: 3 files"):
        assert piece in text
    assert command("--clear-cache", NABLA_LITE_CACHE_DIR=tmp_path) == (0, f"deleted 3 files from {tmp_path}\n")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    assert "is not used" in command(NABLA_LITE_CACHE_DIR=tmp_path / "notes.txt")[1]
    status, text = command(NABLA_LITE_NUM_THREADS="many")
    assert (status, text.startswith("error: NABLA_LITE_NUM_THREADS")) == (1, True)
