"""A CatBoost model with ten string categories and CTRs, against CatBoost from the same input."""

from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import shortlist
from benchmarks.harness import check, pin, race, report
from testkit.workloads import WORK, documents, grades

CARDINALITIES = (3, 5, 12, 30, 50, 100, 300, 1000, 3000, 10_000)


def table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """40 numbers and the categories, whose frequencies have a long tail, with labels."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0)
    x = documents(rows, 40, seed)
    frame, y = pd.DataFrame(x, columns=[f"f{index}" for index in range(40)]), grades(x)
    codes = [(size * rng.random(rows) ** 3).astype(int) for size in CARDINALITIES]
    for index, (size, code) in enumerate(zip(CARDINALITIES, codes, strict=True)):
        frame[f"c{index}"] = [f"category-{value}" for value in code]
        y += effects.normal(size=size)[code] * 0.5
        y += effects.normal(size=(size, 3))[code, codes[0]] * 0.3
    return frame, y


def trained() -> Path:
    path = WORK / "catboost-categories.cbm"
    if not path.exists():
        frame, y = table(10_000, seed=0)
        model = catboost.CatBoostRegressor(
            iterations=1000, verbose=False, allow_writing_files=False
        )
        model.fit(frame, y, cat_features=list(frame.columns[40:]))
        WORK.mkdir(parents=True, exist_ok=True)
        model.save_model(path)
    return path


def trial(
    ours: shortlist.Model, theirs: catboost.CatBoost, rows: int, form: str
) -> dict[str, object]:
    data = peer_data = table(rows, seed=1)[0]
    if form == "pandas categories":
        data = peer_data = data.astype(dict.fromkeys(data.columns[40:], "category"))
    elif form == "Arrow":  # CatBoost takes Arrow memory only as a polars frame.
        data = pa.Table.from_pandas(data)
        peer_data = pl.from_arrow(data)
    check(ours.score(data), theirs.predict(peer_data))
    seconds = race(
        {
            "ours": lambda: ours.score(data),
            "theirs": lambda: theirs.predict(peer_data, thread_count=1),
        },
        rounds=3 if rows > 1000 else 9,
    )
    speeds = {
        "Shortlist docs/s": rows / seconds["ours"],
        "CatBoost docs/s": rows / seconds["theirs"],
    }
    return {"input": form, "rows": rows, **speeds, "ratio": seconds["theirs"] / seconds["ours"]}


def main() -> None:
    ours, theirs = shortlist.load(trained()), catboost.CatBoost().load_model(trained())
    pin()
    cases = [(1000, form) for form in ("pandas strings", "pandas categories", "Arrow")]
    cases += [(rows, "pandas strings") for rows in (1, 100, 100_000)]
    report("trees_categories", [trial(ours, theirs, *case) for case in cases])


if __name__ == "__main__":
    main()
