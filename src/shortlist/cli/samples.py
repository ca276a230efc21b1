import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import _events, _reading
from shortlist.errors import InputError, preview


@_reading.takes(_reading.TIMES)
def command(
    log: Annotated[Path, Argument(help="The folder of serve --request-log, or a part of it.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The file to write, such as rows.parquet.")
    ],
    events: Annotated[
        Path | None, Argument(help="A file of events. By default those recorded with the log.")
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="ACTION", help="Add a column label_ACTION. Repeatable. By default all."),
    ] = None,
    window: Annotated[
        str, Option(metavar="DURATION", help="How long after a request an event is its outcome.")
    ] = "1h",
    shown: Annotated[
        str | None, Option(metavar="ACTION", help="Keep only the rows that have such an event.")
    ] = None,
    column: _events.Columns = None,
    action: _events.Actions = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Label the rows of a request log with the events that followed, for training."""
    from shortlist.features.declarations import Declarations
    from shortlist.features.events.batch import REQUEST_ID
    from shortlist.features.events.files import EventFile
    from shortlist.features.logs.event_log import find_events
    from shortlist.features.logs.samples import Labelling, write_samples
    from shortlist.features.replaying.files import read_past
    from shortlist.features.replaying.scratch import scratch_beside
    from shortlist.features.state.keys import plain_action

    how = _events.event_reading(column, action, reading)
    seconds = _events.duration(window, "--window")
    file = EventFile(events or find_events(log), Declarations(), how)
    labels, shown = list(map(plain_action, label or ())), shown and plain_action(shown)
    with scratch_beside(output) as scratch:
        found = read_past(file, scratch, [REQUEST_ID])
        if unknown := {*labels, *([shown] if shown else ())} - found.actions:
            raise InputError(
                "expected one of the events' actions "
                f"({preview(sorted(found.actions), 20) or 'none'}), "
                f"found {preview(sorted(unknown))}"
            )
        labelling = Labelling(labels or sorted(found.actions), seconds, shown)
        tally = write_samples(log, found, labelling, output)
    counts = "".join(f", {count:,} with {name}" for name, count in tally.positives.items())
    print(f"wrote {tally.rows:,} rows{counts}", file=sys.stderr)
    if tally.unsettled:
        print(
            f"{tally.unsettled:,} were served within {window} of the last event or after it, "
            "so their labels may yet change",
            file=sys.stderr,
        )
