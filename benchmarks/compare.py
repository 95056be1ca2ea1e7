"""Time nabla_lite beside JAX, torch.compile and PyTorch eager on the CPU, and check the values.

Each measurement has its own process. The first round starts from empty compile caches, and later rounds find what it
left. The frameworks take turns and the best time counts, so that a noisy minute does not decide a ratio.
"""

import os
import sys
import tempfile
from pathlib import Path

import selection
from frameworks import PEERS
from report import Row, fault_in
from workers import ONLY_AVX2, Setting, measured


def best_of(rounds):
    if faulty := next(filter(fault_in, rounds), None):
        return faulty
    later = {"later": min(figures["first"] for figures in rounds[1:])} if rounds[1:] else {}
    return rounds[0] | later | {"steady": min(figures["steady"] for figures in rounds)}


def compare(name, frameworks, rounds, setting):
    work, found = measured(name, "reference", setting, "expect"), {framework: [] for framework in frameworks}
    for framework in frameworks * rounds:
        found[framework].append(measured(name, framework, setting, "first", "steady", "error"))
    return Row(work, {framework: best_of(figures) for framework, figures in found.items()})


def main():
    parser = selection.parser_for(__doc__, "standard", PEERS)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3)
    parser.add_argument("--avx2", action="store_true", help="hold every framework to AVX2")
    options = parser.parse_args()
    os.environ.update(ONLY_AVX2 if options.avx2 else {})
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting("cpu", options.size, Path(folder))
        report = selection.report_with_ceilings(options.peers, setting)
        print(report.heading())
        for name in selection.chosen(options):
            report.rows[name] = compare(name, selection.frameworks_for(name, options.peers), options.rounds, setting)
            print(report.line(name), flush=True)
            report.write(options.json)
    print(*report.summary(), sep="\n")
    return 1 if report.faults() else 0


if __name__ == "__main__":
    sys.exit(main())
