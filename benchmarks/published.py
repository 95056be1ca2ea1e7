"""Time the back end for torch.compile beside PyTorch eager, Inductor, ONNX Runtime and OpenVINO, and check the values.

Each framework has its own process, and starts from empty caches. They then take turns, and the best turn counts.
"""

import argparse
import contextlib
import math
import statistics
import sys
import tempfile
from pathlib import Path

from architectures import CASES
from frameworks import PRODUCT
from model_measurement import ENGINES
from report import TOLERANCE
from workers import Setting, Worker, measured

PEERS = ["eager", "inductor", *ENGINES]


def compare(case, frameworks, turns, setting):
    measured(case, "reference", setting, "expect")
    with contextlib.ExitStack() as stack:
        workers, best = {}, dict.fromkeys(frameworks, math.inf)
        for framework in frameworks:
            workers[framework] = stack.enter_context(Worker(case, framework, setting))
            workers[framework].ask("first", "error")
        for framework, worker in [*workers.items()] * turns:
            worker.ask("steady")
            best[framework] = min(best[framework], worker.figures.get("steady", math.inf))
    return {framework: worker.figures | {"steady": best[framework]} for framework, worker in workers.items()}


def speedup(row):
    """The fastest peer's time over ours. It is 0 if we failed, or are much further from float64 than eager mode is."""
    allowed = max(TOLERANCE, 10 * row["eager"]["error"])
    if "failure" in row[PRODUCT] or not row[PRODUCT]["error"] <= allowed:
        return 0.0
    return min(figures["steady"] for framework, figures in row.items() if framework != PRODUCT) / row[PRODUCT]["steady"]


def cell(framework, figures):
    if "failure" in figures:
        return f"{framework} failed ({figures['failure'][:80]})"
    return f"{framework} {figures['steady'] * 1e3:.4g} ms ({figures['first']:.1f} s, {figures['error']:.0e})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"{', '.join(CASES)} or a model's name (default: all)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="eager always runs")
    parser.add_argument("--turns", type=int, choices=range(1, 20), default=4)
    options, rows = parser.parse_args(), {}
    chosen = [(group, name) for group in CASES for name in CASES[group] if {group, name} & {*(options.only or CASES)}]
    if not chosen:
        parser.error(f"no group or model is called {options.only[0]}")
    for group, name in chosen:
        peers = [x for x in PEERS if x in ("eager", *options.peers) and not (group == "train" and x in ENGINES)]
        with tempfile.TemporaryDirectory() as folder:
            setting = Setting("cpu", "standard", Path(folder), script="model_measurement.py")
            rows[group, name] = row = compare(f"{group}.{name}", [PRODUCT, *peers], options.turns, setting)
        print(f"{group:8}{name:14}{speedup(row):5.2f}x ", "; ".join(map(cell, row, row.values())), flush=True)
    for group in dict(chosen):
        ratios = [speedup(row) for (own, _), row in rows.items() if own == group]
        mean = min(ratios) and statistics.geometric_mean(ratios)
        print(f"{group}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    for framework in (PRODUCT, "inductor"):
        if firsts := [row[framework]["first"] for row in rows.values() if "first" in row.get(framework, ())]:
            print(f"{framework}: {len(firsts)} first calls take {sum(firsts):.0f} s from an empty cache")
    return int(not all(map(speedup, rows.values())))


if __name__ == "__main__":
    sys.exit(main())
