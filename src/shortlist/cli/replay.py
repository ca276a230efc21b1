import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import _events, _reading


@_reading.takes(_reading.TIMES)
def command(
    features: Annotated[Path, Argument(help="features.toml, or the repository that holds it.")],
    events: Annotated[Path, Argument(help="Events as Parquet, CSV or JSON Lines, or a folder.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The file to write, such as rows.parquet.")
    ],
    rows: Annotated[
        Path | None,
        Option(metavar="FILE", help="Rows with a time, user and item. By default the events' own."),
    ] = None,
    items: _events.Items = None,
    delay: Annotated[
        str, Option(metavar="DURATION", help="How long an event takes to reach the server.")
    ] = "0s",
    column: _events.Columns = None,
    action: _events.Actions = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Add to each row the live features as they stood just before its time, for training."""
    from shortlist.features.declarations import read_declarations
    from shortlist.features.events.files import EventFile
    from shortlist.features.item_attributes import as_catalog
    from shortlist.features.replaying.files import open_items, write_replay

    how = _events.event_reading(column, action, reading)
    seconds, declarations = _events.duration(delay, "--delay"), read_declarations(features)
    catalog = as_catalog(None) if items is None else open_items(items, declarations, how.options)
    history = EventFile(events, declarations, replace(how, items=[catalog]))
    asked = history if rows is None else EventFile(rows, declarations, how, partial=True)
    count = write_replay(declarations, history, asked, catalog, seconds, output)
    print(f"wrote {count:,} rows", file=sys.stderr)
