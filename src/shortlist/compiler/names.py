"""Names for the columns of a model that was trained on a bare array: `names=` and `--names`."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from shortlist.errors import InputError, preview, repeated
from shortlist.schema import Input

GivenNames = Iterable[str] | str | PathLike[str] | None
"""The names in column order, as a list, as text with commas, or as a feature map's path."""

MAX_MAP_BYTES = 1 << 26
_NUMBERED = re.compile(
    r"(\d+)(?:([\t,;])(.+?)(?:\2 *(?:i|q|c|int|float))?| +(.+?) +(?:i|q|c|int|float))"
)
"""A line of XGBoost's feature map, or of CatBoost's feature names: number, name and type."""


def read_names(given: GivenNames) -> tuple[str, ...] | None:
    """The names themselves, checked. Text is a feature map's path if such a file exists."""
    if given is None:
        return None
    # Path.is_file raises for a name that is too long.
    if isinstance(given, PathLike) or (isinstance(given, str) and os.path.isfile(given)):  # noqa: PTH113
        names = _from_file(Path(given))
    elif isinstance(given, str):
        if "," not in given and re.search(r"/|\.(txt|json|fmap|map|tsv|csv)$", given):
            raise InputError(f"the feature map {preview([given])} does not exist")
        names = [name.strip() for name in given.split(",")]
    elif isinstance(given, Iterable) and not isinstance(given, set | frozenset | dict | bytes):
        names = list(given)
    else:
        found = type(given).__name__
        raise InputError(f"expected names as a list in the order of the columns, found a {found}")
    if not names:
        raise InputError("expected a name for each of the model's columns, found none")
    if bad := [name for name in names if not isinstance(name, str) or not name.strip()]:
        raise InputError(f"expected names as text that is not empty, found {preview(bad)}")
    if twice := repeated(names):
        raise InputError(f"expected distinct names, found {preview(twice)} twice")
    return tuple(map(str, names))


def renamed(inputs: Sequence[Input], named: bool, names: Sequence[str]) -> tuple[Input, ...]:
    """`named` says that the inputs have names from training, which `names` may only repeat."""
    own = [spec.name for spec in inputs]
    if len(names) != len(own):
        raise InputError(
            f"expected a name for each of the model's {len(own)} columns, found {len(names)}: "
            f"{preview(names)}"
        )
    # LightGBM saves a space as an underscore.
    differing = [
        (a, b) for a, b in zip(own, names, strict=True) if a not in (b, b.replace(" ", "_"))
    ]
    if named and differing:
        raise InputError(
            f"the model has its own names, and calls {preview(differing[0][:1])} the column that "
            f"names calls {preview(differing[0][1:])}; leave names out"
        )
    return tuple(replace(spec, name=name) for spec, name in zip(inputs, names, strict=True))


def names_in_feature_set(document: Any) -> list[str]:
    """From a list of names or features, bare or as the LTR plugins and Solr wrap it."""
    for wrapper in ("_source", "featureset", "feature_set", "features", "managedList"):
        if isinstance(document, dict) and wrapper in document:
            document = document[wrapper]
    if not isinstance(document, list):
        raise TypeError("expected a list of features")
    return [entry["name"] if isinstance(entry, dict) else entry for entry in document]


def _from_file(path: Path) -> list[str]:
    try:
        if not path.is_file() or path.stat().st_size > MAX_MAP_BYTES:
            raise InputError(f"expected the feature map {path} to be a file of at most 64 MiB")
        text = path.read_text("utf-8-sig")
        if text.lstrip().startswith(("[", "{")):
            return names_in_feature_set(json.loads(text))
    except OSError as error:
        raise InputError(f"cannot read the feature map {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: expected a feature map in UTF-8; save it as that") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(f"{path}: expected a JSON list of names, or an LTR feature set") from None
    lines = [line.replace('"', "").strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ")]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if not numbered and len(lines) == 1:  # A table's header.
        return [name.strip() for name in re.split("[\t,;]", lines[0])]
    by_number = {int(match[1]): (match[3] or match[4]).strip() for match in numbered}
    names = [by_number.get(at, "") for at in range(len(lines))] if numbered else lines
    if not names or any(not name or "\t" in name for name in names):
        raise InputError(
            f"{path}: expected a line for each column, with its name alone or with its number "
            "from 0, a tab and its name"
        )
    return names
