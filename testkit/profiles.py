"""A catalogue of users and items for the shared `ranker`, and the scores to expect from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import shortlist

ITEM, USER = ["clicks", "freshness", "length"], ["query_len"]


@dataclass
class Catalogue:
    """Item `10 * n` and user `"u{n}"` have the values of the ranker's row n."""

    ranker: Any

    def columns(self, names, rows):
        return {name: self.ranker.x[rows, self.ranker.names.index(name)] for name in names}

    def items(self, rows=range(300), ids=None):
        ids = [10 * row for row in rows] if ids is None else ids
        return {"item_id": ids, **self.columns(ITEM, list(rows))}

    def users(self, rows=range(20)):
        return {"user_id": [f"u{row}" for row in rows], **self.columns(USER, list(rows))}

    def profile(self, names, row):
        return {name: float(value) for name, value in self.columns(names, row).items()}

    def live(self, count):
        """The columns that come with a request."""
        return self.columns(["bm25", "title_match"], list(range(count)))

    def compile(self, folder, **options):
        tables = {"users": self.users(), "items": self.items(), **options}
        return shortlist.load(shortlist.compile(self.ranker.path, folder, **tables))

    def check(self, scores, items, user, where=slice(None)):
        """The scores of `live` candidates with these rows' profiles are CatBoost's."""
        columns = {
            **self.live(len(items)),
            **self.columns(ITEM, list(items)),
            **self.columns(USER, [user] * len(items)),
        }
        x = np.column_stack([columns[name] for name in self.ranker.names])
        np.testing.assert_allclose(scores, self.ranker.model.predict(x)[where], atol=1e-6)
