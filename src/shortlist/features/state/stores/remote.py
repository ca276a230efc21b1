"""Valkey or Redis, on one node or many, shared by many servers.

No transaction spans a cluster, and writers take no lock. A write instead has four steps, each one
parallel round, and each harmless when it is done again:

1. Store the whole write under a new token, as unfinished.
2. Claim each event's id for the token. An event whose id another token holds is a retry.
3. In each partition, append the new events' cells and leave a marker, unless it is there already.
4. Drop the unfinished write, and queue its log rows.

Anyone can therefore finish a write whose writer died. A retry does so before it answers, and the
upkeep does so for writes that nobody retries.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shortlist.errors import UnavailableError
from shortlist.features.declarations import Declarations
from shortlist.features.state.keys import QUEUE, code_bytes
from shortlist.features.state.stores import Compact, format1, scripts
from shortlist.features.state.stores.scripts import (
    PARTITIONS,
    PREFIXES,
    SLOT,
    milliseconds,
    partition_of,
)
from shortlist.features.state.stores.writes import (
    COMPACTION_STEP,
    FORMAT,
    LOG_LIFETIME,
    LogRows,
    Write,
    by_key,
    pack_rows,
    unpack,
)
from shortlist.inputs.frame import Array
from shortlist.stores.valkey_nodes import Command, ValkeyNodes

ABANDONED_SECONDS = 10.0
"""The age at which the upkeep takes an unfinished write for a dead writer's."""
_STALL_SECONDS = 600.0
"""How long a marker outlives the claims of its write, for a writer that wakes from a stall."""
_FORMAT_KEY = b"shortlist:format"
_UNFINISHED, _LOG, _MARKER = b"w", b"l", b"m"


