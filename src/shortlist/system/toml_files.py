"""Reads a TOML file of settings into a pydantic model, or says which key is wrong and why."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from shortlist.errors import InputError, ShortlistError

MAX_BYTES = 1 << 20

T = TypeVar("T", bound=BaseModel)
Refusal = type[ShortlistError]


def read_toml(shape: type[T], path: Path, refusal: Refusal = InputError, **more: object) -> T:
    """`more` adds to the file's values, or replaces them."""
    return parse_toml(shape, read_text(path, refusal), str(path), refusal, **more)


def read_text(path: Path, refusal: Refusal = InputError) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise refusal(f"{path}: expected at most {MAX_BYTES} bytes")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise refusal(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise refusal(f"{path}: expected TOML in UTF-8; save it as that") from None


def parse_toml(
    shape: type[T], text: str, place: str, refusal: Refusal = InputError, **more: object
) -> T:
    """`place` names the text in an error."""
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise refusal(f"{place}: expected TOML: {error}") from None
    return validated(shape, values | more, place, refusal)


def validated(
    shape: type[T], values: Mapping[str, Any], place: str, refusal: Refusal = InputError
) -> T:
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling says more.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        # An entry of a list is counted from 1, as in "stage 2 keep".
        key = "".join(f" {p + 1} " if isinstance(p, int) else f".{p}" for p in first["loc"])
        key = key.replace(" .", " ").strip(". ")
        reason = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            reason = f"no such key; expected one of {', '.join(_keys(shape, first['loc'][:-1]))}"
        raise refusal(": ".join(filter(None, (place, key, reason)))) from None


def _keys(shape: type[BaseModel], place: tuple[int | str, ...]) -> list[str]:
    """The keys of the table that lies at `place` in the file."""
    for part in place:
        field = shape.model_fields.get(str(part))
        shape = (field and _model_in(field.annotation)) or shape
    return [field.alias or name for name, field in shape.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """Such as Stage for list[Stage] or Stage | None."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
