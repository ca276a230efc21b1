import json
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

import shortlist
from shortlist.errors import InputError, UnavailableError
from shortlist.features.events.ingest import StoreTarget
from shortlist.features.events.mapping import Reading
from shortlist.features.kafka.delivery import Delivery
from testkit.servers import wait_for
from testkit.stores import Kafka
from tests.features.support import event, open_at, read

consumer = pytest.importorskip("shortlist.features.kafka.consumer")


@pytest.fixture(scope="module")
def kafka():
    return Kafka()


def encoded(*bodies):
    return [body if isinstance(body, bytes) else json.dumps(body).encode() for body in bodies]


def committed(kafka, topic, group):
    import confluent_kafka

    asking = confluent_kafka.Consumer({"bootstrap.servers": kafka.address, "group.id": group})
    with closing(asking):
        return asking.committed([confluent_kafka.TopicPartition(topic, 0)], 30)[0].offset


def test_the_command_records_events_applies_changes_and_sets_bad_messages_aside(
    kafka, plain_server, tmp_path
):
    messages = encoded(
        event(None, user="gone", item=1),
        {"forget": {"user": "gone"}},
        b"{not json",
        event("k1", user="kept", item=3),
        event("k1", user="kept", item=3),
        {"upsert": {"items": [{"item_id": 3, "price": 0.25}]}},
        {"upsert": {"items": {"item_id": 3, "price": 0.5}}},
        {"upsert": {"items": [{"item_id": 4, "price": "dear"}]}},
        {"remove": {"items": [2]}},
        event(None, user=1.5),
        {"User_ID": "kept", "timestamp": event(0)["time"] * 1000, "item": 3, "action": "view"},
        [],
    )
    kafka.send("mixed", messages)
    words = "ingest", f"kafka://{kafka.address}/mixed", "--server", plain_server.address
    with subprocess.Popen(
        [sys.executable, "-m", "shortlist", *words], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as command:
        try:
            wait_for(lambda: committed(kafka, "mixed", "shortlist") == len(messages))
        finally:
            command.terminate()
        said = command.stdout.read()
    assert command.returncode == 0
    assert "recorded 3 events, and left out 1 seen before; 4 messages changed profiles; 4" in said
    rejects = map(json.loads, (tmp_path / "mixed.rejects.jsonl").read_text().splitlines())
    reasons = {line["offset"]: line["reason"] for line in rejects}
    assert reasons.keys() == {2, 7, 9, 11} and "'user'" in reasons[9]
    with shortlist.Client(plain_server.address) as client:
        assert client.features(user="gone")["viewed"][0] == -1
        ranking = client.rank("shop", ids=[1, 2, 3], user="kept")
    assert (ranking.ids, ranking.scores.tolist()) == ([3, 1], [2.5, 1])


def test_no_offset_is_committed_before_its_events_are_stored(kafka, tmp_path):
    rows = [{"time": event(0)["time"], "user": 1, "video": n % 2, "seen": n > 2} for n in range(9)]
    kafka.send("rows", encoded(*rows))
    state, stop = open_at(tmp_path / "state"), threading.Event()
    store, reading = StoreTarget(state), Reading({"item": "video"}, {"view": "seen", "shown": ""})

    def lose_the_answer(events):
        store.record(events)
        stop.set()
        raise UnavailableError("no answer")

    failing = SimpleNamespace(record=lose_the_answer, declarations=store.declarations)
    for target in failing, store:
        assert committed(kafka, "rows", "own") < 0
        delivery = Delivery(target, reading, tmp_path / "rejects", stop)
        settings = {"group.protocol": "consumer"}
        with closing(
            consumer.TopicReader(f"kafka://{kafka.address}/rows", "own", settings)
        ) as topic:
            topic.run(delivery, stop, to_end=True)
        stop.clear()
    assert committed(kafka, "rows", "own") == 9
    assert delivery.tally.duplicates > 0
    assert read(state, ids=[0, 1])["by_item"].tolist() == [3, 3]
    state.close()


def test_a_wrong_url_or_setting_is_named_and_a_password_is_not():
    for url, settings, reason in [
        ("kafka://me:hunter2@127.0.0.1/topic", {}, "--kafka-config"),
        ("kafka://127.0.0.1", {}, "TOPIC"),
        ("kafka://127.0.0.1/topic", {"sasl.pasword": "hunter2"}, "sasl.pasword"),
        ("kafka://127.0.0.1/topic", {"enable.auto.commit": "true"}, "cannot be set"),
    ]:
        with pytest.raises(InputError, match=reason) as refusal:
            consumer.TopicReader(url, "group", settings)
        assert "hunter2" not in str(refusal.value)
