"""The page's speed-ups that have a goal, as a chart."""

import re

from benchmarks.tables import PAGE

_SPEED_UP = re.compile(r"\*\*([\d.,]+)×\*\* ([^;|(]+) \(goal ([\d.]+)×\)")


def main() -> None:
    import matplotlib.pyplot as plt

    bars, device = [], ""
    for line in PAGE.read_text().splitlines():
        if marker := re.fullmatch(r"<!-- \w+ on (\w+) -->", line):
            device = "GPU" if marker[1] == "cuda" else "CPU"
        for ratio, peer, goal in _SPEED_UP.findall(line):
            work = line.split("|")[1].split(":")[0].strip().replace("`", "")
            bars.append((f"{device}, {work}, beside {peer}", float(ratio.replace(",", "")), float(goal)))
    labels, ratios, goals = zip(*bars, strict=True)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "introfactor", "font.size": 9}
    figure, axes = plt.subplots(figsize=(9, 0.27 * len(bars) + 0.8), layout="constrained")
    colours = ["tab:green" if label.startswith("GPU") else "tab:blue" for label in labels]
    axes.barh(range(len(bars)), [ratio - 1 for ratio in ratios], left=1, color=colours, tick_label=labels)
    axes.scatter(goals, range(len(bars)), marker="|", s=160, color="black", label="goal")
    for row, (ratio, goal) in enumerate(zip(ratios, goals, strict=True)):
        end = goal if ratio < goal < 2 * ratio else ratio
        axes.text(1.08 * end, row, f"{ratio:g}×", va="center")
    axes.set(xscale="log", xlabel="times as fast", xlim=(min(*ratios, 1), 2 * max(ratios)), ylim=(len(bars), -1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(frameon=False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
