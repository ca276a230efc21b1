"""A PyFlink sink that records a stream's events on a Shortlist server.

Flink pins other versions of protobuf and Arrow than Shortlist, so this module needs only PyFlink
and the standard library, and speaks HTTP. Install Shortlist beside Flink with `--no-deps`.

The sink is a vectorised function of the Table API. Flink hands such a function its rows in
batches, and finishes the open batch before each checkpoint. So a checkpoint completes only once the
server has acknowledged every event before it, and the ids make what is sent again count once.
"""

import http.client
import json
import os
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

from shortlist.errors import InputError, ShortlistError, UnavailableError

_BAD_EVENT = (400, 413)
_TRY_AGAIN = (408, 429, 500, 502, 503, 504)
_TIMEOUT_SECONDS = 30


def record_events(events: Any, url: str, *, ca: str | None = None, patience: float = 60.0) -> Any:
    """Records a DataStream of dicts, each with an `id` that is the same when it is read again.

    `url` is the server's HTTP address, and a token comes from SHORTLIST_TOKEN where the job runs.
    After `patience` seconds without an answer the job fails, and Flink restarts it. Returns a
    stream with a line of JSON, holding `event` and `reason`, for each event that was refused.
    """
    from pyflink.common import Types
    from pyflink.table import StreamTableEnvironment
    from pyflink.table.expressions import col
    from pyflink.table.udf import udf

    sender = EventSender(url, ca, patience)

    def record(batch: Any) -> Any:
        return type(batch)(sender.send(batch.tolist()), dtype=object)

    send = udf(record, result_type="STRING", func_type="pandas", deterministic=False)
    tables = StreamTableEnvironment.create(events.get_execution_environment())
    lines = tables.from_data_stream(events.map(_as_json, Types.STRING()))
    refusals = lines.select(send(col("f0")).alias("refusal"))
    return tables.to_data_stream(refusals).flat_map(lambda row: filter(None, row), Types.STRING())


def _as_json(event: Any) -> str:
    """A time with its zone, and a UUID, become their text."""
    return json.dumps(event.as_dict() if hasattr(event, "as_dict") else event, default=str)


class EventSender:
    def __init__(self, url: str, ca: str | None = None, patience: float = 60.0) -> None:
        self._url, self._ca, self._patience = urlsplit(url), ca, patience
        if self._url.scheme not in ("http", "https") or self._url.username is not None:
            raise InputError("expected the server's HTTP address, such as http://127.0.0.1:8000")

    def send(self, events: list[str]) -> list[str | None]:
        """For each event as JSON: None once it is recorded, or else why it was refused."""
        if not events or (reason := self._post(f"[{','.join(events)}]".encode())) is None:
            return [None] * len(events)
        if len(events) == 1:
            return [json.dumps({"event": events[0], "reason": reason})]
        # A batch is taken whole or not at all, so it is halved until each bad event is alone.
        return self.send(events[: len(events) // 2]) + self.send(events[len(events) // 2 :])

    def _post(self, body: bytes) -> str | None:
        give_up, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                status, text = self._exchange(body)
            except (OSError, http.client.HTTPException) as error:
                status, text = 503, str(error)
            if status == 200 or status in _BAD_EVENT:
                return None if status == 200 else text
            if status not in _TRY_AGAIN:
                raise ShortlistError(f"{self._url.netloc} answered {status}: {text}")
            if time.monotonic() > give_up:
                raise UnavailableError(f"{self._url.netloc} did not record the events: {text}")
            time.sleep(pause)
            pause = min(2 * pause, 2.0)

    def _exchange(self, body: bytes) -> tuple[int, str]:
        url, token = self._url, os.environ.get("SHORTLIST_TOKEN")
        connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT_SECONDS)
        if url.scheme == "https":
            context = ssl.create_default_context(cafile=self._ca)
            connection = http.client.HTTPSConnection(
                url.netloc, timeout=_TIMEOUT_SECONDS, context=context
            )
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            connection.request("POST", f"{url.path.rstrip('/')}/v1/events", body, headers)
            reply = connection.getresponse()
            text = reply.read(2000).decode(errors="replace")
        finally:
            connection.close()
        try:
            return reply.status, json.loads(text)["error"]
        except (ValueError, KeyError, TypeError):
            return reply.status, text
