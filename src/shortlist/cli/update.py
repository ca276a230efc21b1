"""`shortlist update`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import _reading
from shortlist.cli._profiles import AsOf, Items, Output, Ray, State, Users, listed_ids, mapper_for

_IDS = "Ids to remove: ID,ID,... or a table with the key column."


@_reading.takes()
def command(
    bundle: Annotated[Path, Argument(help="The bundle to start from.")],
    output: Output,
    users: Users = None,
    items: Items = None,
    remove_users: Annotated[str | None, Option(metavar="IDS", help=_IDS)] = None,
    remove_items: Annotated[str | None, Option(metavar="IDS", help=_IDS)] = None,
    state: State = None,
    trim: Annotated[
        bool, Option("--trim", help="Drop the folded changes from --state, for every model.")
    ] = False,
    as_of: AsOf = None,
    ray: Ray = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Add, change or remove profiles in a bundle, and fold in the changes that servers took."""
    from shortlist.changes.offline import update
    from shortlist.runtime.bundle import read_bundle

    options = reading.options()
    schema = read_bundle(bundle).schema
    with mapper_for(ray) as mapper:
        update(
            bundle,
            output,
            users=users,
            items=items,
            remove_users=listed_ids(remove_users, schema.user_key, options),
            remove_items=listed_ids(remove_items, schema.item_key, options),
            state=state,
            trim=trim,
            as_of=as_of,
            reading=options,
            mapper=mapper,
        )
    print(f"wrote {output}")
