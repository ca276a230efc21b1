"""The names of an XGBoost model's categories, which it saves since version 3.1."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from shortlist.compiler.trees.forest import Tests
from shortlist.compiler.trees.readers.checks import expect
from shortlist.compiler.trees.readers.describe import are_numbers, names_of
from shortlist.compiler.trees.readers.xgboost.nodes import Entry
from shortlist.errors import preview
from shortlist.runtime.trees.settings import Coding

_UNSIGNED = {12: np.uint16, 14: np.uint32, 16: np.uint64}
"""By the number of their type. UBJSON lacks these, so their bits are saved as signed integers."""


def codings_of(
    learner: Entry, model: Entry, tests: Tests, names: Sequence[str]
) -> tuple[tuple[Coding, ...], dict[str, str]]:
    """A coding for each categorical input, and a note on those that have no names."""
    categorical = {at for at, kind in enumerate(learner.get("feature_types", ())) if kind == "c"}
    categorical.update(tests.feature[list(tests.members)].tolist())
    encodings = dict(enumerate(model.get("cats", {}).get("enc", ())))
    levels = {at: _levels(encodings.get(at, {"values": ()})) for at in sorted(categorical)}
    codings = tuple(
        Coding(at, "floor", names_of(own or ()), are_numbers(own or ()))
        for at, own in levels.items()
    )
    nameless = preview(names[at] for at, own in levels.items() if not own)
    reason = "the model holds no names for them"
    if None in levels.values():
        reason = "this release of XGBoost garbles names that are not ASCII as it saves"
    return codings, {"categories": f"give {nameless} as codes: {reason}"} if nameless else {}


def _levels(encoding: Entry) -> list[object] | None:
    """None if they are garbled: under `values`, UTF-8 is cut at character counts."""
    values = np.asarray(encoding["utf8_bytes" if "utf8_bytes" in encoding else "values"])
    if "offsets" not in encoding:
        return list(values.astype(_UNSIGNED.get(encoding.get("type", 0), values.dtype)).tolist())
    text = values.astype(np.uint8).tobytes()
    if "utf8_bytes" not in encoding and not text.isascii():
        return None
    bounds = list(pairwise(map(int, encoding["offsets"])))
    expect(all(0 <= a <= b <= len(text) for a, b in bounds), "category names in order")
    return [text[a:b].decode() for a, b in bounds]
