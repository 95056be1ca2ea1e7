"""The most memory that one call holds, beside PyTorch eager's. Inputs are not counted, and outputs are."""

import itertools
import tracemalloc

import frameworks
import torch
from measurement import Maker
from workloads import WORKLOADS, with_gradients

from nabla_lite.runtime import buffers


def ours(call):
    """Every buffer is a NumPy array, which Python's tracer sees once the pool is empty."""
    call()
    buffers._pool.clear()
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def pytorchs(call):
    call()
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = profile.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(nbytes for _, nbytes in changes))


def attention(length):
    def build(xp, make, size):
        run = with_gradients(xp, lambda params, target: xp.mean((xp.attention(*params) - target) ** 2))
        return run, [[make.normal(1, 8, length, 64) for _ in range(3)], make.normal(1, 8, length, 64)], 0

    return build


def main():
    builders = {name: WORKLOADS[name] for name in ("mlp_step", "cnn_step", "gpt_step")}
    builders |= {f"attention, length {length}": attention(length) for length in (1024, 2048, 4096, 8192)}
    print(f"{'MB':26}{'ours':>8}{'PyTorch':>9}{'ours / theirs':>15}")
    for name, build in builders.items():
        peaks = []
        for xp, measure in ((frameworks.nabla_lite("cpu"), ours), (frameworks.torch_eager("cpu"), pytorchs)):
            function, arguments, _ = build(xp, Maker(xp.put), "standard")
            jitted = xp.jit(function)
            peaks.append(measure(lambda: jitted(*arguments)) / 1e6)  # noqa: B023 - called at once
        print(f"{name:26}{peaks[0]:8.1f}{peaks[1]:9.1f}{peaks[0] / peaks[1]:15.2f}", flush=True)


if __name__ == "__main__":
    main()
