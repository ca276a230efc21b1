"""`shortlist serve`. Its flags are made from the fields of `Settings`."""

from collections.abc import Iterator
from dataclasses import MISSING, fields
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from shortlist.server.settings import Flag, SecuritySettings, Settings

_PATH = typer.Argument(
    help="A trainer's file, a bundle, or a repository laid out as NAME/VERSION/.",
    envvar="SHORTLIST_PATH",
)


def command(**given: Any) -> None:
    """Serve models over gRPC and HTTP until SIGTERM or Ctrl-C."""
    from shortlist.server.process.main import serve

    security = SecuritySettings(**{f.name: given.pop(f.name) for f in fields(SecuritySettings)})
    chosen = {name: value for name, value in given.items() if value is not None}
    serve(Settings(**chosen, security=security))


def _parameters() -> Iterator[Parameter]:
    yield Parameter("path", Parameter.KEYWORD_ONLY, annotation=Annotated[Path, _PATH])
    for field in (*fields(Settings), *fields(SecuritySettings)):
        match get_args(field.type):
            case kind, Flag() as flag:
                option = typer.Option(
                    f"--{field.name.replace('_', '-')}",
                    envvar=f"SHORTLIST_{field.name.upper()}",
                    case_sensitive=False,
                    **vars(flag),
                )
                yield Parameter(
                    field.name,
                    Parameter.KEYWORD_ONLY,
                    default=None if field.default is MISSING else field.default,
                    annotation=Annotated[kind, option],
                )


vars(command)["__signature__"] = Signature(list(_parameters()))
