"""The result of an evaluation, for people and for programs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shortlist.batch.evaluation import (
    Measure,
    RankedRun,
    Rules,
    Truth,
    measure_groups,
    measure_pairs,
)
from shortlist.inputs.frame import Arrow


@dataclass(frozen=True)
class QualityReport:
    truth: Truth
    rules: Rules
    by_group: Sequence[Mapping[str, Measure]]
    """For the model and then, if there is one, for the baseline."""
    overall: Sequence[Mapping[str, Measure]]
    unscored: Sequence[int]
    """How many rows each of them gave no score."""

    @classmethod
    def of(cls, truth: Truth, runs: Sequence[RankedRun], rules: Rules) -> "QualityReport":
        by_group = [measure_groups(truth, run, rules) for run in runs]
        pairs = [measure_pairs(truth, run, rules) for run in runs]
        overall = [a | b for a, b in zip(by_group, pairs, strict=True)]
        return cls(truth, rules, by_group, overall, [int(np.isnan(r.scores).sum()) for r in runs])

    @property
    def unjudged(self) -> int:
        return int(np.isnan(self.truth.labels).sum())

    def _gaps(self) -> dict[str, str]:
        """The rules for rows that lack a label or a score, if there are such rows."""
        fate = {"zero": "count as 0", "skip": "left out"}[self.rules.unjudged]
        gaps = {"rows without a judgement": f"{self.unjudged:,}, {fate}"} if self.unjudged else {}
        for whose, count in zip(("model", "baseline"), self.unscored, strict=False):
            if count:
                gaps[f"rows without a score from the {whose}"] = f"{count:,}, ranked below the rest"
        return gaps

    def as_json(self) -> dict[str, Any]:
        model, *baselines = self.overall
        found: dict[str, Any] = {
            "rows": len(self.truth.labels),
            "groups": len(self.truth.names),
            "unjudged": self.unjudged,
            "unscored": self.unscored[0],
            "rules": self.rules.describe() | self._gaps(),
            "metrics": {name: _plain(measure.value) for name, measure in model.items()},
            "counted": {n: _counted(m) for n, m in model.items() if m.each is not None},
        }
        for baseline in baselines:
            found["baseline"] = {name: _plain(measure.value) for name, measure in baseline.items()}
            gaps = {name: measure.against(baseline[name]) for name, measure in model.items()}
            found["differences"] = {
                name: {key: _plain(value) for key, value in asdict(gap).items()}
                for name, gap in gaps.items()
                if gap is not None
            }
        return found

    def as_text(self) -> str:
        model, *baselines = self.overall
        titles = ["metric", "model", "counted"]
        titles += ["baseline", "difference", "95% interval", "wins/ties/losses"] * len(baselines)
        rows = [titles]
        for name, measure in model.items():
            counted = "" if measure.each is None else f"{_counted(measure):,}"
            rows.append([name, _shown(measure.value), counted])
            for baseline in baselines:
                rows[-1] += _comparison(measure, baseline[name])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"{len(self.truth.labels):,} rows in {len(self.truth.names):,} groups", ""]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        rules = self.rules.describe() | self._gaps()
        lines += ["", *(f"{name}: {rule}" for name, rule in rules.items())]
        return "\n".join(lines)

    def per_group(self) -> Arrow:
        """A RecordBatch with a row for each group."""
        columns = {"group": self.truth.names}
        for prefix, measures in zip(("", "baseline_"), self.by_group, strict=False):
            columns |= {prefix + n: pa.array(m.each, from_pandas=True) for n, m in measures.items()}
        return pa.record_batch(columns)


def _comparison(measure: Measure, baseline: Measure) -> list[str]:
    cells = [_shown(baseline.value), _shown(measure.value - baseline.value, "+")]
    if (gap := measure.against(baseline)) is None:
        return [*cells, "", ""]
    interval = f"[{_shown(gap.low, '+')}, {_shown(gap.high, '+')}]"
    return [*cells, interval, f"{gap.wins}/{gap.ties}/{gap.losses}"]


def _counted(measure: Measure) -> int:
    return 0 if measure.each is None else int(np.count_nonzero(~np.isnan(measure.each)))


def _plain(value: float) -> float | None:
    return None if math.isnan(value) else value


def _shown(value: float, sign: str = "") -> str:
    return "n/a" if math.isnan(value) else f"{value:{sign}.6f}"
