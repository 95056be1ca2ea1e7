"""What sharing the cores costs, with more threads than cores or a second busy process; and what many shapes cost."""

import functools
import itertools
import multiprocessing
import os
import re
import tempfile
import time
import warnings
from pathlib import Path

import frameworks
import numpy as np
from measurement import Maker
from workloads import WORKLOADS

import nabla_lite as nb

CORES = len(os.sched_getaffinity(0))
FORMS = {"without jit": lambda f: f, "dynamic": functools.partial(nb.jit, dynamic=True), "jit": nb.jit}


def calls_a_second(name, threads, barrier=None):
    nb.set_num_threads(threads)
    xp = frameworks.nabla_lite("cpu")
    function, arguments, _ = WORKLOADS[name](xp, Maker(xp.put), "standard")
    call = functools.partial(xp.jit(function), *arguments)
    call()
    if barrier:
        barrier.wait()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < 2:
        call()
        calls += 1
    return calls / (time.perf_counter() - start)


def peak_megabytes():
    """Of this process alone. `ru_maxrss` starts at the parent's peak, which would hide any growth below that."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def growth(form):
    total, peaks = FORMS[form](nb.sum), []
    with tempfile.TemporaryDirectory() as os.environ["NABLA_LITE_CACHE_DIR"], warnings.catch_warnings(action="ignore"):
        for count, shape in enumerate(itertools.product(range(2, 102), repeat=2), start=1):
            total(nb.tensor(np.ones(shape, np.float32))).realize()
            if count % 2000 == 0:
                peaks.append(peak_megabytes())
    return peaks


def main():
    context = multiprocessing.get_context("spawn")
    print(f"calls a second, over one process with {CORES} threads\n{'':12}  4x threads  32x threads  two processes")
    with context.Manager() as manager, context.Pool(2) as pool:
        for name in ("pinn_step", "mlp_step", "gpt_step"):
            alone, *crowded = (calls_a_second(name, CORES * factor) for factor in (1, 4, 32))
            both = sum(pool.starmap(calls_a_second, [(name, CORES, manager.Barrier(2))] * 2))
            print(f"{name:12}", *(f"{rate / alone:12.2f}" for rate in (*crowded, both)), flush=True)
    print("most megabytes after each 2,000 shapes")
    for form in FORMS:
        with context.Pool(1) as pool:
            print(f"{form:12}", *(f"{peak:6.0f}" for peak in pool.apply(growth, [form])), flush=True)


if __name__ == "__main__":
    main()
