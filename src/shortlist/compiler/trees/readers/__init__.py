"""Reads tree ensembles and linear models, without importing the libraries that trained them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from shortlist.compiler.names import renamed
from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.checks import DAMAGE, MAX_FILE_BYTES, limited
from shortlist.compiler.trees.readers.formats import parse
from shortlist.compiler.trees.readers.objects import from_object
from shortlist.compiler.trees.readers.validate import validated
from shortlist.compiler.trees.readers.xgboost.convert import xgboost_forest
from shortlist.errors import ModelError

__all__ = ["read_forest", "with_names"]


def read_forest(source: object, names: Sequence[str] | None = None) -> Forest:
    """Read the path of a file as its trainer saved it, or the trainer's own object."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    place = path or f"the {type(source).__name__} object"
    try:
        with np.errstate(all="ignore"):
            forest = _from_file(path, names) if path else from_object(source)
            return validated(with_names(forest, names))
    except ModelError as error:
        raise ModelError(f"{place}: {error}") from None
    except OSError as error:
        raise ModelError(f"{place}: cannot read the model: {error.strerror}") from None
    except RecursionError:
        raise ModelError(
            f"{place}: the file is nested more deeply than JSON can be read, about 900 levels; "
            "save a model with such deep trees in its trainer's default format"
        ) from None
    except DAMAGE as error:
        reason = (f"{error} is missing" if isinstance(error, KeyError) else str(error))[:200]
        if path is None:
            raise ModelError(
                f"{place} is not laid out as Shortlist expects ({reason}); upgrade Shortlist, or "
                "export the model to ONNX"
            ) from error
        raise ModelError(
            f"{place}: the model is damaged or cut short ({reason}); save or copy it again"
        ) from error


def with_names(forest: Forest, names: Sequence[str] | None) -> Forest:
    if names is None:
        return forest
    return replace(forest, inputs=renamed(forest.inputs, forest.named, names), named=True)


def _from_file(path: Path, names: Sequence[str] | None) -> Forest:
    size = limited(path.stat().st_size, MAX_FILE_BYTES, "bytes")
    if not path.is_file():
        raise ModelError("expected a model file, found a folder, pipe or device")
    if not size:
        raise ModelError("expected a model, found an empty file; save or copy it again")
    data = path.read_bytes()
    if path.name.startswith("part-") and data.startswith(b'{"learner"'):
        # xgboost.spark cuts its JSON into lines at any place, and predicts through a wrapper.
        return xgboost_forest(json.loads(data.replace(b"\n", b"")), as_wrapper=True)
    return parse(data, names)
