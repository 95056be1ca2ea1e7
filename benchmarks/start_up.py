"""What is paid outside a steady jitted call: importing, compiling deeper models, and running without `jit`."""

import functools
import os
import subprocess
import sys
import tempfile
import time

import frameworks
from measurement import Maker
from operations import best_seconds
from workloads import SIZES, WORKLOADS

import nabla_lite as nb


def import_seconds():
    source = "import time; start = time.perf_counter(); import nabla_lite; print(time.perf_counter() - start)"
    return min(float(subprocess.check_output([sys.executable, "-c", source])) for _ in range(5))


def first_call_seconds(layers):
    """Of `gpt_step`, in a process with an empty cache and then in a later one."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, __file__, str(layers)], os.environ | {"NABLA_LITE_CACHE_DIR": cache}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def print_first_call(layers):
    xp, workload = frameworks.nabla_lite("cpu"), WORKLOADS["gpt_step"]
    sizes = {name: values[SIZES.index("standard")] for name, values in workload.sizes.items()}
    function, arguments, _ = workload.build(xp, Maker(xp.put), **sizes | {"layers": layers})
    jitted, times = xp.jit(function), []
    for _ in range(2):
        start = time.perf_counter()
        jitted(*arguments)
        times.append(time.perf_counter() - start)
    print(times[0] - times[1])


def eager_call(framework, name):
    xp = framework("cpu")
    function, arguments, _ = WORKLOADS[name](xp, Maker(xp.put), "standard")
    return lambda: nb.realize(*function(*arguments)) if framework is frameworks.nabla_lite else function(*arguments)


def main():
    print(f"import nabla_lite: {import_seconds():.2f} s")
    for layers in (4, 10, 20, 40):
        cold, later = first_call_seconds(layers)
        print(
            f"preparing gpt_step with {layers} layers: {cold:.2f} s, and {later:.2f} s in a later process", flush=True
        )
    for name in (name for name, workload in WORKLOADS.items() if workload.group == "model"):
        calls = list(map(functools.partial(eager_call, name=name), (frameworks.nabla_lite, frameworks.torch_eager)))
        ours, theirs = best_seconds(calls, 5) * 1e3
        print(f"{name} without jit: {ours:.1f} ms, {ours / theirs:.2f} times PyTorch eager's {theirs:.1f} ms")


if __name__ == "__main__":
    print_first_call(int(sys.argv[1])) if sys.argv[1:] else main()
