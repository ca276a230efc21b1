"""The contract that every store keeps, and then what is particular to each."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lmdb
import pytest

from shortlist.errors import InputError, UnavailableError
from shortlist.features.state.stores import open_store
from testkit.servers import wait_for

INCREMENTS = """
import sys
from shortlist.features.state.stores import open_store
store = open_store(sys.argv[1])
for _ in range(50):
    with store.transaction() as transaction:
        transaction.write([b"n"], [b"%d" % (int(transaction.read([b"n"])[0] or 0) + 1)], 600)
"""


def put(store, lifetime=600, **values):
    with store.transaction() as transaction:
        transaction.write([key.encode() for key in values], list(values.values()), lifetime)


def keys_of(store, prefix):
    return {key for keys in store.scan(prefix) for key in keys}


def test_values_come_back_in_the_order_asked_with_gaps_and_repeats(store):
    large = bytes(range(256)) * 1000
    put(store, a=b"\0", b=large)
    assert store.read([b"b", b"none", b"a", b"b"]) == [large, b"", b"\0", large]
    assert store.read([]) == []


def test_an_empty_value_removes_its_key(store):
    put(store, a=b"1", b=b"2")
    put(store, a=b"", never=b"")
    assert store.read([b"a", b"b"]) == [b"", b"2"]
    assert keys_of(store, b"a") == set()


def test_a_transaction_is_unseen_until_it_ends_and_lost_whole_if_it_fails(store):
    with pytest.raises(ZeroDivisionError), store.transaction() as transaction:
        transaction.write([b"a", b"b"], [b"1", b"2"], 600)
        with ThreadPoolExecutor() as threads:
            assert threads.submit(store.read, [b"a"]).result() == [b""]
        raise ZeroDivisionError
    put(store, c=b"3")
    assert store.read([b"a", b"b", b"c"]) == [b"", b"", b"3"]


def test_processes_that_update_one_key_lose_nothing(store, place):
    writers = [subprocess.Popen([sys.executable, "-c", INCREMENTS, place]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert store.read([b"n"]) == [b"150"]


def test_idle_keys_expire_and_are_swept_away(store):
    put(store, 0.01, idle=b"1", item=b"1")
    put(store, item=b"2")
    wait_for(lambda: store.read([b"idle"]) == [b""])
    list(store.sweep())
    assert keys_of(store, b"i") == {b"item"}


def test_scan_gives_every_key_with_the_prefix_and_no_other(store):
    prefix = b"[*\\\xff"
    keys = [prefix + b"%d" % number for number in range(4500)]
    with store.transaction() as transaction:
        transaction.write([b"[", *keys, b"[other", b"z"], [b"1"] * (len(keys) + 3), 600)
    assert keys_of(store, prefix) == set(keys)


def test_a_writer_that_outstays_its_lease_writes_nothing(redis, monkeypatch):
    slow, other = open_store(redis.url), open_store(redis.url)
    monkeypatch.setattr("shortlist.features.state.stores.remote.LEASE_SECONDS", 0.05)
    with pytest.raises(UnavailableError, match="dropped"), slow.transaction() as transaction:
        monkeypatch.undo()
        transaction.write([b"a"], [b"slow"], 600)
        put(other, a=b"other")
    assert slow.read([b"a"]) == [b"other"]


def test_a_full_server_takes_none_of_a_transaction(redis):
    store = open_store(redis.url)
    with pytest.raises(UnavailableError, match="maxmemory"), store.transaction() as transaction:
        transaction.write([b"a", b"b"], [b"1", b"2"], 600)
        redis.client.config_set("maxmemory", 1)
    redis.client.config_set("maxmemory", 0)
    assert store.read([b"a", b"b"]) == [b"", b""]


def test_a_password_is_in_no_error(redis):
    with pytest.raises(UnavailableError) as refusal:
        open_store(redis.url.replace("//", "//:hunter2@")).read([b"a"])
    with pytest.raises(InputError) as malformed:
        open_store("redis://:hunter2@127.0.0.1:hunter2")
    assert "hunter2" not in f"{refusal.value} {malformed.value}"


def test_state_of_another_format_is_refused(tmp_path):
    with lmdb.open(str(tmp_path)) as file, file.begin(write=True) as transaction:
        transaction.put(b"!format", b"\xff" * 5 + b"2")
    with pytest.raises(InputError, match="format 1, found 2"):
        open_store(str(tmp_path))


def test_a_place_that_is_no_store_is_refused(tmp_path):
    (tmp_path / "data.mdb").write_text("something else" * 1000)
    for place in tmp_path, tmp_path / "data.mdb", "postgres://127.0.0.1":
        with pytest.raises(InputError, match="folder"):
            open_store(str(place))


def test_an_address_without_its_scheme_is_not_taken_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="redis://"):
        open_store("localhost:6379")
