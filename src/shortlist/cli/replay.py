import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import _events, _reading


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
    items: Annotated[
        Path | None,
        Option(metavar="TABLE|BUNDLE", help="Where the attributes of items come from."),
    ] = None,
    delay: Annotated[
        str, Option(metavar="DURATION", help="How long an event takes to reach the server.")
    ] = "0s",
    column: _events.Columns = None,
    action: _events.Actions = None,
    time_unit: _events.TimeUnit = "s",
    time_format: _reading.TimeFormat = None,
    time_zone: _reading.TimeZone = "UTC",
    separator: _reading.Separator = None,
    decimal: _reading.Decimal = None,
    encoding: _reading.Encoding = "utf-8",
    quotes: _reading.Quotes = True,
) -> None:
    """Add to each row the live features as they stood just before its time, for training."""
    from shortlist.features.declarations import read_declarations
    from shortlist.features.events.files import EventFile
    from shortlist.features.replay_files import open_items, write_replay

    reading = _events.reading(
        column, action, time_unit, time_format, time_zone, separator, decimal, encoding, quotes
    )
    seconds, declarations = _events.duration(delay, "--delay"), read_declarations(features)
    history = EventFile(events, declarations, reading)
    asked = history if rows is None else EventFile(rows, declarations, reading, partial=True)
    catalog = None if items is None else open_items(items, declarations, reading.options)
    count = write_replay(declarations, history, asked, catalog, seconds, output)
    print(f"wrote {count:,} rows", file=sys.stderr)
