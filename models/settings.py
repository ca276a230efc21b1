"""Reads a recipe's params.toml."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from shortlist.errors import InputError

T = TypeVar("T", bound=BaseModel)


def read_settings(shape: type[T], path: Path, **options: object) -> T:
    """Those of `options` that are not None replace the file's values."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    given = {name: value for name, value in options.items() if value is not None}
    return checked(shape, values | given, f"{path} and the options" if given else str(path))


def checked(shape: type[T], values: Mapping[str, object], place: str) -> T:
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{place}: {'; '.join(problems)}") from None
