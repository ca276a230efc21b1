"""Prints a run's results, and writes them as tables and a picture."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
from matplotlib.figure import Figure

from shortlist.errors import preview
from shortlist.files import replacing, write_table

from .params import Params
from .tradeoff import Point

TOP = 12


@dataclass(frozen=True)
class Report:
    params: Params
    curve: Sequence[Point]
    """The last point is the whole model."""
    chance: float
    """The NDCG of a random order."""
    importance: Mapping[str, float]
    """In percent, largest first."""
    context: Sequence[str]

    def text(self) -> str:
        top = list(self.importance.items())[:TOP]
        return "\n".join(
            [
                f"context ({len(self.context)}): {preview(self.context, TOP) or 'none'}",
                f"held-out NDCG@10: {self.curve[-1].ndcg:.4f} (a random order: {self.chance:.4f})",
                "\nfeature importance",
                *(f"{share:6.1f}%  {preview([name])}" for name, share in top),
                f"\n trees  NDCG@10  microseconds per {self.params.candidates:,} candidates",
                *(f"{p.trees:6}  {p.ndcg:7.4f}  {p.microseconds:12.0f}" for p in self.curve),
            ]
        )

    def write(self, folder: Path) -> None:
        metrics = {"ndcg@10": self.curve[-1].ndcg, "random_ndcg@10": self.chance}
        with replacing(folder / "metrics.json") as file:
            file.write(f"{json.dumps(metrics, indent=1)}\n".encode())
        features = [
            {"feature": name, "importance": share, "context": name in self.context}
            for name, share in self.importance.items()
        ]
        for name, rows in {"importance": features, "tradeoff": map(asdict, self.curve)}.items():
            batch = pa.RecordBatch.from_pylist(list(rows))
            with write_table(folder / f"{name}.csv", batch.schema) as writer:
                writer.write(batch)
        with replacing(folder / "tradeoff.png") as file:
            self._plot().savefig(file, format="png", dpi=120)

    def _plot(self) -> Figure:
        figure = Figure(figsize=(11, 4.5), layout="constrained")
        figure.suptitle(f"{self.params.mode.capitalize()} ranker, depth {self.params.depth}")
        by_trees, by_cost = figure.subplots(1, 2, sharey=True)
        trees, ndcg, cost = zip(
            *((p.trees, p.ndcg, p.microseconds) for p in self.curve), strict=True
        )
        by_trees.plot(trees, ndcg, "o-")
        by_trees.set(xscale="log", xlabel="Trees", ylabel="Held-out NDCG@10")
        by_trees.set_xticks(trees, map(str, trees))
        by_trees.minorticks_off()
        by_cost.plot(cost, ndcg, "o-")
        by_cost.set_xlabel(f"Microseconds to score {self.params.candidates:,} candidates")
        for count, place in zip(trees, zip(cost, ndcg, strict=True), strict=True):
            label = f"{count} trees" if count == trees[-1] else str(count)
            by_cost.annotate(label, place, (6, -11), textcoords="offset points")
        by_cost.margins(y=0.1)
        by_cost.set_xlim(0, 1.25 * max(cost))
        for axes in by_trees, by_cost:
            axes.grid(alpha=0.3)
        return figure
