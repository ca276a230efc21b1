"""Stores a dataclass that holds arrays as two files of a bundle, `NAME.json` and `NAME.bin`.

In the JSON each array is a reference to its little-endian bytes in the other file.
"""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import parse

T = TypeVar("T")
_DTYPES = ("<f8", "<i8", "<u8", "<i4", "<u4", "|u1")


def write_structure(structure: object, name: str) -> dict[str, bytes]:
    numbers = bytearray()

    def plain(value: Any) -> object:
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        reference = {"array": [value.dtype.str, value.shape, len(numbers)]}
        numbers.extend(value.tobytes() + bytes(-value.nbytes % 8))
        return reference

    text = json.dumps(structure, default=plain, separators=(",", ":")).encode()
    return {f"{name}.json": text, f"{name}.bin": bytes(numbers)}


def has_structure(files: Mapping[str, bytes], name: str) -> bool:
    return f"{name}.json" in files


def read_structure(shape: type[T], files: Mapping[str, bytes], name: str) -> T:
    def array(value: dict[str, Any]) -> object:
        if value.keys() != {"array"}:
            return value
        dtype, size, offset = value["array"]
        if dtype not in _DTYPES:
            raise ValueError(f"unknown dtype {dtype!r}")
        return np.ndarray(size, dtype, files[f"{name}.bin"], offset)

    try:
        structure = json.loads(files[f"{name}.json"], object_hook=array)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ModelError(f"{name}.json is corrupt ({error}); compile the model again") from None
    return parse(shape, structure, f"{name}.json")


def is_array(array: Array, dtype: str, *shape: int | None) -> bool:
    """Whether it has this type and shape, in which None is any size."""
    return (array.dtype, array.ndim) == (np.dtype(dtype), len(shape)) and all(
        wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    )
