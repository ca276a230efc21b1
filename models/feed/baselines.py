"""What the ranker has to beat. Each learns from `past` and scores `future`, a column per task."""

import numpy as np

from .dataset import SENT, TASKS, Dataset
from .networks import ITEM_FIELDS, SESSIONS
from .params import Params

PRIOR_VIEWS = 20


def popularity(past: Dataset, future: Dataset, _: Params) -> np.ndarray:
    """Each item's own rate, drawn towards the overall rate if it had few views."""
    ids, labels = past.items["item_id"], past.labels()
    rows = ids.searchsorted(past.rows["item_id"])
    actions = np.column_stack([np.bincount(rows, column, len(ids)) for column in labels.T])
    views = np.bincount(rows, minlength=len(ids))[:, None]
    rates = (actions + PRIOR_VIEWS * labels.mean(0)) / (views + PRIOR_VIEWS)
    return rates[ids.searchsorted(future.rows["item_id"])]


def boosted_trees(past: Dataset, future: Dataset, params: Params, trees: int = 300) -> np.ndarray:
    """CatBoost keeps its own target statistics, in time order, for the networks' keys."""
    from catboost import CatBoostClassifier, Pool

    keys = list(dict.fromkeys([*params.keys, *SENT, *ITEM_FIELDS]))
    train, test = (_matrix(part, keys) for part in (past, future))
    scores = []
    for task in TASKS:
        model = CatBoostClassifier(
            iterations=trees,
            learning_rate=0.1,
            has_time=True,
            max_ctr_complexity=1,
            random_seed=params.seed,
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        )
        model.fit(Pool(train, past.rows[task].astype(int), cat_features=keys))
        scores.append(model.predict_proba(test, thread_count=1)[:, 1])
    return np.column_stack(scores)


def _matrix(data: Dataset, keys: list[str]) -> object:
    import pandas as pd

    x = data.inputs()
    numbers = [x[name] for name in ("user_numbers", "item_numbers", "content") if name in x]
    numbers += [x[name] for name in ("user_traits", "item_traits", *data.counters)]
    for name in SESSIONS:
        codes = x[f"{name}_codes"]
        alike = codes * (x[f"{name}_tags"] == x["tag"][:, None])
        # Trees cannot attend, so they get the latest codes, and a summary of the candidate's tag.
        numbers += [codes[:, :3], (codes > 0).sum(1), (alike > 0).sum(1), alike.max(1)]
        numbers += [part.sum(1) / (part > 0).sum(1).clip(1) for part in (codes, alike)]
    table = pd.DataFrame(np.column_stack(numbers).astype(np.float32)).add_prefix("number ")
    for key in keys:
        fields = pd.DataFrame({name: x[name] for name in key.split()})
        table[key] = pd.util.hash_pandas_object(fields, index=False).to_numpy().view(np.int64)
    return table