class RemoteStore:
    local = False

    def __init__(self, nodes: ValkeyNodes, declarations: Declarations) -> None:
        """A server can start while the store is down."""
        self._nodes, self._declarations, self._checked = nodes, declarations, False
        with suppress(UnavailableError):
            self._check_format()

    def _check_format(self) -> None:
        nodes, current = self._nodes, b"%d" % FORMAT
        if (found := nodes.call(_FORMAT_KEY, "GET", _FORMAT_KEY)) is None:
            if not nodes.clustered:
                format1.convert_valkey(nodes, self._declarations)
            nodes.call(_FORMAT_KEY, "SET", _FORMAT_KEY, current, write=True)
        elif found != current:
            raise UnavailableError(
                f"the feature store {nodes.name} has format {found[:20].decode(errors='replace')}, "
                f"and this version reads up to {FORMAT}; upgrade Shortlist"
            )
        self._checked = True

    def _round(self, commands: Iterable[tuple[int, Command]], write: bool = False) -> list[Any]:
        """Each command comes with its partition."""
        if not self._checked:
            self._check_format()
        routed = [(SLOT[partition], command) for partition, command in commands]
        return self._nodes.round(routed, write) if routed else []

    def _shares(self, partitions: Iterable[int], count: int) -> dict[int, list[int]]:
        """The places that one command can take together. A single node takes all."""
        if not self._nodes.clustered:
            return {0: list(range(count))} if count else {}
        shares = defaultdict(list)
        for place, partition in enumerate(partitions):
            shares[partition].append(place)
        return shares

    def read(self, queues: Sequence[bytes], counters: Sequence[bytes] = ()) -> list[bytes]:
        keys = [*queues, *counters]
        partitions = list(map(partition_of, keys))
        names = [PREFIXES[partition] + key for partition, key in zip(partitions, keys, strict=True)]
        shares, found = self._shares(partitions, len(keys)), [b""] * len(keys)
        commands: list[tuple[int, Command]] = [
            (partition, ("MGET", *map(names.__getitem__, share)))
            for partition, share in shares.items()
        ]
        for share, values in zip(shares.values(), self._round(commands), strict=True):
            for place, value in zip(share, values, strict=True):
                if value:
                    found[place] = value
        return found

    def changed_keys(self) -> None:
        return None

    def append(self, write: Write, compact: Compact) -> Array:
        token = secrets.token_bytes(8) + int(time.time()).to_bytes(4)
        self._round([(token[0], ("HSET", _unfinished(token[0]), token, write.pack()))], True)
        new, owners, grown = self._carry_out(token, write)
        self._finish_others(owners)
        # The events are safe by now, and a later write will compact what this one could not.
        with suppress(UnavailableError):
            if found := [pair for pair in zip(grown, self.read(grown), strict=True) if pair[1]]:
                keys, records = map(list, zip(*found, strict=True))
                self.replace(keys, records, compact(keys, records))
        return new

    def _carry_out(
        self, token: bytes, write: Write, own: bool = True
    ) -> tuple[Array, set[bytes], list[bytes]]:
        """Which events were new, the tokens that hold the others, and the records to compact."""
        if own or _age(token) < write.retry_window:
            new, owners = self._claim(token, write)
        else:
            # An id that is free by now may be that of a retry, which has been counted.
            asked = ((hashed[0], ("GET", scripts.id_name(hashed))) for hashed in write.ids.tolist())
            new, owners = np.array([owner == token for owner in self._round(asked)], bool), set()
        grown = self._append(token, write.only(new))
        rows = pack_rows(new, write.rows) if write.log and new.any() else b""
        names = _unfinished(token[0]), token, _log(token[0], write.log)
        self._round([(token[0], scripts.finish(*names, rows, milliseconds(LOG_LIFETIME)))], True)
        return new, owners, grown

    def _claim(self, token: bytes, write: Write) -> tuple[Array, set[bytes]]:
        ids, life = write.ids.tolist(), milliseconds(write.retry_window)
        shares = self._shares((hashed[0] for hashed in ids), len(ids))
        commands = (
            (partition, scripts.claim([scripts.id_name(ids[at]) for at in share], token, life))
            for partition, share in shares.items()
        )
        new, owners = np.ones(len(ids), bool), set()
        for share, lost in zip(shares.values(), self._round(commands, True), strict=True):
            for place, owner in lost:
                new[share[place]] = False
                owners.add(owner)
        return new, owners

    def _append(self, token: bytes, write: Write) -> list[bytes]:
        parts: list[tuple[bytes, bytes, bytes]] = []
        rooms: list[int] = []
        for appends in write.appends:
            keys, cells, _, _ = by_key(appends.keys, appends.cells)
            parts += zip(keys, cells, [milliseconds(appends.lifetime)] * len(keys), strict=True)
            rooms += [appends.room] * len(keys)
        shares = self._shares((partition_of(key) for key, _, _ in parts), len(parts))
        life = milliseconds(write.retry_window + _STALL_SECONDS)
        commands = (
            (p, scripts.append(PREFIXES[p] + _MARKER + token, life, map(parts.__getitem__, share)))
            for p, share in shares.items()
        )
        return [
            parts[at][0]
            for share, sizes in zip(shares.values(), self._round(commands, True), strict=True)
            for at, size in zip(share, sizes, strict=False)
            if size > rooms[at] and size % max(COMPACTION_STEP, rooms[at] // 8) < len(parts[at][1])
        ]

    def _finish_others(self, tokens: Iterable[bytes]) -> None:
        tokens = list(tokens)
        held = self._round((t[0], ("HEXISTS", _unfinished(t[0]), t)) for t in tokens)
        for token in (token for token, exists in zip(tokens, held, strict=True) if exists):
            [data] = self._round([(token[0], ("HGET", _unfinished(token[0]), token))])
            if data:
                self._carry_out(token, unpack(data), own=False)

    def _tokens(self, name: bytes) -> list[bytes]:
        """The fields of the hash of this name in every partition, oldest first."""
        found = self._round((p, ("HKEYS", PREFIXES[p] + name)) for p in range(PARTITIONS))
        return sorted((token for tokens in found for token in tokens), key=lambda t: t[8:])

    def replace(
        self, keys: Sequence[bytes], old: Sequence[bytes], new: Sequence[bytes], lifetime: float = 0
    ) -> list[bool]:
        commands = (
            (partition_of(change[0]), scripts.replace(*change, lifetime))
            for change in zip(keys, old, new, strict=True)
        )
        return list(map(bool, self._round(commands, True)))

    def erase(self, user: int) -> None:
        self._finish_others(self._tokens(_UNFINISHED))
        key = QUEUE + code_bytes(user)
        partition, index = partition_of(key), scripts.names_of(key)[1]
        [names] = self._round([(partition, ("ZRANGE", index, 0, -1))], True)
        self._round(((partition, scripts.erase(name, index)) for name in names), True)

    def queues(self) -> Iterator[list[bytes]]:
        for names in self._nodes.scan(scripts.PREFIX + b"{*}" + QUEUE + b"*"):
            keys = (name.partition(b"}")[2] for name in names)
            yield [key for key in keys if key[:1] == QUEUE]

    def unlogged(self, log: str, size: int) -> list[LogRows]:
        tokens, found = self._tokens(_LOG + log.encode()), list[LogRows]()
        while size > 0 and (some := tokens[len(found) : len(found) + 32]):
            rows = self._round((t[0], ("HGET", _log(t[0], log), t)) for t in some)
            found += map(LogRows, some, rows)
            size -= sum(map(len, filter(None, rows)))
        return [rows for rows in found if rows.data]

    def logged(self, log: str, tokens: Sequence[bytes]) -> None:
        self._round(((t[0], ("HDEL", _log(t[0], log), t)) for t in tokens), True)

    def sweep(self, compact: Compact) -> Iterator[None]:
        """The server expires keys itself."""
        self._finish_others(t for t in self._tokens(_UNFINISHED) if _age(t) >= ABANDONED_SECONDS)
        yield

    def close(self) -> None:
        self._nodes.close()


def _unfinished(partition: int) -> bytes:
    return PREFIXES[partition] + _UNFINISHED


def _log(partition: int, name: str) -> bytes:
    return PREFIXES[partition] + _LOG + name.encode()


def _age(token: bytes) -> float:
    """A token is random bytes, the first of them its partition, and then when it was made."""
    return time.time() - int.from_bytes(token[8:])
