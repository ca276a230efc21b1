"""What the calls that change profiles send, shared by both clients."""

from typing import Any

from shortlist.changes.messages import (
    PROFILES,
    ChangeCall,
    as_forget,
    as_remove,
    as_upsert,
    write_change,
)
from shortlist.client.exchanges import Exchange
from shortlist.schema import Id
from shortlist.v1.profiles_pb2 import ChangeReply


def upsert(items: Any, users: Any, timeout: float | None) -> Exchange[int]:
    return _exchange(as_upsert(items, users), timeout)


def remove(items: Any, users: Any, timeout: float | None) -> Exchange[int]:
    return _exchange(as_remove(items, users), timeout)


def forget(user: Id, timeout: float | None) -> Exchange[None]:
    return Exchange(f"/{PROFILES}/Forget", write_change(as_forget(user)), lambda _: None, timeout)


def _exchange(call: ChangeCall, timeout: float | None) -> Exchange[int]:
    method = f"/{PROFILES}/{call.action.capitalize()}"
    return Exchange(
        method, write_change(call), lambda data: ChangeReply.FromString(data).changed, timeout
    )
