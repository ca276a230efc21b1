"""Consumes a topic as a member of a group, and commits offsets once the events are stored."""

import gc
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException

from shortlist.errors import InputError, UnavailableError
from shortlist.features.kafka.delivery import Delivery, Stopped

BATCH_MESSAGES = 5_000
GATHER_SECONDS = 0.005
"""How long a message waits for others to share its call."""
COMMIT_SECONDS, REPORT_SECONDS, CONNECT_SECONDS = 1.0, 10.0, 15.0
_DEFAULTS = {
    "auto.offset.reset": "earliest",
    "client.id": "shortlist",
    "enable.metrics.push": "false",
    "fetch.queue.backoff.ms": "10",
    "fetch.wait.max.ms": "10",
}
_FIXED = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "true",
    "enable.partition.eof": "true",
}


class TopicReader:
    def __init__(self, url: str, group: str, settings: Mapping[str, str]) -> None:
        """`settings` are librdkafka's, such as those for TLS and SASL."""
        brokers, self.topic = split_url(url)
        if fixed := sorted(settings.keys() & _FIXED.keys()):
            raise InputError(f"{fixed[0]} cannot be set: offsets are committed after recording")
        # A killed member's partitions wait for this long. The newer protocol has no such setting.
        timeout = {} if "group.protocol" in settings else {"session.timeout.ms": "10000"}
        config: dict[str, Any] = {"bootstrap.servers": brokers, "group.id": group}
        config |= {**_DEFAULTS, **timeout, **settings, **_FIXED}
        self._trouble = "no broker answered"
        self._ended: set[int] = set()
        try:
            logger = logging.getLogger(__name__)
            self._consumer: Any = Consumer(config | {"error_cb": self._note, "logger": logger})
        except KafkaException as error:
            raise InputError(f"a Kafka setting is wrong: {error.args[0].str()}") from None
        try:
            self._consumer.list_topics(self.topic, CONNECT_SECONDS)
        except KafkaException:
            self._consumer.poll(0)
            self._consumer.close()
            raise UnavailableError(f"cannot reach Kafka at {brokers}: {self._trouble}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error.str()

    def run(self, delivery: Delivery, stop: threading.Event, to_end: bool) -> None:
        """Until `stop` is set or, with `to_end`, this member's partitions have no more."""
        self._consumer.subscribe([self.topic], on_assign=lambda *_: self._ended.clear())
        commit, report = _Every(COMMIT_SECONDS), _Every(REPORT_SECONDS)
        uncommitted = False
        with _seldom_collecting(), suppress(Stopped):
            while not stop.is_set() and not (to_end and self._at_end()):
                messages = self._next(to_end)
                once_only = delivery.deliver(messages)
                uncommitted |= bool(messages)
                if uncommitted and (once_only or commit.due()):
                    uncommitted = not self._commit()
                if report.due():
                    print(f"{delivery.tally}; {self._lag()}", file=sys.stderr, flush=True)
            self._commit()

    def _next(self, to_end: bool) -> list[Any]:
        messages = self._consumer.consume(BATCH_MESSAGES, GATHER_SECONDS)
        if not messages and (first := self._consumer.poll(0.2)) is not None:
            messages = [first]
        errors: Callable[[Any], Any] = type(messages[0]).error if messages else bool
        if not any(map(errors, messages)):
            return list(messages)
        for message in messages:
            if (error := message.error()) is None:
                continue
            if error.code() == KafkaError._PARTITION_EOF:
                self._ended.add(message.partition())
            elif error.fatal() or "AUTH" in error.name() or to_end:
                raise UnavailableError(f"cannot read the topic {self.topic!r}: {error.str()}")
            else:
                print(f"waiting for Kafka: {error.str()}", file=sys.stderr, flush=True)
        return [message for message in messages if message.error() is None]

    def _at_end(self) -> bool:
        assigned = {part.partition for part in self._consumer.assignment()}
        return bool(assigned) and assigned <= self._ended

    def _commit(self) -> bool:
        """All that was read has been delivered. If it fails, the ids make reading again safe."""
        try:
            self._consumer.commit(asynchronous=False)
        except KafkaException as error:
            return bool(error.args[0].code() == KafkaError._NO_OFFSET)
        return True

    def _lag(self) -> str:
        parts, behind = self._consumer.position(self._consumer.assignment()), 0
        for part in parts:
            _, end = self._consumer.get_watermark_offsets(part, cached=True)
            behind += max(0, end - part.offset) if part.offset >= 0 else 0
        return f"lag {behind:,} messages in {len(parts)} partitions"

    def close(self) -> None:
        self._consumer.close()


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Reference counts free a batch's messages, so looking for cycles among them is waste."""
    thresholds = gc.get_threshold()
    gc.set_threshold(20 * BATCH_MESSAGES)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class _Every:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._last = seconds, time.monotonic()

    def due(self) -> bool:
        if due := time.monotonic() >= self._last + self._seconds:
            self._last = time.monotonic()
        return due


def split_url(url: str) -> tuple[str, str]:
    """The brokers and the topic."""
    brokers, _, topic = url.partition("://")[2].partition("/")
    if not brokers or "@" in url or not topic.strip("/") or set(topic.rstrip("/")) & set("/?,^"):
        raise InputError(
            "expected kafka://HOST:PORT/TOPIC, with any further brokers after commas; "
            "give a password and other settings in --kafka-config"
        )
    return brokers, topic.rstrip("/")
