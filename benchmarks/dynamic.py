"""What symbolic sizes cost: each workload's time under `dynamic=True`, over its static time at the same shape.

Every size of the data is a symbol. A program is tuned for the call that made it symbolic, so each is timed twice: once
if that call had this very shape, and once if it was much smaller.
"""

import functools
import statistics
import sys

import frameworks
import numpy as np
from measurement import Maker, relative_error
from operations import best_seconds
from workloads import SIZES, WORKLOADS

import nabla_lite as nb

OF_THE_DATA = {"rows", "classes", "side", "bodies", "n", "batch", "length"}
ALSO = {"adam_update": {"width"}}  # which has no data but the weights


def built(name, scale=1.0):
    """The function, and its arguments with each size of the data scaled."""
    xp, workload = frameworks.nabla_lite("cpu"), WORKLOADS[name]
    sizes = {key: values[SIZES.index("standard")] for key, values in workload.sizes.items()}
    for key in sizes.keys() & (OF_THE_DATA | ALSO.get(name, set())):
        sizes[key] = max(int(sizes[key] * scale), 3 if scale > 1 else 2)
    return workload.build(xp, Maker(xp.put), **sizes)[:2]


def dynamic(name, function, scales):
    jitted = nb.jit(function, dynamic=True)
    for scale in scales:
        jitted(*built(name, scale)[1])
    return jitted


def main():
    print(f"{'':20}static, ms  traced here  traced at half")
    ratios = []
    for name in sys.argv[1:] or (name for name, x in WORKLOADS.items() if x.group in ("fused", "model")):
        function, arguments = built(name)
        forms = nb.jit(function), dynamic(name, function, [1.5, 1]), dynamic(name, function, [1.5, 0.5])
        calls = [functools.partial(form, *arguments) for form in forms]
        expected, traces = calls[0](), nb.stats().traces
        for call in calls[1:]:
            errors = [relative_error(*map(np.asarray, pair)) for pair in zip(call(), expected, strict=True)]
            assert max(errors) < 1e-4, f"{name} gives other values"
        assert nb.stats().traces == traces, f"{name} was traced again"
        static, *others = best_seconds(calls, 6)
        ratios.append(others / static)
        print(f"{name:20}{static * 1e3:10.2f}", *(f"{ratio:13.2f}" for ratio in ratios[-1]), flush=True)
    print(
        f"{'geometric mean':30}",
        *(f"{statistics.geometric_mean(column):13.2f}" for column in zip(*ratios, strict=True)),
    )


if __name__ == "__main__":
    main()
