"""The `shortlist` command.

Each module here is a verb with a function `command`, and imports its work inside that function
so that `--help` stays quick.
"""

import os
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from shortlist import __version__
from shortlist.errors import ShortlistError


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"shortlist {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile ranking models and serve them."""


def main() -> None:
    # No verb has work for numpy's own threads, which would spin at start-up and take memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    verbs = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    # Building the options of every verb would add to each command's start.
    for verb in set(verbs).intersection(sys.argv[1:2]) or verbs:
        app.command(verb)(import_module(f"{__name__}.{verb}").command)
    try:
        app(prog_name="shortlist")
    except ShortlistError as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
