"""Labels the rows of a request log with the events that followed them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.errors import InputError
from shortlist.features.events.batch import Events
from shortlist.features.history import Timeline, sortable_keys
from shortlist.features.logs.request_log import ITEM_KEY, REQUEST_TIME, SERVED_RANK, USER_KEY
from shortlist.features.logs.writer import FORMAT, FORMAT_KEY
from shortlist.features.state.keys import ABSENT, as_codes
from shortlist.files import write_table
from shortlist.files.chunks import reading
from shortlist.files.convert import is_string
from shortlist.files.discovery import find_files
from shortlist.inputs.columns import from_arrow
from shortlist.inputs.frame import Array, Arrow
from shortlist.progress import progress

_PAIR = ("user", "item")


@dataclass(frozen=True)
class Labelling:
    actions: Sequence[str]
    window: float
    """How many seconds after a request an event still counts as its outcome."""
    shown: str | None = None
    """Keep only the rows that have an event of this action."""


@dataclass
class Tally:
    rows: int
    positives: dict[str, int]
    unsettled: int = 0
    """The rows whose window ends after the last event, so that a label may yet change."""


def write_samples(log: Path, events: Events, labelling: Labelling, output: Path) -> Tally:
    files = find_files(log)
    schema = _common_schema(files)
    labels = {action: f"label_{action}" for action in labelling.actions}
    whole = pa.schema([*schema, *((name, pa.int8()) for name in labels.values())])
    outcomes = _Outcomes(events, labelling)
    tally, last = Tally(0, dict.fromkeys(labels, 0)), events.times.max(initial=0)
    with write_table(output, whole, files) as writer, progress("joining", len(files)) as advance:
        for file in files:
            for batch, keys, times in _logged(file):
                found = outcomes.after(keys, times)
                kept = batch[SERVED_RANK].is_valid().to_numpy(zero_copy_only=False)
                kept = kept & found[labelling.shown] if labelling.shown else kept
                columns = [_column(batch, field) for field in schema]
                columns += [
                    pa.array(found[action], pa.bool_()).cast(pa.int8()) for action in labels
                ]
                writer.write(pa.RecordBatch.from_arrays(columns, schema=whole).filter(kept))
                tally.rows += int(kept.sum())
                tally.unsettled += int((times[kept] + labelling.window > last).sum())
                for action in labels:
                    tally.positives[action] += int(found[action][kept].sum())
            advance(1)
    return tally


class _Outcomes:
    def __init__(self, events: Events, labelling: Labelling) -> None:
        keys, self._window = sortable_keys(_PAIR, events.codes, len(events)), labelling.window
        self._timelines = {
            action: Timeline(keys[events.of(action)], events.times[events.of(action)])
            for action in filter(None, (*labelling.actions, labelling.shown))
        }

    def after(self, keys: Array, times: Array) -> dict[str, Array]:
        return {
            action: np.less(*timeline.between(keys, times, times + self._window))
            for action, timeline in self._timelines.items()
        }


def _common_schema(files: Sequence[Path]) -> Arrow:
    """Models and versions differ in their inputs. A row has nulls for those that it lacks."""
    schemas = []
    for file in files:
        with reading(file):
            schemas.append(pq.read_schema(file))
        metadata = schemas[-1].metadata or {}
        if USER_KEY not in metadata:
            raise InputError(f"{file} is not a request log; give the folder of serve --request-log")
        if (found := metadata.get(FORMAT_KEY, b"").decode()) != str(FORMAT):
            raise InputError(
                f"{file}: expected log format {FORMAT}, found {found}; upgrade Shortlist"
            )
    try:
        return pa.unify_schemas(_reconciled(schemas), promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"the logs disagree ({error}); give one model's folder") from None


def _reconciled(schemas: Sequence[Arrow]) -> list[Arrow]:
    """Callers differ: one sends a category as 3 and one as "3", or a flag as true and as 1."""
    fields = {(field.name, field.type) for schema in schemas for field in schema}
    texts = {name for name, kind in fields if is_string(kind)}
    numbers = {name for name, kind in fields if kind != pa.bool_()}

    def widened(field: Arrow) -> Arrow:
        if field.name in texts and pa.types.is_primitive(field.type):
            return field.with_type(pa.string())
        mixed = field.type == pa.bool_() and field.name in numbers
        return field.with_type(pa.int8()) if mixed else field

    return [pa.schema(map(widened, schema), schema.metadata) for schema in schemas]


def _logged(file: Path) -> Iterator[tuple[Arrow, Array, Array]]:
    """Rows of a log, with the key of their user and item, and their time."""
    with reading(file), pq.ParquetFile(file) as parquet:
        metadata = parquet.schema_arrow.metadata
        names = {"user": metadata[USER_KEY].decode(), "item": metadata[ITEM_KEY].decode()}
        for batch in parquet.iter_batches(8192):
            codes = {key: _codes(batch, name) for key, name in names.items()}
            times = batch[REQUEST_TIME].cast(pa.int64()).to_numpy() / 1e6
            yield batch, sortable_keys(_PAIR, codes, len(times)), times


def _codes(batch: Arrow, name: str) -> Array:
    if name not in batch.schema.names:
        return np.full(batch.num_rows, ABSENT)
    return as_codes(from_arrow(batch[name]), name)


def _column(batch: Arrow, field: Arrow) -> Arrow:
    if field.name not in batch.schema.names:
        return pa.nulls(batch.num_rows, field.type)
    return batch[field.name].cast(field.type, safe=False)
