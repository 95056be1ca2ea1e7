"""The figures of a run, as a table, a summary and JSON."""

import dataclasses
import json
import math

from frameworks import PRODUCT
from workloads import WORKLOADS

TOLERANCE = 1e-4  # relative error of each output, in the 2-norm, against float64


def fault_in(figures):
    if "failure" in figures:
        return figures["failure"]
    return None if figures.get("error", 0) <= TOLERANCE else f"wrong by {figures['error']:.1e}"


@dataclasses.dataclass
class Row:
    work: dict  # from the reference: "bytes" and "operations"
    frameworks: dict[str, dict]  # for each, "steady", "first", "later" and "error", or "failure"

    def seconds(self, framework):
        """NaN unless it ran and was right."""
        figures = self.frameworks.get(framework, {})
        return math.nan if fault_in(figures) else figures.get("steady", math.nan)

    def speedup(self, peers=None):
        """The fastest peer's time over ours. It is 0 if we failed, and NaN if they all did."""
        if math.isnan(ours := self.seconds(PRODUCT)):
            return 0.0
        times = [self.seconds(peer) for peer in peers or self.frameworks if peer != PRODUCT]
        return min((time for time in times if not math.isnan(time)), default=math.nan) / ours

    def rate(self, quantity, framework=PRODUCT):
        """Bytes or operations a second."""
        return self.work.get(quantity, math.nan) / self.seconds(framework)

    def faults(self):
        found = {"reference": self.work} | self.frameworks
        return {framework: fault for framework, figures in found.items() if (fault := fault_in(figures))}


@dataclasses.dataclass
class Report:
    frameworks: list[str]
    ceilings: dict[str, Row]
    rows: dict[str, Row] = dataclasses.field(default_factory=dict)

    def ceiling(self, quantity):
        row = self.ceilings["copy" if quantity == "bytes" else "matmul"]
        rates = (row.rate(quantity, framework) for framework in row.frameworks)
        return max((rate for rate in rates if not math.isnan(rate)), default=math.nan)

    def share(self, name, quantity):
        """Our rate over the machine's."""
        return self.rows[name].rate(quantity) / self.ceiling(quantity)

    def heading(self):
        copy, matmul = self.ceiling("bytes") / 1e9, self.ceiling("operations") / 1e9
        columns = "".join(f"{framework:>17}" for framework in self.frameworks)
        return (
            f"a copy moves {copy:,.1f} GB/s, read and written, and a matmul does {matmul:,.0f} GFLOP/s\n"
            f"{'ms a call (first, s)':22}{columns}  speed-up   error  of the limit"
        )

    def line(self, name):
        row = self.rows[name]
        cells = "".join(f"{_cell(row.frameworks.get(framework)):>17}" for framework in self.frameworks)
        share, limit = max((self.share(name, "bytes"), "copy"), (self.share(name, "operations"), "matmul"))
        error = row.frameworks[PRODUCT].get("error", math.nan)
        return f"{name:22}{cells}{row.speedup():9.2f}x{error:8.0e}{share:8.1%} {limit}"

    def faults(self):
        rows = (self.ceilings | self.rows).items()
        return [
            f"{name} on {framework}: {fault[:200]}" for name, row in rows for framework, fault in row.faults().items()
        ]

    def summary(self):
        for group in dict.fromkeys(WORKLOADS[name].group for name in self.rows):
            ratios = {name: row.speedup() for name, row in self.rows.items() if WORKLOADS[name].group == group}
            if ratios := {name: ratio for name, ratio in ratios.items() if not math.isnan(ratio)}:
                mean, worst = math.prod(ratios.values()) ** (1 / len(ratios)), min(ratios, key=ratios.get)
                yield f"{group}: geometric mean {mean:.2f}x over {len(ratios)}, worst {ratios[worst]:.2f}x ({worst})"
        for framework in self.frameworks:
            found = [row.frameworks.get(framework, {}) for row in self.rows.values()]
            first, later = ([figures[key] for figures in found if key in figures] for key in ("first", "later"))
            again = f", and {sum(later):.1f} s in a later process" if later else ""
            yield f"{framework}: {len(first)} first calls take {sum(first):.1f} s from an empty cache{again}"
        yield from (f"FAILED {fault}" for fault in self.faults())

    def write(self, path):
        if path:
            path.write_text(json.dumps(dataclasses.asdict(self), indent=1))


def _cell(figures):
    if figures is None:
        return "-"
    return f"{figures['steady'] * 1e3:.4g} ({figures['first']:.2f})" if "steady" in figures else "failed"
