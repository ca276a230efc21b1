"""Bundles that earlier releases wrote still give the scores that their trainer gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import shortlist

RELEASED = Path(__file__).with_name("format1")


@pytest.mark.parametrize("name", ["catboost", "lightgbm", "network"])
def test_format_1_opens_whole(name):
    call = json.loads((RELEASED / "calls.json").read_text())[name]
    expected, model = call.pop("scores"), shortlist.load(RELEASED / name)
    model.verify()
    np.testing.assert_allclose(model.score(**call), expected, rtol=1e-6, atol=1e-6)
