"""Writes a small Parquet file of graded search results, with missing values and query features."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa

from shortlist.files import write_table


def generate(path: Path, queries: int = 400, documents: int = 25) -> Path:
    rng, rows = np.random.default_rng(0), queries * documents
    words = rng.integers(1, 7, queries).repeat(documents)
    newsy = rng.beta(0.5, 1, queries).repeat(documents)
    bm25, title, clicks = rng.gamma(4, 2.5, rows), rng.random(rows), rng.beta(1.5, 10, rows)
    age = rng.exponential(300, rows)
    # A query's own features order nothing. They say which of a document's features matter.
    relevance = bm25 / 10 + 3 * title / words + 6 * clicks + 4 * newsy * np.exp(-age / 100)
    columns = {
        "qid": np.arange(queries).repeat(documents),
        "label": np.digitize(relevance + rng.normal(0, 0.5, rows), [2.7, 3.6, 4.5, 5.4]),
        "bm25": bm25,
        "title_match": title,
        "click_rate": pa.array(clicks, mask=rng.random(rows) < 0.2),
        "age_days": age,
        "url_length": rng.integers(15, 120, rows),
        "query_words": words,
        "query_newsiness": pa.array(newsy, mask=(rng.random(queries) < 0.1).repeat(documents)),
    }
    batch = pa.record_batch(columns)
    with write_table(path, batch.schema) as writer:
        writer.write(batch)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    generate(parser.parse_args().out)
