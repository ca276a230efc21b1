"""Reads a recipe's params.toml."""

from pathlib import Path

from shortlist.errors import InputError
from shortlist.system.toml_files import T, read_toml


def read_settings(shape: type[T], path: Path, **options: object) -> T:
    """Those of the command line's `options` that are not None replace the file's values."""
    given = {name: value for name, value in options.items() if value is not None}
    return read_toml(shape, path, InputError, **given)
