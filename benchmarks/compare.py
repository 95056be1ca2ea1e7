"""Time nabla_lite beside JAX, torch.compile and PyTorch eager on the same programs, and check the values.

Each measurement has its own process and empty compile caches. The frameworks take turns for several rounds and the
best of each figure counts, so that a noisy minute does not decide a ratio.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import frameworks
import numpy as np
from workloads import LOOPS, WORKLOADS

PRODUCT = "nabla_lite"
PEERS = ["jax", "torch_compile", "torch_eager"]
TOLERANCE = 1e-4  # relative error of each output, in the 2-norm, against float64
# With glibc's defaults the peers spend much of a call on page faults. Their tuning guides remove that, so this does.
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}


class Maker:
    """Seeded inputs: the same values for every framework."""

    def __init__(self, put):
        self.put, self.rng = put, np.random.default_rng(0)

    def normal(self, *shape, scale=1.0):
        return self.put((self.rng.standard_normal(shape) * scale).astype(np.float32))

    def integers(self, high, *shape):
        return self.put(self.rng.integers(high, size=shape))


def measure(name, framework, folder):
    """Runs in a child process: one workload's figures on one framework."""
    xp = getattr(frameworks, framework)()
    function, arguments = WORKLOADS[name](xp, Maker(xp.put))
    function = xp.jit(function)

    def seconds(calls):
        start = time.perf_counter()
        for _ in range(calls):
            xp.wait(function(*arguments))
        return (time.perf_counter() - start) / calls

    def values():
        return [np.array(xp.fetch(output), dtype=np.float64) for output in function(*arguments)]

    expected = Path(folder, f"{name}.npz")
    if framework == "reference":
        np.savez(expected, *values())
        return {}
    first = seconds(1)
    calls = max(1, int(0.03 / seconds(3)))
    steady = statistics.median(seconds(calls) for _ in range(11))
    pairs = zip(values(), np.load(expected).values(), strict=True)
    errors = [np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in pairs]
    return {"first": first, "steady": steady, "error": float(np.max(errors))}


def spawn(name, framework, folder):
    cache = tempfile.mkdtemp(dir=folder)
    env = os.environ | WARM_HEAP | {"NABLA_LITE_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
    command = [sys.executable, __file__, "--child", name, framework, folder]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed on {framework}:\n{done.stderr}")
    figures = json.loads(done.stdout.splitlines()[-1])
    if not figures.get("error", 0) <= TOLERANCE:
        sys.exit(f"{name} on {framework} is wrong by {figures['error']:.1e}")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.only) - set(WORKLOADS):
        parser.error(f"no workload is called {min(unknown)}")

    names = [PRODUCT, *options.peers]
    print(f"{'ms a call (first call, s)':26}", *(f"{name:>16}" for name in names), " fastest peer / ours    error")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only or WORKLOADS:
            peers = ["jax"] if WORKLOADS[name] in LOOPS else options.peers
            spawn(name, "reference", folder)
            rounds = [{f: spawn(name, f, folder) for f in (PRODUCT, *peers)} for _ in range(options.rounds)]
            best = {framework: min(found[framework]["steady"] for found in rounds) for framework in rounds[0]}
            first = {framework: min(found[framework]["first"] for found in rounds) for framework in rounds[0]}
            cells = (f"{best[f] * 1e3:.3g} ({first[f]:.2f})" if f in best else "-" for f in names)
            ratio = min(best[peer] for peer in peers) / best[PRODUCT]
            print(
                f"{name:26}", *(f"{cell:>16}" for cell in cells), f"{ratio:19.2f}x {rounds[0][PRODUCT]['error']:8.0e}"
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main()
