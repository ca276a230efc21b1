"""The prepared rows and profiles, and the names of the networks' inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shortlist.errors import InputError
from shortlist.features.declarations import FEATURES_FILE, read_declarations
from shortlist.features.logs.columns import to_arrow
from shortlist.files import open_table, write_table
from shortlist.inputs.columns import from_arrow

Columns = dict[str, np.ndarray]

TABLES = ("users.parquet", "items.parquet", "rows.parquet")
TASKS = ("click", "long_view", "like")
SENT = ("tab", "hour")
"""The context that callers send. Live features are the rest of it."""
ANONYMOUS = -1
"""The id of an empty profile, which stands in for users who are newer than the model."""


@dataclass(frozen=True)
class Dataset:
    folder: Path
    users: Columns
    items: Columns
    """Both in the order of their ids."""
    rows: Columns
    """Impressions in time order: time, day, ids, context and labels."""
    context: tuple[str, ...]
    counters: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.rows["time"])

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in (*TABLES, FEATURES_FILE)]

    def take(self, which: slice | np.ndarray) -> "Dataset":
        return replace(self, rows=take(self.rows, which))

    def split(self, held_out_days: int) -> tuple["Dataset", "Dataset"]:
        days = np.unique(self.rows["day"])
        if held_out_days >= len(days):
            raise InputError(f"cannot hold out {held_out_days} days of {len(days)}; hold out fewer")
        past = self.rows["day"] <= days[-1 - held_out_days]
        return self.take(past), self.take(~past)

    def inputs(self) -> Columns:
        """Each row joined with its profiles."""
        users = take(self.users, self.users["user_id"].searchsorted(self.rows["user_id"]))
        items = take(self.items, self.items["item_id"].searchsorted(self.rows["item_id"]))
        return users | items | {name: self.rows[name] for name in self.context}

    def layout(self) -> dict[str, tuple[int, ...]]:
        return {name: column.shape[1:] for name, column in self.take(slice(1)).inputs().items()}

    def labels(self) -> np.ndarray:
        return np.column_stack([self.rows[task] for task in TASKS]).astype(np.float32)

    def request(self, row: int) -> dict[str, object]:
        """One row as the arguments of `score`, with its features as they were at the time."""
        values = {name: column[row] for name, column in self.rows.items()}
        context = {name: values[name] for name in self.context}
        return {"user": int(values["user_id"]), "ids": [int(values["item_id"])], "context": context}


def read_dataset(folder: Path) -> Dataset:
    tables = [read_columns(folder / name) for name in TABLES]
    features = read_declarations(folder / FEATURES_FILE)
    context = (*SENT, *features.everything.features)
    return Dataset(folder, *tables, context, (*features.counter, *features.rate))


def take(columns: Mapping[str, np.ndarray], which: slice | np.ndarray) -> Columns:
    return {name: column[which] for name, column in columns.items()}


def read_columns(path: Path) -> Columns:
    table = open_table(path).read()
    return {name: from_arrow(table[name]) for name in table.column_names}


def write_columns(path: Path, columns: Mapping[str, object]) -> None:
    batch = pa.record_batch({name: to_arrow(column) for name, column in columns.items()})
    with write_table(path, batch.schema) as writer:
        writer.write(batch)
