"""Moves old session entries from the state to the cold store."""

from collections.abc import Iterator

from xxhash import xxh3_128_digest

from shortlist.features.declarations import Declarations
from shortlist.features.state.keys import COUNTERS, USER_END, code_bytes, tag
from shortlist.features.state.queues import read_queue
from shortlist.features.state.stores import Store

_STEP = 500
_FORGOTTEN_SECONDS = 3600.0


def archive(hot: Store, cold: Store, declarations: Declarations, now: float) -> Iterator[None]:
    """In short steps."""
    depths = {tag(action): depth for action, depth in declarations.everything.depths.items()}
    for found in hot.queues():
        keys = [key for key in dict.fromkeys(found) if key[USER_END:] in depths]
        for start in range(0, len(keys), _STEP):
            _move(hot, cold, keys[start : start + _STEP], depths, declarations, now)
            yield


def _move(
    hot: Store,
    cold: Store,
    keys: list[bytes],
    depths: dict[bytes, int],
    declarations: Declarations,
    now: float,
) -> None:
    """The cold store is written first, and readers ask it last, so no entry is ever in neither."""
    due = {}
    for key, record in zip(keys, hot.read(keys), strict=True):
        queue = read_queue(record)
        if count := int(queue.times.searchsorted(now - declarations.cold_after)):
            due[key] = (
                record,
                queue.take(slice(count)).pack(),
                queue.take(slice(count, None)).pack(),
            )
    if not (keys := list(due)):
        return
    stored = cold.read(keys)
    merged = [
        read_queue(record + due[key][1]).unique().take(slice(-depths[key[USER_END:]], None)).pack()
        for key, record in zip(keys, stored, strict=True)
    ]
    copied = cold.replace(keys, stored, merged, declarations.expire_after)
    forgotten = hot.read((), [_forgotten_key(key[1:USER_END]) for key in keys])
    moved = []
    for key, safe, gone in zip(keys, copied, forgotten, strict=True):
        if gone:
            cold.erase(int.from_bytes(key[1:USER_END], signed=True))
        elif safe:
            moved.append(key)
    hot.replace(moved, [due[key][0] for key in moved], [due[key][2] for key in moved])


def stop_archiving(hot: Store, user: int) -> None:
    """Keeps a move that is under way from bringing back the entries of a user who is erased."""
    hot.replace([_forgotten_key(code_bytes(user))], [b""], [b"1"], _FORGOTTEN_SECONDS)


def _forgotten_key(user: bytes) -> bytes:
    return COUNTERS + xxh3_128_digest(b"forgotten" + user)
