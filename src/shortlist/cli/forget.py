"""`shortlist forget`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import _reading
from shortlist.cli._profiles import listed_ids
from shortlist.errors import InputError


@_reading.takes()
def command(
    users: Annotated[
        str, Argument(metavar="IDS", help="ID,ID,... or a table with the column user_id.")
    ],
    bundle: Annotated[
        list[Path] | None,
        Option(
            metavar="FOLDER", help="A bundle, or a repository of them, to write again in place."
        ),
    ] = None,
    request_log: Annotated[
        list[Path] | None, Option(metavar="FOLDER", help="A folder of request and event logs.")
    ] = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Erase users from bundles and request logs. A client's `forget` erases them from the state."""
    from shortlist.changes.offline import forget_in_bundles

    if not bundle and not request_log:
        raise InputError("expected what to erase the users from; give --bundle or --request-log")
    ids = listed_ids(users, None, reading.options())
    if ids is None or not len(ids):
        raise InputError("expected the ids of the users, found none")
    for folder in request_log or ():
        from shortlist.features.logs.erasing import erase_users

        print(f"{folder}: erased {erase_users(folder, ids.tolist()):,} rows")
    for root in bundle or ():
        for folder, count in forget_in_bundles(root, ids):
            print(f"{folder}: erased {count:,} profiles")
