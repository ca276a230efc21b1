"""The script that `shortlist score` replaces, polars with CatBoost.

    MODEL INPUT OUTPUT all|id whole|streamed

It uses every core, gives CatBoost float32 in the column order that it takes without a copy, and
writes Parquet without compression or statistics, which cost time.
"""

import sys

import catboost
import polars as pl


def main(path: str, source: str, target: str, columns: str, way: str) -> None:
    model = catboost.CatBoost().load_model(path)
    names = model.feature_names_
    if source.endswith(".parquet"):
        table = pl.scan_parquet(source)
    else:
        table = pl.scan_csv(source, schema_overrides=dict.fromkeys(names, pl.Float32))
    parts = []
    for part in [table.collect()] if way == "whole" else table.collect_batches(chunk_size=1 << 16):
        x = part.select(names).to_numpy(order="fortran")
        scores = model.predict(catboost.Pool(x), thread_count=-1)
        parts.append((part if columns == "all" else part.select("id")).with_columns(score=scores))
    if target.endswith(".csv"):
        pl.concat(parts).write_csv(target)
    else:
        pl.concat(parts).write_parquet(target, compression="uncompressed", statistics=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
