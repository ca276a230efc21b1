import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shortlist.cli import _events, _reading
from shortlist.errors import InputError, preview

if TYPE_CHECKING:
    from shortlist.features.declarations import Declarations


@_reading.takes(_reading.TIMES)
def command(
    file: Annotated[Path, Argument(help="Events as Parquet, CSV or JSON Lines, or a folder.")],
    server: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The server to send to. By default 127.0.0.1:8001."),
    ] = None,
    repository: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write straight to this repository's store, served or not."),
    ] = None,
    state: Annotated[
        str | None, Option(metavar="DIR|URL", help="With --repository: as given to serve.")
    ] = None,
    shift_to_now: Annotated[
        bool, Option("--shift-to-now", help="Move all times so that the last event is now.")
    ] = False,
    column: _events.Columns = None,
    action: _events.Actions = None,
    token: Annotated[
        str | None, Option(envvar="SHORTLIST_TOKEN", help="A bearer token.", show_default=False)
    ] = None,
    tls: Annotated[bool, Option("--tls", help="Use TLS with the system's authorities.")] = False,
    ca: Annotated[Path | None, Option(metavar="FILE", help="Use TLS with this authority.")] = None,
    cert: Annotated[Path | None, Option(metavar="FILE", help="For mutual TLS.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="The key of --cert.")] = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Load past events into the live features.

    Nothing is recorded from a file with a bad row, and running it again adds nothing.
    """
    from shortlist.client import Client
    from shortlist.features.declarations import declare
    from shortlist.features.events.files import EventFile
    from shortlist.features.events.ingest import ingest, recorder
    from shortlist.features.state.feature_state import open_state

    how = _events.event_reading(column, action, reading)
    if server and repository:
        raise InputError("expected --server or --repository, found both")
    if state and not repository:
        raise InputError("--state needs --repository, the folder that holds features.toml")
    with ExitStack() as stack:
        if repository:
            store = stack.enter_context(closing(open_state(repository, state)))
            declarations, record = store.declarations, recorder(store)
        else:
            address = server or "127.0.0.1:8001"
            client = stack.enter_context(
                Client(address, token=token, tls=tls, ca=ca, cert=cert, key=key)
            )
            declarations, record = declare(client.declarations()), client.record
        done = ingest(EventFile(file, declarations, how), record, shift_to_now)
    print(f"recorded {done.recorded:,} events, and left out {done.duplicates:,} seen before")
    if unused := done.actions - declarations.actions:
        print(f"no feature uses the actions {preview(sorted(unused), 20)}")
    _remark_on_age(done.newest, declarations)


def _remark_on_age(newest: float | None, declarations: "Declarations") -> None:
    windows = [counter.window for counter in declarations.counter.values()]
    if windows and newest is not None and newest < time.time() - max(windows):
        print(
            f"the last is from {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime(newest))}, so "
            f"sessions hold them but counters read 0 now; read with features(at={newest:.0f}), or "
            "ingest into a new store with --shift-to-now"
        )
