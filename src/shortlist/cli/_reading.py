"""The options that say how to read a data file, defined once for every verb that reads one.

A verb is decorated with `takes`, and has a keyword `reading` in place of the options.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

if TYPE_CHECKING:
    from shortlist.files import Options

Format = Annotated[
    Literal["parquet", "arrow", "csv", "tsv", "jsonl", "libsvm"] | None,
    Option("--format", help="The input's format. By default its name or its content says."),
]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="What separates cells. By default , ; | or tab.")
]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: . or ,")]
Encoding = Annotated[
    str, Option(metavar="NAME", help="A text file's encoding, such as cp1252 or utf-16.")
]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
]
Quotes = Annotated[
    bool, Option("--quotes/--no-quotes", help="Whether a quote at a cell's start encloses it.")
]
Description = Annotated[
    Path | None, Option("--cd", help="A CatBoost column description. By default INPUT.cd, if any.")
]
IndexBase = Annotated[
    int | None, Option(min=0, max=1, help="The index of the first feature in a LibSVM file.")
]
TimeFormat = Annotated[
    str | None,
    Option(
        metavar="PATTERN", help="How times are written, such as '%d/%m/%Y %H:%M', or 'seconds'."
    ),
]
TimeZone = Annotated[
    str, Option(metavar="NAME", help="The zone of times that name none, such as Europe/Paris.")
]
TimeUnit = Annotated[
    Literal["s", "ms", "us", "ns"] | None,
    Option(help="The unit of times that are numbers. By default their size tells it."),
]

OptionGroup = Mapping[str, tuple[object, object]]
"""The annotation and the default of some fields of `files.Options`."""

_ANY_TABLE: OptionGroup = {
    "format": (Format, None),
    "separator": (Separator, None),
    "decimal": (Decimal, None),
    "encoding": (Encoding, "utf-8"),
    "header": (Header, None),
    "quotes": (Quotes, True),
}
MODEL_INPUTS: OptionGroup = {"cd": (Description, None), "index_base": (IndexBase, None)}
"""For a file whose rows a model scores."""
TIMES: OptionGroup = {
    "time_unit": (TimeUnit, None),
    "time_format": (TimeFormat, None),
    "time_zone": (TimeZone, "UTC"),
}


@dataclass(frozen=True)
class ReadingFlags:
    """The reading options as the command line gave them."""

    given: Mapping[str, Any]

    def options(self, **more: Any) -> "Options":
        from shortlist.files import Options

        return Options(**self.given, **more)


def takes(*groups: OptionGroup) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a verb the options for any table, and those of `groups`."""
    fields = {name: field for group in (_ANY_TABLE, *groups) for name, field in group.items()}

    def decorate(verb: Callable[..., None]) -> Callable[..., None]:
        @wraps(verb)
        def command(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in fields}
            verb(**arguments, reading=ReadingFlags(given))

        own = [p for p in inspect.signature(verb).parameters.values() if p.name != "reading"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=kind)
            for name, (kind, value) in fields.items()
        ]
        command.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + added}
        return command

    return decorate
