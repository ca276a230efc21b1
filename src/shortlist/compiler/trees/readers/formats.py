"""Recognises a model file by its content."""

import json

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.catboost.cbm import MAGIC, parse_cbm
from shortlist.compiler.trees.readers.catboost.convert import catboost_forest
from shortlist.compiler.trees.readers.catboost.export import parse_export


def parse(data: bytes) -> Forest:
    if data.startswith(MAGIC):
        return catboost_forest(parse_cbm(data))
    return catboost_forest(parse_export(json.loads(data)))
