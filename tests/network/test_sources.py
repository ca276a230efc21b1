"""What exporters really write: classifiers, old opsets, embedding bags and large tables."""

import numpy as np
import onnx
import pytest
from onnx import helper

import shortlist
from shortlist.errors import InputError, ModelError
from tests.support.networks import ById, Graph, assert_close, floats, whole


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"], ["a", "b", "c"]])
@pytest.mark.parametrize("kind", ["linear", "layers"])
@pytest.mark.filterwarnings("ignore")
def test_a_classifier_gives_probabilities(kind, classes, zipmap):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    x = floats(30, 4)
    trained = LogisticRegression() if kind == "linear" else MLPClassifier(8, max_iter=3)
    trained.fit(x, np.resize(classes, 30))
    model = shortlist.load(skl2onnx.to_onnx(trained, x[:1], options={"zipmap": zipmap}))
    expected = trained.predict_proba(x)
    assert_close(model.score(x), expected[:, 1] if len(classes) == 2 else expected)
    assert model.schema.outputs == (("score",) if len(classes) == 2 else tuple(classes))


def test_a_dictionary_of_probabilities_without_a_standard_opset():
    ml = {"domain": "ai.onnx.ml"}
    layer = {"coefficients": [-1.0, 1.0], "intercepts": [0.0, 0.0], "post_transform": "LOGISTIC"}
    nodes = [
        helper.make_node(
            "LinearClassifier", ["x"], ["l", "t"], classlabels_ints=[0, 1], **layer, **ml
        ),
        helper.make_node("ZipMap", ["t"], ["p"], classlabels_int64s=[0, 1], **ml),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 1])
    graph = helper.make_graph(nodes, "g", [x], [onnx.ValueInfoProto(name=name) for name in "lp"])
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid(ml["domain"], 1)], ir_version=3
    )
    values = floats(5, 1)
    assert_close(shortlist.load(model).score(values), 1 / (1 + np.exp(-values[:, 0])))


OLD = {
    "Hardmax": (11, lambda g, x: g.Hardmax(x, axis=1)),
    "Softmax": (11, lambda g, x: g.Softmax(x, axis=1)),
    "Resize": (10, lambda g, x: g.Resize(x, np.array([1, 1, 2], np.float32), mode="linear")),
}


@pytest.mark.parametrize("operator", OLD)
def test_an_old_operator_keeps_its_meaning(operator):
    g, x = Graph(opset=OLD[operator][0]), floats(6, 3, 4)
    model = g.model(y=g.Flatten(OLD[operator][1](g, g.input("x", 3, 4))))
    assert_close(shortlist.load(model).score({"x": x}), whole(model, {"x": x}))


def test_a_wrong_upgrade_is_not_used(monkeypatch):
    def relabel(model, version):
        model.opset_import[0].version = version
        return model

    monkeypatch.setattr(onnx.version_converter, "convert_version", relabel)
    test_an_old_operator_keeps_its_meaning("Softmax")


@pytest.mark.parametrize("fault", ["unknown input", "cycle", "short weights", "no opset"])
def test_a_malformed_graph_is_refused_with_a_message(fault):
    g = Graph()
    model = g.model(y=g.head(g.input("x", 3), 3))
    if fault == "short weights":
        model.graph.initializer[0].raw_data = b"1234"
    elif fault == "no opset":
        model.opset_import[0].version = 999
    else:
        model.graph.node[0].input[0] = "y" if fault == "cycle" else "nothing"
    with pytest.raises(ModelError):
        shortlist.load(model)


@pytest.mark.parametrize("external", [False, True])
def test_a_large_table_is_stored_once_outside_the_graphs(tmp_path, external):
    g = Graph()
    weights = g.weights(70_000, 2, 4) * 200
    table = g.constant(weights)
    fields = [g.Gather(table, g.input(name, dtype=np.int64)) for name in "uic"]
    path = tmp_path / "model.onnx"
    model = g.model(y=g.head(g.Flatten(g.Concat(*fields, axis=1)), 24))
    onnx.save(model, path, save_as_external_data=external)
    ids = np.arange(10) * 7000
    net = ById(path, tmp_path, {"u": ids}, {"i": ids + 1})
    net.check({"c": ids + 2})
    stored = sum(file.stat().st_size for file in (tmp_path / "bundle").rglob("*") if file.is_file())
    assert weights.nbytes < stored < 1.1 * weights.nbytes
    with pytest.raises(InputError, match="from 0 to 69999"):
        net.model.score({"c": [70_000]}, ids=[1], user=1)
    fresh = {"u": ids, "i": ids[::-1].copy(), "c": ids}
    assert_close(net.model.score(fresh), whole(path, fresh))


@pytest.mark.parametrize("keep", [None, 0, 100_000])
def test_external_weights_that_are_missing_or_short_are_refused(tmp_path, keep):
    g = Graph()
    model = g.model(y=g.Gather(g.weights(70_000, 4), g.input("x", dtype=np.int64)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    data = (tmp_path / "weights").read_bytes()
    (tmp_path / "weights").unlink()
    if keep is not None:
        (tmp_path / "weights").write_bytes(data[:keep])
    with pytest.raises(ModelError, match="keep their file beside it"):
        shortlist.load(tmp_path / "m.onnx")
