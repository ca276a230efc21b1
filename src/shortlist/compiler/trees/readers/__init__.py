"""Reads the tree models of CatBoost, LightGBM and XGBoost, without importing any of them."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from shortlist.compiler.names import renamed
from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.checks import MAX_FILE_BYTES, limited
from shortlist.compiler.trees.readers.formats import parse
from shortlist.compiler.trees.readers.objects import from_object
from shortlist.compiler.trees.readers.validate import validated
from shortlist.errors import ModelError

__all__ = ["read_forest"]

# Parsers index and convert what they are given on trust. These are the ways in which that fails.
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)


def read_forest(source: object, names: Sequence[str] | None = None) -> Forest:
    """Read the path of a file as its trainer saved it, or the trainer's own object."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    place = path or f"the {type(source).__name__} object"
    try:
        with np.errstate(all="ignore"):
            forest = parse(_contents(path)) if path else from_object(source)
            if names is not None:
                inputs = renamed(forest.inputs, forest.named, names)
                forest = replace(forest, inputs=inputs, named=True)
            return validated(forest)
    except ModelError as error:
        raise ModelError(f"{place}: {error}") from None
    except OSError as error:
        raise ModelError(f"{place}: cannot read the model: {error.strerror}") from None
    except _DAMAGE as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ModelError(
            f"{place}: the model is damaged or cut short ({reason[:200]}); save or copy it again"
        ) from error


def _contents(path: Path) -> bytes:
    size = limited(path.stat().st_size, MAX_FILE_BYTES, "bytes")
    if not path.is_file():
        raise ModelError("expected a model file, found a folder, pipe or device")
    if not size:
        raise ModelError("expected a model, found an empty file; save or copy it again")
    return path.read_bytes()
