"""Events from Kafka: how many a second on one core, and how soon a ranking sees one.

    python -m benchmarks.features_kafka [--rates 50000,100000]

The broker is librdkafka's mock cluster. The first part reads JSON messages into the embedded store,
in turns with the same events as packed calls. The second runs `shortlist serve` and `shortlist
ingest`, and times marked events from `produce` to the first ranking that counts them.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import orjson
from onnx import parser, save

import shortlist
from benchmarks.features import record
from benchmarks.features_workload import DECLARED, batches, make_events
from benchmarks.harness import pin, report
from shortlist.features.events.ingest import StoreTarget
from shortlist.features.events.mapping import Reading
from shortlist.features.kafka.consumer import TopicReader
from shortlist.features.kafka.delivery import Delivery
from shortlist.features.serving.live import LiveFeatures
from shortlist.features.state.feature_state import state_at
from testkit.servers import serve, wait_for
from testkit.stores import Kafka
from testkit.workloads import WORK

EVENTS, ROUNDS, SECONDS, TICK = 100_000, 4, 5, 0.01
"""The mock keeps 5 MB of each of a topic's four partitions, which bounds a round."""
NETWORK = """<ir_version: 8, opset_import: ["": 17]>
views (float[N] item_views_1h) => (float[N] score) {score = Identity(item_views_1h)}"""


def as_messages(events):
    columns = [np.asarray(column).tolist() for column in events.values()]
    return [orjson.dumps(dict(zip(events, row, strict=True))) for row in zip(*columns, strict=True)]


def from_topic(kafka, topic, state, folder):
    """Timed from when the reader has joined its group and has its first messages."""
    stop, marks = threading.Event(), []
    delivery = Delivery(StoreTarget(state), Reading(), folder / "rejects", stop)
    deliver = delivery.deliver

    def timed(messages):
        if messages and not marks:
            marks.append(time.perf_counter())
        deliver(messages)
        if delivery.tally.recorded == EVENTS:
            marks.append(time.perf_counter())
            stop.set()

    delivery.deliver = timed
    url = f"kafka://{kafka.address}/{topic}"
    with closing(TopicReader(url, topic, {"group.protocol": "consumer"})) as reader:
        reader.run(delivery, stop, to_end=True)
    return marks[1] - marks[0]


async def throughput(kafka, folder):
    rng, seconds = np.random.default_rng(0), np.zeros(2)
    state = state_at(DECLARED, str(folder / "kafka"))
    live = LiveFeatures(state_at(DECLARED, str(folder / "calls")))
    for number in range(ROUNDS):
        events = make_events(rng, EVENTS)
        kafka.send(f"round{number}", as_messages(events), partitions=4)
        sent, start = batches(events), time.perf_counter()
        await record(live, sent)
        seconds += time.perf_counter() - start, from_topic(kafka, f"round{number}", state, folder)
    await live.close()
    state.close()
    calls, topic = EVENTS * ROUNDS / seconds
    return {"events/s, packed calls": calls, "events/s, Kafka": topic, "share": topic / calls}


def visibility(kafka, client, rate):
    """Each tick sends its share of the load, with one event on an item of its own."""
    load = as_messages(make_events(np.random.default_rng(rate), rate * SECONDS))
    step, sent, seen, start = int(rate * TICK), [], [], time.perf_counter()
    while len(seen) < len(load) // step:
        now = time.perf_counter()
        assert now < start + 3 * SECONDS, "the events did not arrive"
        while len(sent) < min(len(load) // step, (now - start) / TICK):
            mark = {"time": time.time(), "user": 0, "item": -rate, "action": "view"}
            for value in *load[len(sent) * step : (len(sent) + 1) * step], orjson.dumps(mark):
                kafka.producer.produce("live", value)
            # From when it was due, so that a producer that falls behind hides no delay.
            sent.append(start + len(sent) * TICK)
        kafka.producer.poll(0.002)
        count = int(client.rank("views", ids=[-rate]).scores[0])
        seen += [time.perf_counter()] * (count - len(seen))
    p50, p99 = np.percentile(np.subtract(seen, sent) * 1000, [50, 99])
    return {"events/s": rate, "p50 ms": p50, "p99 ms": p99}


def served(kafka, folder, rates):
    (folder / "repo/views/1").mkdir(parents=True)
    save(parser.parse_model(NETWORK), folder / "repo/views/1/model.onnx")
    (folder / "repo/features.toml").write_text(DECLARED.source)
    with (
        serve(folder / "repo", "--state", folder / "state") as server,
        shortlist.Client(server.address) as client,
    ):
        pin(0)
        kafka.send("live", as_messages(make_events(np.random.default_rng(1), 9, items=1)))
        words = "ingest", f"kafka://{kafka.address}/live", "--server", server.address
        with subprocess.Popen([sys.executable, "-m", "shortlist", *words], cwd=folder) as ingest:
            try:
                wait_for(lambda: client.features(ids=[0])["item_views_1h"].any(), 30)
                return [visibility(kafka, client, rate) for rate in rates]
            finally:
                ingest.terminate()


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rates", default="50000,100000")
    rates = list(map(int, filter(None, options.parse_args().rates.split(","))))
    pin(0)
    kafka = Kafka()
    pin()
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        report("features_kafka", [asyncio.run(throughput(kafka, Path(folder)))])
        if rates:
            report("features_kafka_delay", served(kafka, Path(folder), rates))


if __name__ == "__main__":
    main()
