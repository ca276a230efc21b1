"""Records the events in a web server's raw log.

    python clicks.py LOG_FOLDER http://127.0.0.1:8000

A line of the log is `2024-05-01T12:00:00Z 5f3a9c GET /view?user=17&item=5`: a time, the id of the
hit, and what was asked for.
"""

import sys
from urllib.parse import parse_qsl, urlsplit

from pyflink.common import Types, WatermarkStrategy
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

from shortlist.flink import record_events


def parse(line):
    """The event of a line, if it has one. The hit's id makes it count once after a restart."""
    if len(words := line.split()) == 4:
        time, hit, _, target = words
        url = urlsplit(target)
        fields = dict(parse_qsl(url.query))
        if "user" in fields:
            yield {**fields, "id": hit, "time": time, "action": url.path.strip("/")}


def read_log(env, folder):
    source = FileSource.for_record_stream_format(StreamFormat.text_line_format(), folder).build()
    return env.from_source(source, WatermarkStrategy.no_watermarks(), "log")


def record_log(lines, url):
    # With one task for each user, a user's events keep their order.
    events = lines.flat_map(parse).key_by(lambda event: event["user"], Types.STRING())
    record_events(events, url).print()


if __name__ == "__main__":
    env = StreamExecutionEnvironment.get_execution_environment().enable_checkpointing(5000)
    record_log(read_log(env, sys.argv[1]), sys.argv[2])
    env.execute("clicks")
