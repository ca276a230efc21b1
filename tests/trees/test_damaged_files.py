"""A damaged model file gives a ModelError or a model that scores: never a crash or a hang."""

import json
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.compiler.trees.readers import read_forest
from shortlist.errors import ModelError
from tests.support.trainers import (
    save_catboost,
    save_lightgbm,
    save_xgboost,
    train_catboost,
    train_lightgbm,
    train_xgboost,
)
from tests.support.trees import numbers, target

FILES = [
    "oblivious/model.cbm",
    "oblivious/model.json",
    "depthwise/model.cbm",
    "depthwise/model.json",
    "lightgbm/model.txt",
    "lightgbm/model.json",
    "xgboost/model.json",
    "xgboost/model.ubj",
]
TOKENS = (
    b'0 1 -1 2 7 0.5 999999999 99999999999999999999 1e308 1e999 NaN null [] {} "x" [[1]]'.split()
)
WORDS = [0, 1, 2, 17, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000, 0x7FF80000]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Small models that between them have every part a file can have."""
    folder = tmp_path_factory.mktemp("models")
    for name in FILES:
        (folder / name).parent.mkdir(exist_ok=True)
    x, y = numbers(np.random.default_rng(0))
    frame = pd.DataFrame(x[:, :3], columns=["a", "b", "c"]).assign(
        band=pd.Categorical(np.round(y).astype(int).astype(str)),
        side=pd.Categorical(np.where(y % 1 > 0.5, "left", "right")),
    )
    for name, policy in (("oblivious", "SymmetricTree"), ("depthwise", "Depthwise")):
        options = {"loss_function": "MultiClass", "grow_policy": policy, "max_ctr_complexity": 2}
        trained = train_catboost(frame, target("classes", y), ["band", "side"], depth=3, **options)
        parameters = {"loss_function": {"type": "MultiClass"}}
        trained.get_metadata()["params"] = json.dumps(parameters)  # Else most of the file.
        for key in ("training", "output_options", "catboost_version_info"):
            del trained.get_metadata()[key]
        for form in ("cbm", "json"):
            save_catboost(trained, form, folder / name)
    for form in ("txt", "json"):
        booster = train_lightgbm(frame, y, 3, num_leaves=6, linear_tree=True)
        save_lightgbm(booster, form, folder / "lightgbm")
    for form in ("ubj", "json"):
        save_xgboost(train_xgboost(frame, y, 3, booster="dart"), form, folder / "xgboost")
    return folder


def mutated(data, rng, is_text):
    at = rng.integers(len(data))
    match rng.integers(6):
        case 0:
            return data[:at] + data[at + rng.integers(1, 40) :]
        case 1:
            return data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]
    if is_text and (number := re.compile(rb"-?\d[\d.eE+-]*").search(data, at)):
        return data[: number.start()] + TOKENS[rng.integers(len(TOKENS))] + data[number.end() :]
    at -= at % 4
    return data[:at] + int(rng.choice(WORDS)).to_bytes(4, "little") + data[at + 4 :]


@pytest.mark.parametrize("name", FILES)
def test_mutations(folder, name, tmp_path):
    rng, data, path = np.random.default_rng(0), (folder / name).read_bytes(), tmp_path / "model"
    refusals = 0
    for attempt in range(200):
        path.write_bytes(mutated(data, rng, name.endswith(("txt", "json"))))
        try:
            forest = read_forest(path)
            if attempt % 4 == 0:
                scores = shortlist.load(path).score(np.ones((130, len(forest.inputs)), int))
                assert len(scores) == 130
        except ModelError as error:
            refusals += 1
            assert len(str(error)) < 600
    assert refusals > 20


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_anywhere_is_refused(folder, name, tmp_path):
    data = (folder / name).read_bytes().rstrip()
    for size in np.linspace(0, len(data) - 1, 60, dtype=int):
        (tmp_path / "model").write_bytes(data[:size])
        with pytest.raises(ModelError):
            read_forest(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("lightgbm/model.txt", r"left_child=\S+", "left_child=0", "cycle"),
        ("lightgbm/model.txt", r"left_child=\S+ \S+", "left_child=1 1", "cycle"),
        ("lightgbm/model.txt", r"left_child=\S+", "left_child=77", "in its tree"),
        ("lightgbm/model.txt", r"left_child=\S+", "left_child=-77", "in its tree"),
        ("lightgbm/model.txt", r"split_feature=\S+", "split_feature=5", "5 inputs"),
        ("lightgbm/model.txt", r"leaf_value=\S+", "leaf_value=nan", "finite"),
        ("lightgbm/model.txt", r"num_leaves=\d+", "num_leaves=2000000000", "values for"),
        ("lightgbm/model.txt", r"per_iteration=1", "per_iteration=2000000000", "at most"),
        ("lightgbm/model.txt", r"names=a b", "names=a a", "'a' twice"),
        ("lightgbm/model.txt", r"(?s)Tree=1.*?Tree=2", "Tree=2", "3 trees, found 2"),
        ("lightgbm/model.json", r'"threshold": [-\d.e]+', '"threshold": NaN', "thresholds"),
        ("xgboost/model.json", r'"left_children":\[1', '"left_children":[2', "two parents"),
        ("xgboost/model.json", r'"5","num_target', '"2000000000","num_target', "at most"),
        ("xgboost/model.json", r'"num_class":"0"', '"num_class":"2000000000"', "at most"),
        ("xgboost/model.json", r'"tree_info":\[0', '"tree_info":[4', "outputs that exist"),
        ("oblivious/model.json", r'"split_index":\s*\d+', '"split_index":-1', "only splits"),
        ("oblivious/model.json", r'"split_index":\s*\d+', '"split_index":9999', "only splits"),
        ("oblivious/model.json", r'flat_feature_index":', r"\g<0>200000000", "at most"),
    ],
)
def test_the_fault_is_named_and_little_is_allocated(folder, name, old, new, reason, tmp_path):
    (tmp_path / "model").write_text(re.sub(old, new, (folder / name).read_text(), count=1))
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=reason):
            read_forest(tmp_path / "model")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
