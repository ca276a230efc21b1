"""`shortlist update`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from shortlist.cli._profiles import Items, Output, Ray, Users, mapper_for
from shortlist.cli._reading import Decimal, Encoding, Quotes, Separator


def command(
    bundle: Annotated[Path, Argument(help="The bundle to start from.")],
    output: Output,
    users: Users = None,
    items: Items = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    quotes: Quotes = True,
    ray: Ray = None,
) -> None:
    """Add or replace profiles in a bundle, without recomputing the others."""
    from shortlist.compiler.profiles.update import update
    from shortlist.files import Options

    reading = Options(separator=separator, decimal=decimal, encoding=encoding, quotes=quotes)
    with mapper_for(ray) as mapper:
        update(bundle, output, users=users, items=items, reading=reading, mapper=mapper)
    print(f"wrote {output}")
