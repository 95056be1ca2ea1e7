"""Draw the speed-ups in a file that `compare.py --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from report import Row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    rows = json.loads(options.figures.read_text())["rows"]
    ratios = {name: Row(**row).speedup() for name, row in rows.items()}

    figure = Figure(figsize=(7, 0.25 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(0.4, 2 * max(ratios.values())), xlabel="the fastest peer's time over ours")
    ticks = [tick for tick in (0.5, 1, 2, 5, 10, 20, 50) if tick < axes.get_xlim()[1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
