"""Decides at load which of a model's inputs are live, and refuses those that cannot be."""

from collections.abc import Collection
from difflib import get_close_matches
from math import prod
from typing import Any

import numpy as np

from shortlist.errors import ModelError, preview
from shortlist.features.declarations import (
    CODES_SUFFIX,
    Counter,
    Declarations,
    Feature,
    Selection,
    Session,
)
from shortlist.features.values import ItemAttributes
from shortlist.inputs.binding import Names
from shortlist.schema import Input, Schema, fold

_ALIKE = 0.85
"""How close two names are before one is taken for a misspelling of the other."""


def live_inputs(
    declarations: Declarations, schema: Schema, catalog: ItemAttributes
) -> dict[str, Input]:
    """The input that each feature fills, by the feature's name."""
    features, names = declarations.everything.features, [spec.name for spec in schema.inputs]
    places = Names(tuple(features), names).positions(schema.inputs)
    matched = {list(features)[places[i.name]]: i for i in schema.inputs if i.name in places}
    for name, spec in matched.items():
        problem = (
            _wrong_scope(declarations.alone[name], spec, schema, catalog)
            or _wrong_shape(features[name], spec, catalog)
            or _wrong_type(features[name], spec, schema, catalog)
        )
        if problem:
            raise ModelError(f"the live feature {name!r} does not fit the model's input: {problem}")
    lists = {i.name: i for i in declarations.rule_inputs() if i.name.endswith(CODES_SUFFIX)}
    for name in lists.keys() & set(names):
        if problem := _missing_attribute(features[name.removesuffix(CODES_SUFFIX)], catalog):
            raise ModelError(f"a rule reads the live feature {name!r}: {problem}")
        matched[name] = lists[name]
    filled = {spec.name for spec in matched.values()}
    others = [i.name for i in schema.scoped("candidate", "context") if i.name not in filled]
    _check_spelling(others, features.keys() - matched.keys(), declarations.sent)
    return matched


def accepted_ids(spec: Input) -> tuple[float, float] | None:
    """The range outside which an input refuses an integer. A tree's inputs refuse none."""
    if spec.dtype.startswith("int"):
        return spec.span or (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    return spec.span if spec.shape else None


def _check_spelling(inputs: list[str], unused: Collection[str], sent: Collection[str]) -> None:
    """An input that no feature fills is the caller's to send, unless it looks like a slip."""
    candidates = {fold(name): name for name in inputs if name not in sent}
    for feature in sorted(unused):
        for close in get_close_matches(fold(feature), candidates, 1, _ALIKE):
            name = candidates[close]
            raise ModelError(
                f"the model's input {name!r} is not a live feature, but {feature!r} is; correct "
                f'the name or, if callers send that input, put sent = ["{name}"] in features.toml'
            )


def _wrong_scope(
    selection: Selection, spec: Input, schema: Schema, catalog: ItemAttributes
) -> str | None:
    if spec.scope in ("user", "item"):
        return (
            f"the model takes it from its table of {spec.scope}s; "
            "compile it without that column, or rename the feature"
        )
    if spec.scope == "context" and "item" in selection.fields:
        return "it differs by item, but the model was compiled with it as context"
    stored = {i.name: i.scope for i in schema.scoped("user", "item")}
    for name in selection.fields - {"user", "item"}:
        if stored.get(name) == "item" and name not in catalog.attribute_names:
            return f"it is counted by {name!r}; compile the model with --attributes {name}"
    return None


def _missing_attribute(feature: Feature, catalog: ItemAttributes) -> str | None:
    if not isinstance(feature, Session) or feature.attribute in (None, *catalog.attribute_names):
        return None
    return (
        f"expected the item attribute {feature.attribute!r} in the bundle, found "
        f"{preview(catalog.attribute_names, 20) or 'none'}; compile it with --attributes"
    )


def _wrong_shape(feature: Feature, spec: Input, catalog: ItemAttributes) -> str | None:
    shape: tuple[int, ...] = ()
    if isinstance(feature, Session):
        if problem := _missing_attribute(feature, catalog):
            return problem
        if not isinstance(example := _example(feature, catalog), np.ndarray):
            return f"a session holds numbers, but the item attribute {feature.attribute!r} is text"
        shape = (feature.length, *example.shape[1:])
    if -1 in spec.shape and len(shape) == len(spec.shape):
        fits = all(want in (size, -1) for want, size in zip(spec.shape, shape, strict=True))
    else:
        fits = -1 not in spec.shape and prod(shape) == spec.width
    return None if fits else f"expected {_sized(spec.shape)}, found {_sized(shape)}"


def _sized(shape: tuple[int, ...]) -> str:
    return f"shape {list(shape)}" if shape else "one number"


def _wrong_type(
    feature: Feature, spec: Input, schema: Schema, catalog: ItemAttributes
) -> str | None:
    if isinstance(feature, Session):
        ids = feature.value == "item" and not feature.attribute
        if ids and schema.item_key is not None and schema.item_key.dtype == "string":
            return "the model's item ids are text; give the session an integer attribute"
        whole = feature.value not in ("age", "watch_time")
        whole &= _example(feature, catalog).dtype.kind != "f"
        low, high = accepted_ids(spec) or (feature.pad, feature.pad)
        if whole and not low <= feature.pad <= high:
            return f"expected a pad from {low:.0f} to {high:.0f}, found {feature.pad}"
        allowed = {"category"} if whole else set()
        allowed |= {"bool"} if feature.value == "mask" else set()
    else:
        whole, allowed = isinstance(feature, Counter) and not feature.sum, set()
    allowed |= {"float32", "float64", *(("int32", "int64") if whole else ())}
    if spec.dtype in allowed:
        return None
    return f"expected {spec.dtype}, found {'whole numbers' if whole else 'fractions'}"


def _example(session: Session, catalog: ItemAttributes) -> Any:
    none = np.empty(0, np.int64)
    if not session.attribute:
        return none
    return catalog.attributes([session.attribute], none)[0][session.attribute]
