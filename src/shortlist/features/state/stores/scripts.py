"""The names of the remote store's keys, and the Lua scripts that change them.

Keys fall into partitions, and a partition's keys share a hash tag, so they lie in one slot of a
cluster and one script can change them together. All keys of a user are in one partition, where a
sorted set lists them by their expiry.

The first line of a script makes a server that is full or read-only refuse it before it starts.
"""

import math
import time
from collections.abc import Iterable
from zlib import crc32

from shortlist.features.state.keys import COUNTERS, USER_END
from shortlist.features.state.stores.writes import FORMAT
from shortlist.stores.valkey_nodes import SLOTS, Command, slot_of

PARTITIONS = 256
"""Part of the format. No more shards than this can share the state."""
PREFIX = b"shortlist:%d:" % FORMAT


def _spread_tags() -> list[bytes]:
    """A hash tag in each of equal ranges of slots, so that shards get equal shares."""
    tags: dict[int, bytes] = {}
    for number in range(10**6):
        tags.setdefault(slot_of(b"%d" % number) * PARTITIONS // SLOTS, b"%d" % number)
        if len(tags) == PARTITIONS:
            break
    return [b"%b{%b}" % (PREFIX, tags[partition]) for partition in range(PARTITIONS)]


PREFIXES = _spread_tags()
SLOT = list(map(slot_of, PREFIXES))
"""Of each partition."""


def partition_of(key: bytes) -> int:
    return crc32(key if key[:1] == COUNTERS else key[1:USER_END]) % PARTITIONS


def names_of(key: bytes) -> tuple[bytes, bytes]:
    """Of the key's record, and of the set of its user's keys. With no user, the first twice."""
    prefix = PREFIXES[partition_of(key)]
    name = prefix + key
    return name, name if key[:1] == COUNTERS else prefix + b"i" + key[1:USER_END]


def id_name(hashed: bytes) -> bytes:
    return PREFIXES[hashed[0]] + b"e" + hashed[1:13]


def milliseconds(seconds: float) -> bytes:
    return b"%d" % math.ceil(seconds * 1000)


# A key gets a little more than its lifetime, so that a busy one seldom needs renewing.
_KEEP = """#!lua
local now = tonumber(ARGV[1])
local function keep(key, index, life)
  if redis.call('PTTL', key) >= life then return end
  life = math.floor(life * 65 / 64)
  redis.call('PEXPIRE', key, life)
  if index == key then return end
  redis.call('ZADD', index, now + life, key)
  if redis.call('PTTL', index) < life then redis.call('PEXPIRE', index, life) end
  redis.call('ZREMRANGEBYSCORE', index, 0, now - 3600000)
end
"""
_CLAIM = """#!lua
local lost = {}
for i = 1, #KEYS do
  local owner = redis.call('SET', KEYS[i], ARGV[1], 'NX', 'PX', ARGV[2], 'GET')
  if owner and owner ~= ARGV[1] then lost[#lost + 1] = {i - 1, owner} end
end
return lost"""
_APPEND = f"""{_KEEP}
if not redis.call('SET', KEYS[1], 1, 'NX', 'PX', ARGV[2]) then return {{}} end
local sizes = {{}}
for i = 2, #KEYS, 2 do
  sizes[i / 2] = redis.call('APPEND', KEYS[i], ARGV[i + 1])
  keep(KEYS[i], KEYS[i + 1], tonumber(ARGV[i + 2]))
end
return sizes"""
_FINISH = """#!lua flags=allow-oom
if redis.call('HDEL', KEYS[1], ARGV[1]) == 1 and KEYS[2] then
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
  redis.call('PEXPIRE', KEYS[2], ARGV[3])
end"""
_REPLACE = f"""{_KEEP}
local found = redis.call('GET', KEYS[1])
if not found and ARGV[2] == '0' then return 0 end
found = found or ''
if found:sub(1, #ARGV[3]) ~= ARGV[3] then return 0 end
local value = ARGV[4] .. found:sub(#ARGV[3] + 1)
if value == '' then redis.call('DEL', KEYS[1]) return 1 end
redis.call('SET', KEYS[1], value, 'KEEPTTL')
if ARGV[2] ~= '0' then keep(KEYS[1], KEYS[2], tonumber(ARGV[2])) end
return 1"""
_ERASE = """#!lua flags=allow-oom
redis.call('DEL', KEYS[1])
redis.call('ZREM', KEYS[2], KEYS[1])"""
_MOVE = f"""{_KEEP}
local life = redis.call('PTTL', KEYS[1])
redis.call('DEL', KEYS[1], KEYS[2])
if life > 0 and ARGV[2] ~= '' then
  redis.call('SET', KEYS[3], ARGV[2])
  keep(KEYS[3], KEYS[4], life)
end"""


def claim(names: list[bytes], token: bytes, life: bytes) -> Command:
    """Marks free ids as this write's. Gives the place and the owner of each that is another's."""
    return "EVAL", _CLAIM, len(names), *names, token, life


def append(marker: bytes, life: bytes, parts: Iterable[tuple[bytes, bytes, bytes]]) -> Command:
    """Appends to each (key, cells, lifetime), unless the marker says that it was done before.

    Gives the size of each record, or nothing the second time.
    """
    names, values = [marker], [_now(), life]
    for key, cells, lifetime in parts:
        names += names_of(key)
        values += cells, lifetime
    return "EVAL", _APPEND, len(names), *names, *values


def finish(unfinished: bytes, token: bytes, log: bytes, rows: bytes, life: bytes) -> Command:
    """Takes a write off the unfinished ones and, that one time, hands its rows to the log."""
    names = (unfinished, log) if rows else (unfinished,)
    return "EVAL", _FINISH, len(names), *names, token, rows, life


def replace(key: bytes, old: bytes, new: bytes, lifetime: float) -> Command:
    names = names_of(key)[: 2 if lifetime else 1]
    return "EVAL", _REPLACE, len(names), *names, _now(), milliseconds(lifetime), old, new


def erase(name: bytes, index: bytes) -> Command:
    return "EVAL", _ERASE, 2, name, index


def move(old: bytes, old_tail: bytes, name: bytes, index: bytes, value: bytes) -> Command:
    """Replaces keys of format 1 by one of format 2, which takes over their lifetime."""
    return "EVAL", _MOVE, 4, old, old_tail, name, index, _now(), value


def _now() -> bytes:
    return milliseconds(time.time())
