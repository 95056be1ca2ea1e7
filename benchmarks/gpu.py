"""Run the device tests on a real GPU, then time the workloads there beside torch.compile and JAX.

It needs no network and no installation of this checkout. Several workloads compile at once, each framework in a process
of its own. While one is timed, all the others are suspended. Results are printed and saved as they come, and whatever
fails or runs out of time is reported.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import selection
from frameworks import PRODUCT
from report import Report, Row
from workers import ROOT, SHARED_GPU, Setting, Worker, alone, last_error, start, stop
from workloads import CEILINGS, WORKLOADS

# The maps, softmax and norms, whose limit is one trip through memory.
STREAMING = ["bias_gelu", "softmax", "layer_norm_grad", "cross_entropy_grad", "adam_update", "option_greeks"]
COPY_TARGET, TORCH_COMPILE_TARGET = 0.85, 1.0
TESTS_SHARE = 0.35  # of the time allowed
LONGEST_COMPILE, LONGEST_TURN, TIME_TO_REPORT = 150, 30, 10  # seconds

MOST_TELLING_TESTS = ["test_gpu_runtime.py", "test_models_gpu.py", "test_random_programs.py", "test_gpu_ops.py"]
NEED_NO_GPU = ["test_cuda_driver.py", "test_gpu_code.py"]


def run(command, seconds, folder, **streams):
    """The exit status of a Python command, or None if it ran out of time. It is then interrupted, and reports."""
    process = start(command, folder / "cache", SHARED_GPU, **streams)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(TIME_TO_REPORT)
        return None
    finally:
        stop(process)


def require_gpu(folder):
    with tempfile.TemporaryFile("w+") as log:
        if run(["-c", "import nabla_lite; nabla_lite.cuda.synchronize()"], 60, folder, stderr=log) != 0:
            log.seek(0)
            sys.exit(f"cannot use a GPU: {last_error(log.read())}")


def device_test_files():
    files = [path for path in sorted(ROOT.glob("tests/*/**/test_*.py")) if path.parent.name != "simulated_gpu"]
    first = [path for name in MOST_TELLING_TESTS for path in files if path.name == name]
    others = (path for path in files if path.name not in NEED_NO_GPU and b"cuda" in path.read_bytes())
    return list(dict.fromkeys([*first, *others]))


def run_tests(seconds, folder):
    options = ["--real-gpu", "-n", "logical", "--maxschedchunk", "2", "-q", "--tb=short", "--durations", "5"]
    status = run(["-m", "pytest", *options, "-k", "cuda or gpu", *device_test_files()], seconds, folder)
    return {0: "passed", None: f"FAILED to end in {seconds:.0f} s"}.get(status, "FAILED")


def measure(name, frameworks, setting):
    if time.monotonic() > setting.deadline:
        return Row({}, {PRODUCT: {"failure": "out of time"}})
    compiled_by = time.monotonic() + LONGEST_COMPILE
    with contextlib.ExitStack() as stack:
        rivals = {x: stack.enter_context(Worker(name, x, setting)) for x in frameworks}
        for worker in rivals.values():
            worker.send("first")
        with Worker(name, "reference", setting) as reference:
            reference.ask("expect", deadline=compiled_by)
        for framework, worker in rivals.items():
            worker.receive(compiled_by)
            with alone(worker):
                worker.ask("steady", *["kernels"] * (framework == PRODUCT), deadline=time.monotonic() + LONGEST_TURN)
            with worker:
                worker.ask("error")  # last, to check the replays that were timed
    (setting.folder / f"{name}.npz").unlink(missing_ok=True)
    return Row(reference.figures, {framework: worker.figures for framework, worker in rivals.items()})


def against_targets(report):
    def verdict(value, target):
        return "met" if value >= target else "MISSED" if value > 0 else "not measured"

    yield f"targets: {COPY_TARGET:.0%} of a copy's bandwidth, and {TORCH_COMPILE_TARGET:g}x torch.compile's speed"
    for name, row in report.rows.items():
        if WORKLOADS[name].group in ("fused", "small"):
            ratio, share = row.speedup(["torch_compile"]), report.share(name, "bytes")
            bandwidth = f"{share:6.0%} of a copy: {verdict(share, COPY_TARGET)}" if name in STREAMING else ""
            yield f"{name:20}{ratio:6.2f}x torch.compile: {verdict(ratio, TORCH_COMPILE_TARGET):13}{bandwidth}".rstrip()


def main():
    parser = selection.parser_for(__doc__, "large", ["torch_compile", "jax"])
    parser.add_argument("--seconds", type=float, default=560, help="for the whole run (default: %(default)s)")
    parser.add_argument("--no-tests", action="store_true", help="only time the workloads")
    parser.add_argument("--at-once", type=int, default=os.cpu_count() // 2, help="workloads that compile together")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries this script without a GPU")
    options = parser.parse_args()
    names, at_once = selection.chosen(options), max(1, options.at_once)

    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(options.device, options.size, Path(folder), time.monotonic() + options.seconds)
        if options.device == "cuda":
            require_gpu(setting.folder)
        is_testing = options.device == "cuda" and not options.no_tests
        tests = run_tests(TESTS_SHARE * options.seconds, setting.folder) if is_testing else "not run"
        with ThreadPoolExecutor(at_once) as pool:
            ceilings = {name: pool.submit(measure, name, [PRODUCT, "torch_eager"], setting) for name in CEILINGS}
            rows = {pool.submit(measure, x, selection.frameworks_for(x, options.peers), setting): x for x in names}
            report = Report([PRODUCT, *options.peers], {name: row.result() for name, row in ceilings.items()})
            print(report.heading(), flush=True)
            for row in as_completed(rows):
                report.rows[rows[row]] = row.result()
                print(report.line(rows[row]), flush=True)
                report.write(options.json)

    print(*report.summary(), *against_targets(report), sep="\n")
    print(f"First calls shared the machine with other compilers, and waited for timings.\ndevice tests: {tests}")
    return 1 if report.faults() or tests.startswith("FAILED") else 0


if __name__ == "__main__":
    sys.exit(main())
