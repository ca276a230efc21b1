"""Labels the rows of a request log with the events that followed them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.errors import InputError
from shortlist.features.events.batch import REQUEST_ID
from shortlist.features.logs.request_rows import ITEM_KEY, REQUEST_TIME, SERVED_RANK, USER_KEY
from shortlist.features.logs.writer import FORMAT, FORMAT_KEY
from shortlist.features.replaying.scratch import PastEvents
from shortlist.features.replaying.timelines import Timelines, sortable_keys
from shortlist.features.state.keys import ABSENT, as_codes
from shortlist.files import write_table
from shortlist.files.chunks import reading
from shortlist.files.convert import is_list, is_string
from shortlist.files.discovery import find_files
from shortlist.inputs.columns import from_arrow
from shortlist.inputs.frame import Array, Arrow
from shortlist.progress import progress

_BY_USER, _BY_REQUEST = ("user", "item"), (REQUEST_ID, "item")
_ROWS = 16_384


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


def write_samples(log: Path, events: PastEvents, labelling: Labelling, output: Path) -> Tally:
    """`events` have the codes of their request ids."""
    files = find_files(log)
    schema = _common_schema(files)
    labels = {action: f"label_{action}" for action in labelling.actions}
    whole = pa.schema([*schema, *((name, pa.int8()) for name in labels.values())])
    outcomes = _Outcomes(events, labelling)
    tally, last = Tally(0, dict.fromkeys(labels, 0)), events.newest
    with write_table(output, whole, files) as writer, progress("joining", len(files)) as advance:
        for file in files:
            for batch, codes, times in _logged(file):
                found = outcomes.after(codes, times)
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
    """An event with a request id labels that request alone. Any other labels its user's."""

    def __init__(self, events: PastEvents, labelling: Labelling) -> None:
        self._window = labelling.window
        self._timelines = {
            (action, by): Timelines(events, _outcomes(events, action, by))
            for action in filter(None, (*labelling.actions, labelling.shown))
            for by in (_BY_USER, _BY_REQUEST)
        }

    def after(self, codes: dict[str, Array], times: Array) -> dict[str, Array]:
        found = {action: np.zeros(len(times), bool) for action, _ in self._timelines}
        for (action, by), timelines in self._timelines.items():
            # An event that names its request followed it, whatever the sender's clock said.
            start = times if by == _BY_USER else np.zeros(len(times))
            keys = sortable_keys(by, codes, len(times))
            for rows, first, last, _ in timelines.between(keys, start, times + self._window):
                found[action][rows] |= first < last
        return found


def _outcomes(
    past: PastEvents, action: str, by: tuple[str, ...]
) -> Iterator[tuple[Array, Array, Array]]:
    for events in past:
        named = events.codes[REQUEST_ID] != ABSENT
        rows = np.flatnonzero(events.of(action) & (named if by == _BY_REQUEST else ~named))
        keys = sortable_keys(by, events.codes, len(events))[rows]
        yield keys, _latest(events.times[rows]), np.empty((len(rows), 0))


def _latest(times: Array) -> Array:
    """A time in whole seconds or milliseconds was cut short: its event may be that much later."""
    milliseconds = np.abs(times * 1e3 - np.round(times * 1e3)) < 5e-4
    return times + np.where(times % 1 == 0, 1 - 1e-6, milliseconds * (1e-3 - 1e-6))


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
    """Callers differ: one sends a category as 3 and one as "3", or a flag as true and as 1.

    Version 0.1 also logged a number that came as [[1.0]] in its lists.
    """
    depths: dict[str, int] = {}
    for field in (field for schema in schemas for field in schema):
        depths[field.name] = min(_depth(field.type), depths.get(field.name, _depth(field.type)))

    def shallow(field: Arrow) -> Arrow:
        while _depth(field.type) > depths[field.name]:
            field = field.with_type(field.type.value_type)
        return field

    schemas = [pa.schema(map(shallow, schema), schema.metadata) for schema in schemas]
    fields = {(field.name, field.type) for schema in schemas for field in schema}
    texts = {name for name, kind in fields if is_string(kind)}
    numbers = {name for name, kind in fields if kind != pa.bool_()}

    def widened(field: Arrow) -> Arrow:
        if field.name in texts and pa.types.is_primitive(field.type):
            return field.with_type(pa.string())
        mixed = field.type == pa.bool_() and field.name in numbers
        return field.with_type(pa.int8()) if mixed else field

    return [pa.schema(map(widened, schema), schema.metadata) for schema in schemas]


def _logged(file: Path) -> Iterator[tuple[Arrow, dict[str, Array], Array]]:
    """Rows of a log, with the codes of their user, item and request, and their time."""
    with reading(file), pq.ParquetFile(file) as parquet:
        metadata = parquet.schema_arrow.metadata
        names = {"user": metadata[USER_KEY].decode(), "item": metadata[ITEM_KEY].decode()}
        names[REQUEST_ID] = REQUEST_ID
        for batch in parquet.iter_batches(_ROWS):
            codes = {key: logged_codes(batch, name) for key, name in names.items()}
            times = batch[REQUEST_TIME].cast(pa.int64()).to_numpy() / 1e6
            yield batch, codes, times


def logged_codes(batch: Arrow, name: str) -> Array:
    if name not in batch.schema.names:
        return np.full(batch.num_rows, ABSENT)
    return as_codes(from_arrow(_unnested(batch[name], 0)), name)


def _column(batch: Arrow, field: Arrow) -> Arrow:
    if field.name not in batch.schema.names:
        return pa.nulls(batch.num_rows, field.type)
    return _unnested(batch[field.name], _depth(field.type)).cast(field.type, safe=False)


def _depth(kind: Arrow) -> int:
    return 1 + _depth(kind.value_type) if is_list(kind) else 0


def _unnested(column: Arrow, depth: int) -> Arrow:
    """With each row's values in lists that are nested no deeper than this."""
    if _depth(column.type) <= depth:
        return column
    values = pc.list_flatten(column, recursive=True)
    if depth > 1 or (depth == 0 and len(values) != len(column)):
        raise InputError("the logs disagree on the shape of an input; give one model's folder")
    return (
        pa.FixedSizeListArray.from_arrays(values, len(values) // len(column)) if depth else values
    )
