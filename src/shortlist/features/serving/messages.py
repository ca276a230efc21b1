"""The messages of the Features service, to and from Shortlist's own types."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shortlist.errors import InputError
from shortlist.features.events.frames import check_size, event_frame
from shortlist.features.events.times import LAST_TIME, check_times
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array, Arrow, Column, Frame
from shortlist.inputs.ids import as_id, as_ids
from shortlist.inputs.limits import check_candidates
from shortlist.inputs.times import moment
from shortlist.schema import Id
from shortlist.v1 import features_pb2 as pb
from shortlist.wire.plain import from_value
from shortlist.wire.tensors import read_column, read_table, write_column, write_table

SERVICE = "shortlist.v1.Features"
KEY_MISSING = "counter_key_missing"


@dataclass(frozen=True)
class Receipt:
    recorded: int
    duplicates: int
    """Events that were left out because their ids had been seen."""
    incomplete: int = field(default=0, compare=False, repr=False)
    """Recorded events that a counter of their action left out, for want of a field in its `by`."""

    @property
    def flags(self) -> tuple[str, ...]:
        return (KEY_MISSING,) if self.incomplete else ()


def receipt_for(new: Array, lacking: Mapping[str, Array]) -> Receipt:
    """From which events were new, and which lack each field."""
    recorded = int(np.count_nonzero(new))
    incomplete = np.count_nonzero(new & np.any(list(lacking.values()), axis=0)) if lacking else 0
    return Receipt(recorded, len(new) - recorded, int(incomplete))


@dataclass(frozen=True)
class Query:
    """What `features` asks for."""

    user: Id | None = None
    ids: Column | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """One value, or a list with one for each id."""
    at: float | None = None
    model: str = ""
    version: str = ""


def as_query(
    user: Any = None,
    ids: Any = None,
    fields: Mapping[str, Any] | None = None,
    at: Any = None,
    model: str = "",
    version: str | int = "",
) -> Query:
    if at is not None:
        at = moment(at)
        check_times(np.array([at]), "at", LAST_TIME)
    user, ids = None if user is None else as_id(user), None if ids is None else as_ids(ids)
    return Query(user, ids, fields or {}, at, model, str(version))


def write_events(events: Any) -> bytes:
    frame, message = event_frame(events), pb.RecordRequest()
    check_size(frame.rows, frame.width)
    if (matrix := write_table(frame, message.packed_events)) is not None:
        message.packed_events.matrix = matrix.tobytes()
    return message.SerializeToString()


def read_events(message: pb.RecordRequest) -> Frame:
    if not message.HasField("packed_events"):
        check_size(len(message.events))
        events = [{name: from_value(v) for name, v in e.fields.items()} for e in message.events]
        return event_frame(events)
    if message.events:
        raise InputError("expected events or packed_events, found both")
    table = message.packed_events
    check_size(table.rows, len(table.names) + len(table.columns))
    return read_table(table)


def read_receipt(data: bytes) -> Receipt:
    reply = pb.RecordReply.FromString(data)
    return Receipt(reply.recorded, reply.duplicates, reply.incomplete)


def write_query(query: Query) -> bytes:
    message = pb.ReadRequest(at=query.at, model=query.model, version=query.version, packed=True)
    if query.user is not None:
        message.user.string_value = str(query.user)
    if query.ids is not None:
        write_column(query.ids, message.packed_ids)
    for name, value in query.fields.items():
        message.fields[name] = _as_text(np.asarray(value, object).tolist())
    return message.SerializeToString()


def _as_text(value: Any) -> Any:
    """A number in a Struct is a float, which would round a long id."""
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if value is None or isinstance(value, bool | float) else str(value)


def read_query(message: pb.ReadRequest, max_candidates: int) -> Query:
    check_candidates(len(message.ids), max_candidates)
    ids: Any = list(map(from_value, message.ids)) or None
    if message.HasField("packed_ids"):
        if ids:
            raise InputError("expected ids or packed_ids, found both")
        ids = read_column(message.packed_ids)
        check_candidates(len(ids) if hasattr(ids, "__len__") else 0, max_candidates)
    return as_query(
        from_value(message.user),
        ids,
        {name: from_value(value) for name, value in message.fields.fields.items()},
        message.at if message.HasField("at") else None,
        message.model,
        message.version,
    )


def write_values(values: Mapping[str, Array], packed: bool) -> bytes:
    reply = pb.ReadReply()
    for name, array in values.items():
        if not packed:
            reply.features[name] = plain(array)
            continue
        column = as_column(array.tolist()) if array.dtype == object else np.atleast_1d(array)
        write_column(column, reply.packed_features.add(name=name))
        if not array.ndim:
            reply.scalars.append(name)
    return reply.SerializeToString()


def plain(array: Array) -> Any:
    """For JSON, where integers that a float would round are strings."""
    rounds = array.dtype.kind in "iu" and (np.abs(array) > 2**53).any()
    return (array.astype(str) if rounds else array).tolist()


def read_values(data: bytes) -> dict[str, Array]:
    reply, values = pb.ReadReply.FromString(data), {}
    for message in reply.packed_features:
        column: Arrow = read_column(message)
        text = not isinstance(column, np.ndarray)
        array = np.array(column.to_pylist(), object) if text else column.copy()
        values[message.name] = array.reshape(()) if message.name in reply.scalars else array
    return values
