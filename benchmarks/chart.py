"""Draws the README's chart from the last runs of trees_catboost and trees_others."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

from testkit.workloads import WORK

TARGET = Path(__file__).parent.parent / "docs" / "speed.svg"
OURS, THEIRS = "#0b6bcb", "#a9b2bd"


def panels() -> dict[str, dict[str, float]]:
    reference = json.loads((WORK / "trees_catboost.json").read_text())[0]
    found = {
        "CatBoost, 1,000 trees of depth 6": {
            name: reference[f"{name} docs/s"] for name in ("Shortlist", "CatBoost")
        }
    }
    for row in json.loads((WORK / "trees_peers.json").read_text())[:2]:
        library, shape = row.pop("model").split(", ")
        del row["to the fastest"]
        row[library] = row.pop("trainer")
        found[f"{library}, 500 trees, {shape}"] = row
    return found


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shortlist", "font.size": 9})
    groups, number = panels(), EngFormatter(places=1, sep="")
    heights = [len(speeds) for speeds in groups.values()]
    figure, axes = plt.subplots(
        len(groups), figsize=(7, 4.2), sharex=True, height_ratios=heights, layout="constrained"
    )
    for axis, (title, speeds) in zip(axes, groups.items(), strict=True):
        names = sorted(speeds, key=speeds.get)
        colours = [OURS if name == "Shortlist" else THEIRS for name in names]
        bars = axis.barh(names, [speeds[name] for name in names], color=colours)
        axis.bar_label(bars, fmt=number.format_data, padding=3)
        axis.set_title(title, loc="left", fontsize=9, fontweight="bold")
        axis.tick_params(length=0, labelbottom=False)
        axis.spines[:].set_visible(False)
        axis.margins(x=0.1)
    axes[-1].set_xlabel(
        "Documents per second on one core, 1,000 documents of 136 features per call"
    )
    figure.savefig(TARGET, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
