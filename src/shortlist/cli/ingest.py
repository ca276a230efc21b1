import os
import re
import signal
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shortlist.cli import _events, _reading
from shortlist.errors import InputError, preview

if TYPE_CHECKING:
    from shortlist.features.events.ingest import EventTarget, StoreTarget
    from shortlist.features.events.mapping import Reading
    from shortlist.features.kafka.consumer import TopicReader


@_reading.takes(_reading.TIMES)
def command(
    source: Annotated[
        str,
        Argument(help="A Parquet, CSV or JSON Lines file, a folder, or kafka://HOST:PORT/TOPIC."),
    ],
    server: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The server to send to. By default 127.0.0.1:8001."),
    ] = None,
    repository: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write straight to this repository's store, served or not."),
    ] = None,
    state: Annotated[
        str | None, Option(metavar="DIR|URL", help="With --repository: as given to serve.")
    ] = None,
    items: _events.Items = None,
    shift_to_now: Annotated[
        bool, Option("--shift-to-now", help="Move all times so that a file's last event is now.")
    ] = False,
    column: _events.Columns = None,
    action: _events.Actions = None,
    group: Annotated[
        str, Option(metavar="NAME", help="The Kafka consumer group. Give each state its own.")
    ] = "shortlist",
    kafka: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A librdkafka setting, such as for TLS. Repeatable."),
    ] = None,
    kafka_config: Annotated[
        Path | None,
        Option(metavar="FILE", help="More such settings, one on each line. Put passwords here."),
    ] = None,
    rejects: Annotated[
        Path | None,
        Option(metavar="FILE", help="Where bad messages go. By default TOPIC.rejects.jsonl."),
    ] = None,
    stop_at_end: Annotated[
        bool, Option("--stop-at-end", help="Exit once the topic has no more messages.")
    ] = False,
    token: Annotated[
        str | None, Option(envvar="SHORTLIST_TOKEN", help="A bearer token.", show_default=False)
    ] = None,
    tls: Annotated[bool, Option("--tls", help="Use TLS with the system's authorities.")] = False,
    ca: Annotated[Path | None, Option(metavar="FILE", help="Use TLS with this authority.")] = None,
    cert: Annotated[Path | None, Option(metavar="FILE", help="For mutual TLS.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="The key of --cert.")] = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Record the events of a file, or of a Kafka topic as they come, in the live features.

    Nothing is recorded from a file with a bad row, and running it again adds nothing.
    """
    how, streaming = _events.event_reading(column, action, reading), source.startswith("kafka://")
    if server and repository:
        raise InputError("expected --server or --repository, found both")
    if (state or items) and not repository:
        raise InputError("--state and --items need --repository, the folder with features.toml")
    if streaming and shift_to_now:
        raise InputError("--shift-to-now is for a file, which has a last event")
    if not streaming and (kafka or kafka_config or rejects or stop_at_end or "://" in source):
        raise InputError("expected kafka://HOST:PORT/TOPIC, or a local file and no Kafka option")
    with ExitStack() as stack:
        target: EventTarget
        if repository:
            target = stack.enter_context(closing(_store(repository, state, items, how)))
        else:
            from shortlist.client import Client

            address = server or "127.0.0.1:8001"
            client = Client(address, token=token, tls=tls, ca=ca, cert=cert, key=key)
            target = stack.enter_context(client)
        if not streaming:
            return _ingest_file(Path(source), target, how, shift_to_now)
        topic = stack.enter_context(closing(_topic(source, group, kafka or [], kafka_config)))
        rejects = rejects or Path(f"{topic.topic}.rejects.jsonl")
        return _ingest_topic(topic, target, how, rejects, stop_at_end)


def _store(
    repository: Path, place: str | None, items: Path | None, how: "Reading"
) -> "StoreTarget":
    """Unless `items` says otherwise, attributes come from each model's highest bundle."""
    from shortlist.features.events.ingest import StoreTarget
    from shortlist.features.replaying.files import open_items
    from shortlist.features.state.feature_state import open_state
    from shortlist.runtime.bundle import MANIFEST

    state, sources = open_state(repository, place or os.environ.get("SHORTLIST_STATE")), [items]
    if items is None:
        bundles = [path.parent for path in repository.glob(f"[!.]*/[!.]*/{MANIFEST}")]
        bundles.sort(key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(24), str(path)))
        needed = state.declarations.everything.fields - {"user", "item"}
        sources = list({path.parent: path for path in bundles}.values()) if needed else []
    return StoreTarget(
        state, [open_items(s, state.declarations, how.options) for s in sources if s]
    )


def _ingest_file(path: Path, target: "EventTarget", how: "Reading", shift_to_now: bool) -> None:
    from shortlist.features.declarations import declare
    from shortlist.features.events.files import EventFile
    from shortlist.features.events.ingest import ingest

    declarations = declare(target.declarations())
    tally, newest, actions = ingest(EventFile(path, declarations, how), target, shift_to_now)
    print(tally)
    if unused := actions - declarations.actions:
        print(f"no feature uses the actions {preview(sorted(unused), 20)}")
    windows = [counter.window for counter in declarations.counter.values()]
    if windows and newest is not None and newest < time.time() - max(windows):
        print(
            f"the last is from {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime(newest))}, so "
            f"sessions hold them but counters read 0 now; read with features(at={newest:.0f}), or "
            "ingest into a new store with --shift-to-now"
        )


def _topic(url: str, group: str, given: list[str], file: Path | None) -> "TopicReader":
    from shortlist.system.toml_files import read_text

    try:
        from shortlist.features.kafka.consumer import TopicReader
    except ModuleNotFoundError:
        raise InputError("reading from Kafka needs the extra shortlist[kafka]") from None
    lines = [line.strip() for line in (*(read_text(file).splitlines() if file else ()), *given)]
    pairs = [line.partition("=") for line in lines if line and not line.startswith("#")]
    if not all(equals for _, equals, _ in pairs):
        raise InputError("expected each Kafka setting as KEY=VALUE")
    return TopicReader(url, group, {name.strip(): value.strip() for name, _, value in pairs})


def _ingest_topic(
    topic: "TopicReader", target: "EventTarget", how: "Reading", rejects: Path, to_end: bool
) -> None:
    from shortlist.features.kafka.delivery import Delivery

    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    delivery = Delivery(target, how, rejects, stop)
    delivery.check()
    topic.run(delivery, stop, to_end)
    print(delivery.tally)
