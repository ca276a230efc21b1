"""Converts the state of format 1, which version 0.1 wrote, when it is first opened.

    e ID              an event's id
    c TAG CODES...    counters; the record is still valid, and only a user's key changes
    h TAG USER        the head of a queue, and under t its tail; under o its part in a cold store

A queue's part is a count, the time at which it last spilled, entries, and then the texts of ids.
"""

import struct
import time
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import id_hashes
from shortlist.features.state.keys import COUNTERS, QUEUE, USER_COUNTERS, tag
from shortlist.features.state.queues import CELL, text_cells
from shortlist.features.state.stores import records
from shortlist.features.state.stores.journal import STAMP, stamp
from shortlist.features.state.stores.seen_ids import SeenIds

if TYPE_CHECKING:
    from shortlist.stores.valkey_nodes import ValkeyNodes

_ID, _HEAD, _TAIL, _COLD = b"e", b"h", b"t", b"o"
_HEADER = struct.Struct("<II")
_PREFIX, _LEASE = b"shortlist:1:", b"shortlist:1-writer"
_STEP = 100_000


def _converted(key: bytes, value: bytes, tail: bytes, by_user: set[bytes]) -> tuple[bytes, bytes]:
    """The key and the record in format 2."""
    kind, meaning, user, rest = key[:1], key[1:8], key[8:16], key[16:]
    if kind == COUNTERS:
        return USER_COUNTERS + user + meaning + rest if meaning in by_user else key, value
    _, spilled = _HEADER.unpack_from(value)
    return QUEUE + user + meaning, (_cells(tail) if spilled and tail else b"") + _cells(value)


def _cells(part: bytes) -> bytes:
    end = _HEADER.size + _HEADER.unpack_from(part)[0] * CELL.itemsize
    texts = (text_cells(text.decode()) for text in part[end:].split(b"\xff")[:-1])
    return b"".join([part[_HEADER.size : end], *texts])


def _tags_by_user(declarations: Declarations) -> set[bytes]:
    return {tag(*by) for by in declarations.everything.counters if "user" in by}


def convert_lmdb(transaction: Any, seen: SeenIds, declarations: Declarations) -> None:
    by_user, now = _tags_by_user(declarations), time.time()
    while keys := list(islice(records.keys_from(transaction, _ID), _STEP)):
        expires = [int.from_bytes(transaction.pop(key)[:STAMP]) for key in keys]
        seen.add(transaction, id_hashes([key[1:] for key in keys]), np.array(expires), now)
    for prefix in _HEAD, _COLD, _TAIL, b"!duty", *(COUNTERS + meaning for meaning in by_user):
        while keys := list(islice(records.keys_from(transaction, prefix), _STEP)):
            for key in keys:
                value = transaction.pop(key)
                if prefix not in (_TAIL, b"!duty") and value > stamp(now):
                    tail = transaction.get(_TAIL + key[1:], b"")[STAMP:]
                    key, cells = _converted(key, value[STAMP:], tail, by_user)
                    records.put(transaction, key, value[:STAMP], cells)


def convert_valkey(nodes: "ValkeyNodes", declarations: Declarations) -> None:
    """Several servers may do this at once, and one that is killed is followed by the next."""
    from shortlist.features.state.stores import scripts

    by_user = _tags_by_user(declarations)
    # Servers of version 0.1 write only while they hold this lease.
    nodes.call(_LEASE, "SET", _LEASE, "converted to format 2", write=True)
    for names in nodes.scan(_PREFIX + b"[cheo]*"):
        keys = [name[len(_PREFIX) :] for name in names]
        tails = [_PREFIX + _TAIL + key[1:] for key in keys]
        found = nodes.call(b"", "MGET", *names, *tails) if keys else []
        moves = []
        for at, key in enumerate(keys):
            if not (value := found[at]):
                continue
            if key[:1] == _ID:
                name = index = scripts.id_name(id_hashes([key[1:]]).item())
            else:
                new_key, value = _converted(key, value, found[len(keys) + at], by_user)
                name, index = scripts.names_of(new_key)
            tail = tails[at] if key[:1] == _HEAD else names[at]
            moves.append((0, scripts.move(names[at], tail, name, index, value)))
        nodes.round(moves, write=True)
