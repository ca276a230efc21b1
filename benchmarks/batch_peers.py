"""The scripts that `shortlist score` replaces: MODEL INPUT OUTPUT all|id.

Both use every core, give CatBoost float32 in the column order that it takes without a copy, and
write Parquet with none of the encodings that cost time.
"""

import sys

import catboost
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FAST_PARQUET = {"use_dictionary": False, "compression": "none", "write_statistics": False}


def predict(model: catboost.CatBoost, x: np.ndarray) -> np.ndarray:
    return model.predict(catboost.Pool(np.asfortranarray(x)), thread_count=-1)


def from_parquet(model: catboost.CatBoost, source: str, target: str, everything: bool) -> None:
    writer = None
    for batch in pq.ParquetFile(source, memory_map=True).iter_batches(1 << 16):
        x = batch.select(model.feature_names_).to_tensor(row_major=False).to_numpy()
        kept = batch if everything else batch.select(["id"])
        scored = kept.append_column("score", pa.array(predict(model, x)))
        writer = writer or pq.ParquetWriter(target, scored.schema, **FAST_PARQUET)
        writer.write_batch(scored)
    writer.close()


def from_csv(model: catboost.CatBoost, source: str, target: str, everything: bool) -> None:
    import pandas as pd

    table = pd.read_csv(source, dtype=dict.fromkeys(model.feature_names_, np.float32))
    scores = pd.Series(predict(model, table[model.feature_names_].to_numpy()), name="score")
    scored = pd.concat([table if everything else table[["id"]], scores], axis=1)
    if target.endswith(".csv"):
        scored.to_csv(target, index=False)
    else:
        scored.to_parquet(target, index=False, **FAST_PARQUET)


if __name__ == "__main__":
    path, source, target, columns = sys.argv[1:]
    script = from_parquet if source.endswith(".parquet") else from_csv
    script(catboost.CatBoost().load_model(path), source, target, columns == "all")
