"""Run the device tests on a real GPU, then time the workloads there beside torch.compile and JAX.

It needs no network and no installation of this checkout. Several workloads compile at once, each framework in a process
of its own. Then they are timed one at a time while the others wait. Whatever fails or runs out of time is reported.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import selection
from report import Row
from workers import ROOT, SHARED_GPU, Setting, Worker, last_error, start, stop
from workloads import WORKLOADS

# The maps, softmax and norms, whose limit is one trip through memory.
STREAMING = ["bias_gelu", "softmax", "layer_norm_grad", "cross_entropy_grad", "adam_update", "option_greeks"]
COPY_TARGET, TORCH_COMPILE_TARGET = 0.85, 1.0
TESTS_SHARE = 0.35  # of the time allowed
COMPILING_SHARE = 0.6  # of the time that is left, so that one slow compiler cannot take the others' turns
LONGEST_TURN = 30  # seconds


def run(command, seconds, folder, **streams):
    """The exit status of a Python command, or None if it ran out of time."""
    process = start(command, folder / "cache", SHARED_GPU, **streams)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        stop(process)


def require_gpu(folder):
    with tempfile.TemporaryFile("w+") as log:
        if run(["-c", "import nabla_lite; nabla_lite.cuda.synchronize()"], 60, folder, stderr=log) != 0:
            log.seek(0)
            sys.exit(f"cannot use a GPU: {last_error(log.read())}")


def run_tests(seconds, folder):
    if not (files := sorted(ROOT.glob("tests/**/test_gpu*.py"))):
        return "FAILED: there are none"
    status = run(["-m", "pytest", "--real-gpu", "-n", "auto", "-q", "--tb=short", *files], seconds, folder)
    return {0: "passed", None: f"FAILED to end in {seconds:.0f} s"}.get(status, "FAILED")


def together(workers, request, deadline):
    for worker in workers:
        worker.send(request)
    for worker in workers:
        worker.receive(deadline)


def measure_wave(names, peers, setting):
    now = time.monotonic()
    compiled_by = now + COMPILING_SHARE * (setting.deadline - now)
    with contextlib.ExitStack() as stack:
        references = {name: stack.enter_context(Worker(name, "reference", setting)) for name in names}
        rivals = {
            name: {f: stack.enter_context(Worker(name, f, setting)) for f in selection.frameworks_for(name, peers)}
            for name in names
        }
        workers = [worker for row in rivals.values() for worker in row.values()]
        for worker in workers:
            worker.send("first")
        for reference in references.values():  # in turn, since float64 without fusion takes much memory
            with reference:
                reference.ask("expect", deadline=compiled_by)
        for worker in workers:
            worker.receive(compiled_by)
        for worker in workers:
            worker.ask("steady", deadline=time.monotonic() + LONGEST_TURN)
        together(workers, "error", time.monotonic() + LONGEST_TURN)  # last, to check the replays that were timed
    return {
        name: Row(references[name].figures, {framework: worker.figures for framework, worker in row.items()})
        for name, row in rivals.items()
    }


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
        report = selection.report_with_ceilings(options.peers, setting)
        print(report.heading(), flush=True)
        while names and time.monotonic() < setting.deadline:
            wave, names = names[:at_once], names[at_once:]
            report.rows |= measure_wave(wave, options.peers, setting)
            print(*map(report.line, wave), sep="\n", flush=True)
            report.write(options.json)

    print(*report.summary(), *(f"FAILED {name}: out of time" for name in names), *against_targets(report), sep="\n")
    print(f"First calls shared the machine with other compilers.\ndevice tests: {tests}")
    return 1 if names or report.faults() or tests.startswith("FAILED") else 0


if __name__ == "__main__":
    sys.exit(main())
