"""The options that say how to read a data file, for every verb that reads one."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Format = Annotated[
    Literal["parquet", "arrow", "csv", "tsv", "jsonl", "libsvm"] | None,
    Option("--format", help="The input's format. By default its name or its content says."),
]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="Between cells. By default one of , ; | or tab.")
]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: . or ,")]
Encoding = Annotated[str, Option(metavar="NAME", help="Of a text file, such as cp1252 or utf-16.")]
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
    str | None, Option(metavar="PATTERN", help="Of times, such as '%d/%m/%Y %H:%M', or 'seconds'.")
]
TimeZone = Annotated[str, Option(metavar="NAME", help="Of the times that name none.")]
