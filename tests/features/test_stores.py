"""The contract that every store keeps, and then what is particular to each."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import lmdb
import numpy as np
import pytest

from shortlist.errors import InputError, UnavailableError
from shortlist.features.events.batch import id_hashes
from shortlist.features.state.feature_state import State
from shortlist.features.state.keys import counter_keys, queue_keys
from shortlist.features.state.stores import embedded, open_store, remote, seen_ids
from shortlist.features.state.stores.writes import Appends, Write
from testkit.servers import wait_for
from tests.features.support import DECLARED, event, open_at, read, record

QUEUE, OTHER = queue_keys("view", np.array([1, 2])).tolist()
COUNTER = counter_keys(("item",), {"item": np.array(7)}).item()
REMOTE = pytest.mark.parametrize("place", ["redis", "cluster"], indirect=True)
LOG = SimpleNamespace(name="log", packed_rows=lambda events: events.ids.tobytes())
_ids = count()


def as_it_is(keys, records):
    return records


def append(store, key, cells, lifetime=600, ids=None, retry_window=600):
    ids = id_hashes(ids or [b"%d" % next(_ids) for _ in cells])
    parts = np.array([key] * len(cells), "V16"), np.array(cells, "V4"), np.arange(len(cells))
    return store.append(Write(ids, retry_window, [Appends(*parts, lifetime)]), as_it_is).tolist()


def events_of(numbers):
    return [event(number, user=number % 5, item=number % 20) for number in numbers]


def check_counts(state, total):
    """After `events_of(range(total))`."""
    for user in range(5):
        values = read(state, user, range(20))
        assert values["all"] == total
        assert values["by_item"].tolist() == [total // 20] * 20
        assert values["by_pair"].sum() == (values["viewed"] >= 0).sum() == total // 5


def test_records_come_back_in_the_order_asked_with_gaps_and_repeats(store):
    for tidy in False, True:
        append(store, QUEUE, [b"abcd"] * 500)
        append(store, COUNTER, [b"\0\0\0\0", b"1234"])
        list(store.sweep(as_it_is)) if tidy else store.read([QUEUE], [COUNTER])
    append(store, QUEUE, [b"last"])
    queue, counter = b"abcd" * 1000 + b"last", b"\0\0\0\x001234" * 2
    assert store.read([QUEUE, OTHER, QUEUE], [COUNTER]) == [queue, b"", queue, counter]
    assert store.read([]) == []
    assert {key for keys in store.queues() for key in keys} == {QUEUE}


def test_only_the_cells_of_new_ids_are_appended(store):
    assert append(store, QUEUE, [b"aaaa"], ids=[b"a"]) == [True]
    assert append(store, QUEUE, [b"bbbb", b"xxxx"], ids=[b"b", b"a"]) == [True, False]
    assert store.read([QUEUE]) == [b"aaaabbbb"]


def test_the_start_of_a_record_is_replaced_only_if_it_is_still_there(store):
    append(store, QUEUE, [b"aaaa", b"bbbb"])
    assert store.replace([QUEUE, OTHER], [b"aaaa", b""], [b"a", b"new"]) == [True, False]
    assert store.replace([QUEUE, OTHER], [b"aaaa", b""], [b"x", b"new"], 600) == [False, True]
    assert store.replace([OTHER], [b"new"], [b""]) == [True]
    assert store.read([QUEUE, OTHER]) == [b"abbbb", b""]


@pytest.mark.parametrize("place", ["embedded", "redis"], indirect=True)
def test_idle_records_expire_and_are_swept_away(store):
    for key in QUEUE, OTHER:
        append(store, key, [b"abcd"] * 500, 0.3 if key == OTHER else 0.01)
        if key == QUEUE:
            wait_for(lambda: store.read([QUEUE]) == [b""])
    append(store, OTHER, [b"more"])
    list(store.sweep(as_it_is))
    assert {key for keys in store.queues() for key in keys} == {OTHER}
    append(store, QUEUE, [b"anew"])
    assert store.read([QUEUE, OTHER]) == [b"anew", b"abcd" * 500 + b"more"]


def test_writers_that_send_the_same_events_at_once_count_each_once(store):
    state = State(DECLARED, store)

    def send(seed):
        batches = np.random.default_rng(seed).permutation(400).reshape(8, -1).tolist()
        return sum(record(state, events_of(batch), LOG).sum() for batch in batches)

    with ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(send, range(3))) == 400
    check_counts(state, 400)
    waiting = store.unlogged("log", 1 << 20)
    assert sum(rows.opened()[0].sum() for rows in waiting) == 400
    store.logged("log", [rows.token for rows in waiting])
    assert store.unlogged("log", 1 << 20) == []


@REMOTE
@pytest.mark.parametrize("retried", [True, False])
def test_a_writer_that_dies_at_any_step_is_finished_by_a_retry_or_the_upkeep(
    store, monkeypatch, retried
):
    state, send = State(DECLARED, store), store._round
    monkeypatch.setattr(remote, "ABANDONED_SECONDS", 0)
    for step in range(4):
        rounds = count()

        def dying(commands, write=False, rounds=rounds, step=step):
            commands = list(commands)
            if next(rounds) < step:
                return send(commands, write)
            send(commands[: (len(commands) + 1) // 2], write)
            raise UnavailableError("killed")

        events = events_of(range(100 * step, 100 * step + 100))
        with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="killed"):
            patch.setattr(store, "_round", dying)
            record(state, events, LOG)
        for part in (events[:30], events[30:]) if retried else ():
            record(state, part, LOG)
        if not retried:
            list(store.sweep(as_it_is))
        check_counts(state, 100 * step + 100)
    list(store.sweep(as_it_is))
    check_counts(state, 400)
    assert sum(rows.opened()[0].sum() for rows in store.unlogged("log", 1 << 20)) == 400


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_a_dead_writers_events_do_not_count_again_once_their_retry_is_forgotten(store, monkeypatch):
    monkeypatch.setattr(remote, "ABANDONED_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store, "_claim", lambda *_: 1 / 0)
        append(store, QUEUE, [b"once"], ids=[b"a"], retry_window=0.02)
    append(store, QUEUE, [b"once"], ids=[b"a"], retry_window=0.02)
    wait_for(lambda: append(store, OTHER, [b"free"], ids=[b"a"], retry_window=0.001) == [True])
    list(store.sweep(as_it_is))
    assert store.read([QUEUE]) == [b"once"]


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_a_full_server_takes_nothing(store, _redis):
    _redis.client.config_set("maxmemory", 1)
    with pytest.raises(UnavailableError, match="maxmemory"):
        append(store, QUEUE, [b"aaaa"], ids=[b"a"])
    _redis.client.config_set("maxmemory", 0)
    assert append(store, QUEUE, [b"aaaa"], ids=[b"a"]) == [True]


def test_processes_that_share_a_folder_see_each_others_journal_and_folds(tmp_path):
    script = (
        "import sys; from shortlist.features.state.stores import embedded\n"
        "from tests.features.support import *; embedded.FOLD_ENTRIES = 3\n"
        "state = open_at(sys.argv[1]); input()\n"
        "for at in range(0, 400, 10):\n"
        "    record(state, [event(n, user=n % 5, item=n % 20) for n in range(at, at + 10)])"
    )
    state = open_at(tmp_path)
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE) as other:
        other.stdin.write(b"\n")
        other.stdin.close()
        wait_for(lambda: read(state)["all"])
        for start in range(390, -1, -10):
            record(state, events_of(range(start, start + 10)))
            values = read(state, 0, range(20))
            assert values["by_item"].sum() == values["all"]
    assert other.returncode == 0
    check_counts(state, 400)
    state.close()


def test_files_of_ids_are_merged_and_removed_when_they_expire(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "FOLD_ENTRIES", 1)
    monkeypatch.setattr(seen_ids, "_MERGED", 3)
    store, ids = open_store(str(tmp_path), DECLARED), [b"%d" % n for n in range(400)]
    for start in range(0, 300, 10):
        assert all(append(store, QUEUE, [b"aaaa"] * 10, ids=ids[start : start + 10]))
    assert append(store, QUEUE, [b"aaaa"] * 400, ids=ids) == [False] * 300 + [True] * 100
    assert len(list((tmp_path / "ids").iterdir())) < 10
    later = embedded.time.time() + 700
    monkeypatch.setattr(embedded.time, "time", lambda: later)
    for _ in range(2):
        list(store.sweep(as_it_is))
    assert list((tmp_path / "ids").iterdir()) == []
    assert all(append(store, QUEUE, [b"aaaa"] * 400, ids=ids))
    store.close()


def test_state_of_a_later_format_is_refused(tmp_path):
    with lmdb.open(str(tmp_path)) as file, file.begin(write=True) as transaction:
        transaction.put(b"!format", b"\xff" * 5 + b"3")
    for _ in range(2):
        with pytest.raises(InputError, match="found 3"):
            open_store(str(tmp_path), DECLARED)


def test_a_place_that_is_no_store_is_refused(tmp_path):
    (tmp_path / "data.mdb").write_text("something else" * 1000)
    for place in tmp_path, tmp_path / "data.mdb", "postgres://127.0.0.1":
        with pytest.raises(InputError, match="folder"):
            open_store(str(place), DECLARED)
