"""A change as the bytes of one entry of the log.

uint8 action, uint32 number of times, uint32 size of the key's name, uint32 size of the ids
the times as float64 (one for all rows, or one each), the key's name,
the ids as a shortlist.v1.Column, and the columns as a shortlist.v1.Table
"""

import struct
from typing import get_args

import numpy as np

from shortlist.changes.messages import pack_table
from shortlist.inputs.frame import EMPTY, Array
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.change import Action, Change
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.tensors import read_column, read_table, write_column

_ACTIONS: tuple[Action, ...] = get_args(Action)
_HEADER = struct.Struct("<B3I")


class ChangeEntry:
    """A change in bytes, but for its times, which are known only once it has its turn."""

    def __init__(self, change: Change) -> None:
        ids, table, key = pb.Column(), pb.Table(), change.key.encode()
        write_column(change.ids, ids)
        pack_table(change.columns, table)
        parts = key, ids.SerializeToString(), table.SerializeToString()
        self._action, self._sizes = _ACTIONS.index(change.action), (len(key), len(parts[1]))
        self._body = b"".join(parts)

    def at(self, times: Array) -> bytes:
        header = _HEADER.pack(self._action, len(times), *self._sizes)
        return b"".join((header, times.astype("<f8").tobytes(), self._body))


def read_entry(scope: StoredScope, data: bytes) -> Change:
    action, count, key_size, ids_size = _HEADER.unpack_from(data)
    times = np.frombuffer(data, "<f8", count, _HEADER.size)
    key_at = _HEADER.size + times.nbytes
    ids_at, table_at = key_at + key_size, key_at + key_size + ids_size
    ids = read_column(pb.Column.FromString(data[ids_at:table_at]))
    rows, key = len(ids), data[key_at:ids_at].decode()  # type: ignore[arg-type]
    columns = read_table(pb.Table.FromString(data[table_at:])) if key else EMPTY
    times = times.repeat(rows) if count == 1 else times
    return Change(scope, _ACTIONS[action], ids, times, columns, key)
