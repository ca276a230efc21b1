"""`shortlist update`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from shortlist.cli import _reading
from shortlist.cli._profiles import Items, Output, Ray, Users, mapper_for


@_reading.takes()
def command(
    bundle: Annotated[Path, Argument(help="The bundle to start from.")],
    output: Output,
    users: Users = None,
    items: Items = None,
    ray: Ray = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Add or replace profiles in a bundle, without recomputing the others."""
    from shortlist.compiler.profiles.update import update

    with mapper_for(ray) as mapper:
        update(bundle, output, users=users, items=items, reading=reading.options(), mapper=mapper)
    print(f"wrote {output}")
