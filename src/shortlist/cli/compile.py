"""`shortlist compile`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import _reading
from shortlist.cli._names import ColumnNames
from shortlist.cli._profiles import AsOf, Items, Output, Ray, Users, mapper_for
from shortlist.errors import InputError, preview

_NAMES = "NAME,..."
_DEFAULT = "The profile for unknown ids: a JSON object of values, or a table of one row."


@_reading.takes()
def command(
    model: Annotated[Path, Argument(help="A model's file, or its MLflow or Spark folder.")],
    output: Output,
    names: ColumnNames = None,
    users: Users = None,
    items: Items = None,
    context: Annotated[
        list[str] | None, Option(metavar=_NAMES, help="The inputs that all candidates share.")
    ] = None,
    user_key: Annotated[
        str, Option(metavar="COLUMN", help="The column of ids in --users.")
    ] = "user_id",
    item_key: Annotated[
        str, Option(metavar="COLUMN", help="The column of ids in --items.")
    ] = "item_id",
    default_user: Annotated[str | None, Option(metavar="PROFILE", help=_DEFAULT)] = None,
    default_item: Annotated[str | None, Option(metavar="PROFILE", help=_DEFAULT)] = None,
    attributes: Annotated[
        list[str] | None, Option(metavar=_NAMES, help="Item columns to keep for live features.")
    ] = None,
    as_of: AsOf = None,
    provenance: Annotated[
        list[str] | None, Option(metavar="NAME=TEXT", help="A note for inspect. Repeatable.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=START:STOP,...", help="Names for columns of a network's packed input."
        ),
    ] = None,
    int8: Annotated[
        bool, Option("--int8", help="Quantise a network, if it then ranks --sample alike.")
    ] = False,
    sample: Annotated[
        Path | None,
        Option(
            metavar="TABLE",
            help="Rows like those that will be scored: the reference for drift metrics, and "
            "what --int8 is checked on.",
        ),
    ] = None,
    ray: Ray = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Compile a model, with its user and item profiles, into a bundle."""
    from shortlist.compiler.driver import compile

    with mapper_for(ray) as mapper:
        compile(
            model,
            output,
            names=names,
            users=users,
            items=items,
            context=_split(context),
            user_key=user_key,
            item_key=item_key,
            default_user=_profile(default_user),
            default_item=_profile(default_item),
            attributes=_split(attributes),
            as_of=as_of,
            provenance=dict(map(_note, provenance or ())),
            ranges=dict(map(_range, _split(ranges))) or None,
            int8=int8,
            sample=sample,
            reading=reading.options(),
            mapper=mapper,
        )
    print(f"wrote {output}")


def _split(lists: list[str] | None) -> list[str]:
    return [name.strip() for names in lists or () for name in names.split(",") if name.strip()]


def _profile(text: str | None) -> object:
    if text is None or not text.lstrip().startswith("{"):
        return text
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"expected the default profile as JSON, but: {error}") from None


def _note(text: str) -> tuple[str, str]:
    name, equals, note = text.partition("=")
    if not equals:
        raise InputError(f"expected --provenance as NAME=TEXT, found {preview([text])}")
    return name, note


def _range(text: str) -> tuple[str, tuple[int, int]]:
    try:
        name, bounds = text.split("=")
        start, stop = map(int, bounds.split(":"))
    except ValueError:
        raise InputError(f"expected --ranges as NAME=START:STOP, found {preview([text])}") from None
    return name, (start, stop)
