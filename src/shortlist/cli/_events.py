"""The options that say how a file's rows become events, for every verb that reads such a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from shortlist.cli._reading import ReadingFlags
from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.features.events.mapping import Reading

Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="FIELD=COLUMN",
        help="The column of a field that has another name, such as item=video_id. Repeatable.",
    ),
]
Actions = Annotated[
    list[str] | None,
    Option(
        "--action",
        metavar="NAME[=COLUMN]",
        help="Make an event of this action from each row, or each whose column is not 0. "
        "Repeatable.",
    ),
]
Items = Annotated[
    Path | None,
    Option(
        metavar="TABLE|BUNDLE",
        help="The items' attributes, which also give the fields that events lack.",
    ),
]


def event_reading(
    columns: list[str] | None, actions: list[str] | None, flags: ReadingFlags
) -> "Reading":
    from shortlist.features.events.mapping import Reading

    return Reading(column_names(columns), _pairs(actions), flags.options())


def column_names(columns: list[str] | None) -> dict[str, str]:
    fields = _pairs(columns)
    if bare := [name for name, column in fields.items() if not column]:
        raise InputError(f"expected --column FIELD=COLUMN, found {bare[0]!r}")
    return fields


def _pairs(texts: list[str] | None) -> dict[str, str]:
    return dict(text.partition("=")[::2] for text in texts or ())


def duration(text: str, flag: str) -> float:
    from shortlist.features.durations import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
