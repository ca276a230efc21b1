"""Upsert, Remove and Forget requests to and from bytes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from google.protobuf.struct_pb2 import Value

from shortlist.errors import InputError, TooLargeError, preview
from shortlist.inputs.frame import Frame
from shortlist.inputs.ids import as_id, as_ids, one_id
from shortlist.inputs.limits import check_columns
from shortlist.inputs.tables import as_frame
from shortlist.v1 import profiles_pb2 as pb
from shortlist.v1.ranking_pb2 import FLOAT32, Table
from shortlist.wire.plain import from_value
from shortlist.wire.requests import MAX_PLAIN_BYTES
from shortlist.wire.tensors import read_column, read_table, write_column, write_table

PROFILES = "shortlist.v1.Profiles"
MAX_ROWS = 100_000

_Scope = Literal["user", "item"]


@dataclass(frozen=True)
class ChangeCall:
    action: Literal["upsert", "remove", "forget"]
    parts: Mapping[_Scope, Any]
    """A Frame of profiles for an upsert, and otherwise the ids."""

    def __post_init__(self) -> None:
        if not self.parts:
            raise InputError(f"expected items or users to {self.action}, found neither")
        for part in self.parts.values():
            _check_size(*((part.rows, part.width) if isinstance(part, Frame) else (len(part), 0)))


def as_upsert(items: Any = None, users: Any = None) -> ChangeCall:
    return ChangeCall("upsert", {scope: _profiles(rows) for scope, rows in _given(items, users)})


def as_remove(items: Any = None, users: Any = None) -> ChangeCall:
    return ChangeCall(
        "remove", {s: as_ids(_listed(ids), f"{s}s") for s, ids in _given(items, users)}
    )


def as_forget(user: Any) -> ChangeCall:
    return ChangeCall("forget", {"user": one_id(as_id(user))})


def write_change(call: ChangeCall) -> bytes:
    if call.action == "forget":
        user = Value(string_value=str(call.parts["user"].tolist()[0]))
        return pb.ForgetRequest(user=user).SerializeToString()
    message = pb.UpsertRequest() if call.action == "upsert" else pb.RemoveRequest()
    for scope, part in call.parts.items():
        target = getattr(message, f"packed_{scope}s")
        target.SetInParent()
        (pack_table if call.action == "upsert" else write_column)(part, target)
    return message.SerializeToString()


def pack_table(frame: Frame, message: Table) -> None:
    if (matrix := write_table(frame, message)) is not None:
        message.matrix = matrix.tobytes()


def read_upsert(message: pb.UpsertRequest) -> ChangeCall:
    def read(name: str) -> Any:
        if _is_packed(message, name):
            table = getattr(message, f"packed_{name}")
            _check_size(table.rows, len(table.names) + len(table.columns))
            return read_table(table)
        rows = getattr(message, name)
        return [
            {key: from_value(value) for key, value in row.fields.items()} for row in rows
        ] or None

    return as_upsert(read("items"), read("users"))


def read_remove(message: pb.RemoveRequest) -> ChangeCall:
    def read(name: str) -> Any:
        if not _is_packed(message, name):
            return list(map(from_value, getattr(message, name))) or None
        column = getattr(message, f"packed_{name}")
        if column.type == FLOAT32 and column.data:
            raise InputError("expected integers or strings; set the type of the ids", column=name)
        return read_column(column)

    return as_remove(read("items"), read("users"))


def read_forget(message: pb.ForgetRequest) -> ChangeCall:
    return as_forget(from_value(message.user))


def _given(items: Any, users: Any) -> list[tuple[_Scope, Any]]:
    both: tuple[tuple[_Scope, Any], ...] = ("item", items), ("user", users)
    return [(scope, part) for scope, part in both if part is not None]


def _profiles(table: Any) -> Frame:
    """As for `compile`, a pandas index may be the key."""
    if hasattr(table, "reset_index") and set(table.index.names).isdisjoint([None, *table.columns]):
        table = table.reset_index()
    if isinstance(table, Mapping) and any(map(np.isscalar, table.values())):
        raise InputError("expected a list for each column, found a single value; put it in [ ]")
    if isinstance(table, list) and table and isinstance(first := table[0], Mapping):
        for row, values in enumerate(table):
            if isinstance(values, Mapping) and (odd := values.keys() ^ first.keys()):
                reason = f"has other columns than row 0 ({preview(odd)}); send it in another call"
                raise InputError(reason, row)
    return as_frame(table)


def _listed(ids: Any) -> Any:
    return list(ids) if isinstance(ids, set | frozenset) else ids


def _is_packed(message: Any, name: str) -> bool:
    plain, packed = getattr(message, name), bool(message.HasField(f"packed_{name}"))
    if packed and plain:
        raise InputError(f"expected {name} or packed_{name}, found both")
    _check_size(len(plain), 0)
    if sum(value.ByteSize() for value in plain) > MAX_PLAIN_BYTES:
        raise TooLargeError(f"expected at most {MAX_PLAIN_BYTES} bytes in the plain form")
    return packed


def _check_size(rows: int, columns: int) -> None:
    check_columns(columns)
    if rows > MAX_ROWS:
        raise TooLargeError(
            f"expected at most {MAX_ROWS:,} rows, found {rows:,}; send them in several calls, or "
            "use `shortlist update`"
        )
