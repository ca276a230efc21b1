"""Typed values out of a caller's JSON object or parameters. A null counts as left out."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from shortlist.errors import InputError, preview

T = TypeVar("T")

_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def option(values: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    value = values.get(key)
    if value is None or type(value) is kind:
        return value
    found = _KINDS[type(value)] if isinstance(value, list | dict) else preview([value])
    raise InputError(f"expected {key} as {_KINDS[kind]}, found {found}")


def required(values: Mapping[str, Any], key: str, kind: type[T]) -> T:
    value = option(values, key, kind)
    if value is None:
        raise InputError(f"expected the key {key!r}, found only [{preview(values, 10)}]")
    return value


def check_keys(body: Mapping[str, Any], keys: Sequence[str]) -> None:
    if unknown := [key for key in body if key not in keys]:
        raise InputError(f"expected keys among {', '.join(keys)}, found {preview(unknown)}")


def count(values: Mapping[str, Any], key: str) -> int | None:
    value = option(values, key, int)
    if value is not None and not 0 <= value < 2**63:
        raise InputError(f"expected {key} as a count from 0, found {preview([value])}")
    return value
