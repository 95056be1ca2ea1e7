"""Measurements in processes of their own, so that frameworks share nothing and a failure stops only its own."""

import contextlib
import json
import math
import os
import select
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# With glibc's defaults the peers spend much of a call on page faults. Their tuning guides remove that, so this does.
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}
# Each library's own switch, to measure an AVX-512 machine as if it had only AVX2.
ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
# Many processes share the card and the cores.
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TORCHINDUCTOR_COMPILE_THREADS": "4", "OMP_NUM_THREADS": "2"}


@dataclass(frozen=True)
class Setting:
    device: str
    size: str
    folder: Path  # for the expected values, the caches and the logs
    deadline: float = math.inf  # on the monotonic clock
    script: str = "measurement.py"


def start(command, cache, environment, **streams):
    """In a process group of its own, with this checkout importable and every compile cache in `cache`."""
    caches = dict.fromkeys(["NABLA_LITE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], str(cache))
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | environment | caches | {"CUDA_CACHE_PATH": str(cache), "PYTHONPATH": path}
    return subprocess.Popen([sys.executable, *command], cwd=ROOT, env=environment, process_group=0, **streams)


def stop(process):
    """With the compilers that it has started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


_working, _turn = set(), threading.RLock()
_TIME_TO_DRAIN = 0.05  # seconds, for what the others had queued on a GPU


@contextlib.contextmanager
def alone(worker):
    """Suspends every other worker, with its compilers, and starts no new one."""

    def tell(others, what):
        for other in others:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(other._process.pid, what)

    with _turn:
        others = _working - {worker}
        try:
            tell(others, signal.SIGSTOP)
            time.sleep(_TIME_TO_DRAIN)
            yield
        finally:
            tell(others, signal.SIGCONT)


class Worker:
    """`figures` gathers the answers. After a failure it also has "failure", and requests do nothing."""

    def __init__(self, name, framework, setting):
        self.figures, self._deadline = {}, setting.deadline
        self._log = setting.folder / f"{name}-{framework}.log"
        command = [
            ROOT / "benchmarks" / setting.script,
            name,
            framework,
            setting.device,
            setting.size,
            setting.folder,
        ]
        environment = WARM_HEAP if setting.device == "cpu" else SHARED_GPU
        with self._log.open("w") as log, _turn:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
            self._process = start(command, setting.folder / f"{name}-{framework}", environment, **pipes)
            _working.add(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with _turn:  # giving back a GPU's memory would disturb a timing
            _working.discard(self)
            stop(self._process)
        self._process.stdin.close()
        self._process.stdout.close()

    def send(self, request):
        with contextlib.suppress(BrokenPipeError):  # `receive` reports it
            self._process.stdin.write(f"{request}\n".encode())

    def receive(self, deadline=math.inf):
        if "failure" in self.figures:
            return
        left = max(0, min(deadline, self._deadline) - time.monotonic())
        if not select.select([self._process.stdout], [], [], None if left == math.inf else left)[0]:
            stop(self._process)
            self.figures["failure"] = "out of time"
        elif answer := self._process.stdout.readline():
            self.figures |= json.loads(answer)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):  # its pipe closes before its traceback is written
                self._process.wait(10)
            stop(self._process)
            log = self._log.read_text(errors="replace").strip()
            self.figures |= {"failure": last_error(log) or f"exit status {self._process.returncode}", "log": log}

    def ask(self, *requests, deadline=math.inf):
        for request in requests:
            self.send(request)
            self.receive(deadline)


def last_error(log):
    """Frameworks follow an exception's line with advice."""
    lines = log.splitlines()
    errors = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
    return "".join((errors or lines)[-1:])


def measured(name, framework, setting, *requests):
    with Worker(name, framework, setting) as worker:
        worker.ask(*requests)
    return worker.figures
