"""The options that say how a file's rows become events, for every verb that reads such a file."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.features.events.files import Reading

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
TimeUnit = Annotated[Literal["s", "ms", "us", "ns"], Option(help="Of times that are numbers.")]


def reading(
    columns: list[str] | None,
    actions: list[str] | None,
    time_unit: str,
    time_format: str | None,
    time_zone: str,
    separator: str | None,
    decimal: str | None,
    encoding: str,
    quotes: bool,
) -> "Reading":
    from shortlist.features.events.files import Reading
    from shortlist.files import Options

    fields, flags = _pairs(columns), _pairs(actions)
    if bare := [name for name, column in fields.items() if not column]:
        raise InputError(f"expected --column FIELD=COLUMN, found {bare[0]!r}")
    options = Options(
        None,
        separator,
        decimal,
        encoding,
        quotes=quotes,
        time_format=time_format,
        time_zone=time_zone,
    )
    return Reading(fields, flags, time_unit, options)


def _pairs(texts: list[str] | None) -> dict[str, str]:
    return dict(text.partition("=")[::2] for text in texts or ())


def duration(text: str, flag: str) -> float:
    from shortlist.features.durations import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
