"""Asks a trainer's object for the bytes that it would save."""

from typing import Any

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.formats import parse


def from_object(model: Any) -> Forest:
    return parse(model._serialize_model())
