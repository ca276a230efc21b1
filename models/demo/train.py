"""Trains the small ranker that `shortlist demo` serves, on generated search results."""

from pathlib import Path

import catboost
import numpy as np

TARGET = Path(__file__).parents[2] / "src" / "shortlist" / "demo" / "ranker.cbm"
QUERIES, DOCUMENTS = 600, 30


def main() -> None:
    rng, rows = np.random.default_rng(0), QUERIES * DOCUMENTS
    features = {
        "bm25": rng.gamma(4, 2.5, rows),
        "title_match": rng.integers(0, 5, rows) / 4,
        "click_rate": np.where(rng.random(rows) < 0.1, np.nan, rng.beta(1.5, 10, rows)),
        "age_days": rng.exponential(500, rows),
        "spam_score": rng.beta(0.5, 5, rows),
        "query_words": rng.integers(1, 7, QUERIES).repeat(DOCUMENTS),
    }
    # Titles matter most for short queries, and spam spoils everything else.
    relevance = (1 - features["spam_score"]) ** 2 * (
        features["bm25"] / 8
        + features["title_match"] * 3 / np.sqrt(features["query_words"])
        + np.nan_to_num(features["click_rate"], nan=0.1) * 5
        + np.exp(-features["age_days"] / 200)
    )
    grades = np.digitize(relevance + rng.normal(0, 0.4, rows), [2, 3, 3.8, 4.6])
    pool = catboost.Pool(
        np.column_stack(list(features.values())),
        grades,
        group_id=np.arange(rows) // DOCUMENTS,
        feature_names=list(features),
    )
    model = catboost.CatBoostRanker(
        iterations=100, learning_rate=0.1, thread_count=1, verbose=False, allow_writing_files=False
    )
    model.fit(pool)
    metadata = model.get_metadata()
    for key in set(metadata) - {"params"}:  # The rest is about the run and the machine.
        del metadata[key]
    model.save_model(TARGET)


if __name__ == "__main__":
    main()
