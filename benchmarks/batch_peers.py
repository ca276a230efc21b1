"""The script that `shortlist score` replaces, polars with CatBoost: MODEL INPUT OUTPUT all|id.

It uses every core, gives CatBoost float32 in the column order that it takes without a copy, and
writes Parquet without compression or statistics, which cost time.
"""

import sys

import catboost
import polars as pl


def main(path: str, source: str, target: str, columns: str) -> None:
    model = catboost.CatBoost().load_model(path)
    if source.endswith(".parquet"):
        table = pl.read_parquet(source)
    else:
        table = pl.read_csv(
            source, schema_overrides=dict.fromkeys(model.feature_names_, pl.Float32)
        )
    x = table.select(model.feature_names_).to_numpy(order="fortran")
    scores = model.predict(catboost.Pool(x), thread_count=-1)
    scored = (table if columns == "all" else table.select("id")).with_columns(score=scores)
    if target.endswith(".csv"):
        scored.write_csv(target)
    else:
        scored.write_parquet(target, compression="uncompressed", statistics=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
