"""ONNX graphs that are a tree ensemble run on the tree kernel, and score as onnxruntime does."""

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import xgboost
from onnx import helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import shortlist
from tests.support.trees import assert_close, edge_rows, kernels, numbers, target, with_codes

GAPPED, Y = numbers(np.random.default_rng(0))
X = np.nan_to_num(GAPPED).astype(np.float32)
FEW = {"n_estimators": 4, "max_depth": 3}
MATRIX = {"initial_types": [("input", FloatTensorType([None, 5]))]}
QUIET = {"verbose": -1, "n_jobs": 1}


def exported(library, labels, folder):
    """With each exporter's default options."""
    kind, y = "Regressor" if labels == "real" else "Classifier", target(labels, Y)
    if library == "catboost":
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        trained = getattr(catboost, f"CatBoost{kind}")(**FEW, **quiet).fit(X, y)
        trained.save_model(folder / "model.onnx", format="onnx")
        return trained, onnx.load(folder / "model.onnx")
    if library == "lightgbm":
        trained = getattr(lightgbm, f"LGBM{kind}")(**FEW, **QUIET).fit(GAPPED, y)
        return trained, onnxmltools.convert_lightgbm(trained, **MATRIX)
    if library == "xgboost":
        trained = getattr(xgboost, f"XGB{kind}")(**FEW, n_jobs=1).fit(GAPPED, y)
        return trained, onnxmltools.convert_xgboost(trained, **MATRIX)
    trained = getattr(ensemble, library + kind)(**FEW).fit(X, y)
    return trained, to_onnx(trained, X[:1])


def runtime_scores(graph, rows):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    feeds = rows if isinstance(rows, dict) else {graph.graph.input[0].name: rows}
    scores = np.array(pd.DataFrame(session.run(None, feeds)[-1]))
    return scores[:, -1] if scores.shape[1] <= 2 else scores


def check(graph, rows):
    model = shortlist.load(graph)
    assert model.kind == "trees", model.provenance
    assert_close(model.score(rows), runtime_scores(graph, rows), 2e-6)
    return model


@pytest.mark.parametrize("labels", ["real", "binary", "classes"])
@pytest.mark.parametrize(
    "library", ["catboost", "lightgbm", "xgboost", "RandomForest", "GradientBoosting"]
)
def test_each_exporter(library, labels, tmp_path):
    trained, graph = exported(library, labels, tmp_path)
    model = check(graph, edge_rows(trained, GAPPED, np.random.default_rng(1), np.float32))
    assert (kernels(model) == {"oblivious"}) == (library == "catboost")
    if labels == "binary":
        assert_close(model.score(X), trained.predict_proba(X)[:, 1], 2e-6)


def test_a_sum_of_ensembles_under_a_link_function():
    trained = lightgbm.LGBMRegressor(objective="poisson", **FEW, **QUIET).fit(X, np.exp(Y))
    check(onnxmltools.convert_lightgbm(trained, split=2, **MATRIX), X)


def test_lightgbms_sets_of_categories():
    x, y = with_codes(np.random.default_rng(0), GAPPED[:, :4], Y, 12)
    trained = lightgbm.LGBMRegressor(min_data_per_group=3, cat_smooth=1, **FEW, **QUIET)
    trained.fit(x, y, categorical_feature=[4])
    x[:20, 4] = np.arange(-1, 19)
    check(onnxmltools.convert_lightgbm(trained, **MATRIX), x.astype(np.float32))


def test_columns_by_name_and_the_matrix_by_its_name(tmp_path):
    frame = pd.DataFrame(X, columns=[*"abcde"])
    trained = ensemble.RandomForestRegressor(**FEW).fit(X, Y)
    onnx.save(graph := to_onnx(trained, X[:1]), tmp_path / "model.onnx")
    model = shortlist.load(tmp_path / "model.onnx", names=[*"abcde"])
    assert_close(model.score(frame[[*"edcba"]]), trained.predict(X), 2e-6)
    check(graph, {"X": X})


def test_a_graph_with_an_input_for_each_column():
    frame = pd.DataFrame(X, columns=[*"abcde"])
    joined = make_column_transformer(("passthrough", [*"abcde"]))
    trained = make_pipeline(joined, ensemble.RandomForestRegressor(**FEW)).fit(frame, Y)
    model = shortlist.load(to_onnx(trained, frame[:1]))
    assert model.kind == "trees"
    assert_close(model.score(frame[[*"edcba"]]), trained.predict(frame), 2e-6)


def test_the_operator_that_lists_leaves_apart():
    def tensor(values, dtype=np.float64):
        return numpy_helper.from_array(np.array(values, dtype))

    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        aggregate_function=0,
        tree_roots=[0, 2],
        nodes_modes=tensor([0, 2, 1], np.uint8),
        nodes_featureids=[0, 3, 1],
        nodes_splits=tensor([0.1, 1, 0.5]),
        nodes_missing_value_tracks_true=[0, 0, 1],
        nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0] * 5,
        leaf_weights=tensor([1, 2, 4, 8, 16]),
    )
    x, y = (helper.make_tensor_value_info(n, 11, [None, w]) for n, w in (("x", 5), ("y", 1)))
    opsets = [helper.make_opsetid("ai.onnx.ml", 5), helper.make_opsetid("", 21)]
    graph = helper.make_graph([node], "trees", [x], [y])
    check(helper.make_model(graph, opset_imports=opsets, ir_version=10), GAPPED)


def test_a_graph_that_is_more_than_trees_runs_as_a_network_and_says_why():
    trained = make_pipeline(StandardScaler(), ensemble.RandomForestRegressor(**FEW)).fit(X, Y)
    model = shortlist.load(graph := to_onnx(trained, X[:1]))
    assert "applies Scaler" in model.provenance["not on the tree kernel"]
    assert_close(model.score(X), runtime_scores(graph, X))
