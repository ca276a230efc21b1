"""Runs a recipe's script with the files beside it, wherever its folder was copied to."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import NoReturn

from shortlist.errors import ShortlistError

_PACKAGE = "recipe"


def run_script(file: str) -> NoReturn:
    """Import the script as part of its folder, for its relative imports, and call its `main`."""
    script = Path(file).resolve()
    spec = ModuleSpec(_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [str(script.parent)]
    sys.modules[_PACKAGE] = module_from_spec(spec)
    try:
        import_module(f"{_PACKAGE}.{script.stem}").main()
    except ShortlistError as error:
        sys.exit(f"error: {error}")
    sys.exit()
