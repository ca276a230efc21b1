"""Sends commands to the right primary of a Valkey or Redis, and follows it when it moves.

valkey-py supplies the connections. Its cluster pipeline is not used: it spends longer on each
command than the server does, and a ranking sends hundreds.
"""

import time
from binascii import crc_hqx
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from valkey.exceptions import ReadOnlyError, ResponseError, ValkeyError

from shortlist.errors import InputError, UnavailableError
from shortlist.stores.valkey_url import Address, read_url

Command = Sequence[bytes | str | int | float]
SLOTS = 16384
RECHECK_SECONDS, CLUSTER_RECHECK_SECONDS = 1.0, 10.0
"""How often a writer asks again which nodes are primaries, and whether they may evict keys. A
cluster has many nodes to ask, and redirects a writer by itself."""
MOVING_SECONDS = 5.0
"""How long a command waits for a slot that is moving between two nodes."""
_ASKING: Command = ("ASKING",)


def slot_of(key: bytes) -> int:
    """The cluster slot of a key: that of its {hash tag}, if it has one."""
    tag, closed, _ = key.partition(b"{")[2].partition(b"}")
    return crc_hqx(tag if tag and closed else key, 0) % SLOTS


class ValkeyNodes:
    """Safe to use from several threads. No command that may have run is sent again.

    Every failure is an UnavailableError, which never holds the password.
    """

    def __init__(self, url: str) -> None:
        """Raises InputError for a store that may evict keys. One that is down is checked later."""
        self._url = read_url(url)
        self.name = ",".join(map(_spelled, self._url.addresses))
        self._pools: dict[Address, Any] = {}
        self._owners: list[Address | None] = []
        self._clustered, self._checked = False, 0.0
        self._eviction: str | None = None
        try:
            self._discover()
        except UnavailableError:
            return
        if self._eviction:
            raise InputError(self._eviction)

    @property
    def clustered(self) -> bool:
        """Whether the keys of one command must share a slot."""
        self._routes(write=False)
        return self._clustered

    def call(self, key: bytes, *command: bytes | str | int | float, write: bool = False) -> Any:
        """The reply to one command, from the node that holds `key`."""
        return self.round([(slot_of(key), command)], write)[0]

    def round(self, commands: Sequence[tuple[int, Command]], write: bool = False) -> list[Any]:
        """The reply to each (slot, command). Every node gets its share before any is read."""
        replies: list[Any] = [None] * len(commands)
        left: dict[int, Address | None] = dict.fromkeys(range(len(commands)))
        give_up, pause = time.monotonic() + MOVING_SECONDS, 0.0
        while True:
            for at, reply in self._attempt(commands, left, write):
                del left[at]
                if isinstance(reply, ResponseError):
                    slot, command = commands[at]
                    if command[0] != "MGET" or not str(reply).startswith("TRYAGAIN"):
                        left[at] = self._redirect(reply, time.monotonic() > give_up)
                        continue
                    # Some of the keys have moved already, so each must be asked for by itself.
                    reply = self.round([(slot, ("GET", key)) for key in command[1:]])
                replies[at] = reply
            if not left:
                return replies
            time.sleep(pause)
            pause = min(0.05, 2 * pause + 0.001)

    def scan(self, pattern: bytes) -> Iterator[list[bytes]]:
        """The keys that match, a few at a time. One that moves meanwhile may be missed."""
        for address in set(filter(None, self._routes(write=False))):
            cursor = None
            while cursor != b"0":
                command = "SCAN", cursor or b"0", "MATCH", pattern, "COUNT", 1000
                cursor, keys = self._ask(address, command)
                yield keys

    def _attempt(
        self, commands: Sequence[tuple[int, Command]], left: dict[int, Address | None], write: bool
    ) -> list[tuple[int, Any]]:
        owners = self._routes(write)
        shares: dict[Address, list[Command]] = defaultdict(list)
        places: dict[Address, list[int]] = defaultdict(list)
        for at, asked in left.items():
            slot, command = commands[at]
            if (address := asked or owners[slot]) is None:
                raise self._failure(f"no node serves the slot {slot}")
            if asked:
                shares[address].append(_ASKING)
                places[address].append(-1)
            shares[address].append(command)
            places[address].append(at)
        return [
            pair
            for address, replies in self._exchange(shares).items()
            for pair in zip(places[address], replies, strict=True)
            if pair[0] >= 0
        ]

    def _redirect(self, error: ResponseError, late: bool) -> Address | None:
        """For a command that was turned away unrun: the node to ask, if not the slot's owner."""
        word, *rest = str(error).split()
        if word == "ASK" and not late:
            host, _, port = rest[1].rpartition(":")
            return host or self._url.addresses[0][0], int(port)
        demoted = isinstance(error, ReadOnlyError) or "readonly replica" in str(error)
        if late or not (demoted or word in ("MOVED", "TRYAGAIN")):
            raise self._failure(error)
        if word != "TRYAGAIN":
            self._checked = 0.0
        return None

    def _exchange(
        self, shares: Mapping[Address, Sequence[Command]], pool: Any = None
    ) -> dict[Address, list[Any]]:
        try:
            with ExitStack() as taken, ExitStack() as unread:
                connections = []
                for address, share in shares.items():
                    source = pool or self._pool(address)
                    connections.append(connection := source.get_connection(""))
                    taken.callback(source.release, connection)
                    unread.callback(connection.disconnect)
                    connection.send_packed_command(connection.pack_commands(share))
                replies = {
                    address: [_reply(connection) for _ in share]
                    for (address, share), connection in zip(
                        shares.items(), connections, strict=True
                    )
                }
                unread.pop_all()
                return replies
        except (ValkeyError, OSError) as error:
            raise self._failure(error) from None

    def _ask(self, address: Address, command: Command, pool: Any = None) -> Any:
        [reply] = self._exchange({address: [command]}, pool)[address]
        if isinstance(reply, ResponseError):
            raise self._failure(reply)
        return reply

    def _pool(self, address: Address) -> Any:
        return self._pools.get(address) or self._pools.setdefault(address, self._url.pool(address))

    def _failure(self, reason: object) -> UnavailableError:
        self._checked = 0.0
        return UnavailableError(f"the feature store {self.name} failed: {reason}")

    def _routes(self, write: bool) -> list[Address | None]:
        """The primary of each slot."""
        interval = CLUSTER_RECHECK_SECONDS if self._clustered else RECHECK_SECONDS
        if not self._checked or (write and time.monotonic() > self._checked + interval):
            self._discover()
        if write and self._eviction:
            raise UnavailableError(self._eviction)
        return self._owners

    def _discover(self) -> None:
        known = [] if self._url.service else list(filter(None, set(self._owners)))
        *others, last = dict.fromkeys([*self._url.addresses, *known])
        for address in others:
            try:
                return self._learn_from(address)
            except UnavailableError:
                continue
        return self._learn_from(last)

    def _learn_from(self, address: Address) -> None:
        if self._url.service:
            address = self._ask_sentinel(address, self._url.service)
        info = _fields(self._ask(address, ("INFO",)))
        clustered, owners = info.get("cluster_enabled") == "1", list[Address | None]([None] * SLOTS)
        if clustered:
            for first, last, (host, port, *_), *_ in self._ask(address, ("CLUSTER", "SLOTS")):
                owner = host.decode() if host else address[0], port
                owners[first : last + 1] = [owner] * (last + 1 - first)
        elif info.get("role") == "slave":
            owners = [(info["master_host"], int(info["master_port"]))] * SLOTS
        else:
            owners = [address] * SLOTS
        self._eviction = self._evicting(filter(None, set(owners)))
        self._owners, self._clustered, self._checked = owners, clustered, time.monotonic()

    def _ask_sentinel(self, sentinel: Address, service: str) -> Address:
        pool = self._url.pool(sentinel, sentinel=True)
        try:
            found = self._ask(sentinel, ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service), pool)
        finally:
            pool.disconnect()
        if not found:
            raise self._failure(f"the Sentinel knows no primary named {service!r}")
        return found[0].decode(), int(found[1])

    def _evicting(self, primaries: Iterable[Address]) -> str | None:
        for address, [reply] in self._exchange(
            {a: [("INFO", "memory")] for a in primaries}
        ).items():
            memory = _fields(reply) if isinstance(reply, bytes) else {}
            policy = memory.get("maxmemory_policy", "noeviction")
            if policy != "noeviction" and memory.get("maxmemory") != "0":
                return (
                    f"the feature store {_spelled(address)} has maxmemory-policy {policy}, so it "
                    "would drop acknowledged data when full; set maxmemory-policy to noeviction"
                )
        return None

    def close(self) -> None:
        for pool in self._pools.values():
            pool.disconnect()


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except ResponseError as error:
        return error


def _fields(info: bytes) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in info.decode(errors="replace").splitlines())


def _spelled(address: Address) -> str:
    return f"{address[0]}:{address[1]}" if address[1] else address[0]
