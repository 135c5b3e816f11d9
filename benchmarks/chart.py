"""Draw the README's chart from the file that `apps.py --json` writes.

python chart.py RATIOS.json CHART.svg
"""

import json
import sys
from pathlib import Path

import matplotlib

matplotlib.use("svg")
import matplotlib.pyplot as plt  # noqa: E402


def main(source, target):
    rows = json.loads(Path(source).read_text())["rows"]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "wengert", "font.size": 9}
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.8), sharey=True, layout="constrained")
    titles = {"cold": "From a cold start", "warm": "With warm caches", "steady": "Steady state"}
    for axes, (key, title) in zip(panels, titles.items()):
        ratios = [row[key] for row in rows.values()]
        bars = axes.barh(list(rows), [ratio - 1 for ratio in ratios], left=1, color="#2b6cb0")
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xscale="log", xlabel="times faster than JAX 0.10.2")
        axes.set_xlim(min(0.8, *ratios), 2 * max(ratios))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
