"""A Triton repository, served as it is and called by Triton's own clients."""

import json
import urllib.request
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shortlist.errors import ModelError
from shortlist.server.triton.config import read_config
from testkit.servers import serve

FIL = """
backend: "fil"  # a comment
max_batch_size: 32768
input [{{ name: "input__0", data_type: TYPE_FP32, dims: [ 4 ] }}]
output [{{ name: "output__0", data_type: TYPE_FP32, dims: [ {width} ] }} {more}]
instance_group [{{ kind: KIND_AUTO, count: 2 }}]
parameters [ {parameters} ]
dynamic_batching {{ preferred_batch_size: [ 4, 8 ] }}
{policy}
"""
SHAP = ', { name: "treeshap_output", data_type: TYPE_FP32, dims: [ 5 ] }'
ONNX = """
platform: "onnxruntime_onnx"
input { name: "x" data_type: TYPE_FP32 dims: -1 dims: 4 }
output { name: "sum" data_type: TYPE_FP32 dims: [-1, 1] }
output { name: "twice" data_type: TYPE_FP32 dims: [-1, 4] }
optimization { execution_accelerators { cpu_execution_accelerator : [ { name : "a [b" } ] } }
model_warmup [{ name: "w" inputs { key: "x" value: { dims: [1, 4] zero_data: true } } }]
instance_group [
  { count: 1 kind: KIND_CPU gpus: [] rate_limiter { resources [ { name: "r" }, { name: "s" } ] } }
]
dynamic_batching {}
"""
X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)


def fil(width=1, more="", policy="", **options):
    entries = (f'{{ key: "{k}" value: {{ string_value: "{v}" }} }}' for k, v in options.items())
    return FIL.format(width=width, more=more, policy=policy, parameters=", ".join(entries))


def write_network(path):
    from onnx import parser

    path.write_bytes(
        parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[n, 4] x) => (float[n, 1] sum, float[n, 4] twice) {
            axes = Constant<value = int64[1] {1}>()
            sum = ReduceSum(x, axes)
            twice = Add(x, x)
        }""").SerializeToString()
    )


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    import lightgbm
    import xgboost

    import shortlist

    root, quick = tmp_path_factory.mktemp("triton"), {"n_estimators": 5, "n_jobs": 1}
    binary = xgboost.XGBClassifier(**quick).fit(X, X[:, 0] > X[:, 1])
    three = lightgbm.LGBMClassifier(**quick, verbose=-1).fit(X, X[:, :3].argmax(axis=1))
    ranker = xgboost.XGBRegressor(**quick).fit(X, X.sum(axis=1))
    pinned = "version_policy: { specific: { versions: [1] } }"
    classes = {"output_class": "true", "threshold": "0.7"}
    # Most are bundles, only because those need no compiling in the server.
    for name, model, config in [
        ("ranker", None, fil(model_type="xgboost_json", more=SHAP, policy=pinned)),
        ("classes", binary, fil(**classes)),
        ("chances", binary, fil(2, predict_proba="true", **classes)),
        ("class_of_three", three, fil(is_classifier="true")),
        ("three_chances", three, fil(3, is_classifier="true", predict_proba="true")),
        ("misfit", ranker, fil(7)),
        ("network", None, ONNX),
    ]:
        (root / name / "1").mkdir(parents=True)
        (root / name / "config.pbtxt").write_text(config)
        if model is not None:
            shortlist.compile(model, root / name / "1")
    ranker.save_model(root / "ranker/1/xgboost.json")
    (root / "ranker/1/metrics.json").write_text("{}")
    shortlist.compile(binary, root / "ranker/2")
    shortlist.compile(three, root / "chances/1.old")
    write_network(root / "network/1/model.onnx")
    with serve(root) as server:
        yield SimpleNamespace(server=server, binary=binary, three=three, ranker=ranker)


@pytest.fixture(params=["grpc", "http"])
def triton(request, moved):
    module = pytest.importorskip(f"tritonclient.{request.param}")
    address = moved.server.address if request.param == "grpc" else moved.server.http_address
    with module.InferenceServerClient(address) as client:

        def infer(model, output="output__0", x=X, name="input__0"):
            tensor = module.InferInput(name, list(x.shape), "FP32").set_data_from_numpy(x)
            wanted = [module.InferRequestedOutput(output)]
            return client.infer(model, [tensor], "1", outputs=wanted).as_numpy(output)

        yield SimpleNamespace(client=client, infer=infer, face=request.param)


def test_a_fil_client_gets_what_fil_gives(triton, moved):
    chances = moved.binary.predict_proba(X)
    for model, expected in [
        ("ranker", moved.ranker.predict(X)),
        ("classes", chances[:, 1] > 0.7),
        ("chances", chances),
        ("class_of_three", moved.three.predict(X)),
        ("three_chances", moved.three.predict_proba(X)),
    ]:
        found = triton.infer(model)
        assert (found.shape, found.dtype) == (expected.shape, np.float32), model
        assert_allclose(found, expected, atol=1e-5, err_msg=model)
    assert triton.infer("ranker", x=X[:1]).shape == (1,)
    with pytest.raises(Exception, match=r"dims \[7\], but the model gives 1"):
        triton.infer("misfit")


def test_shap_values_come_in_the_order_of_the_rows(triton, moved):
    import xgboost

    expected = moved.ranker.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    assert_allclose(triton.infer("ranker", "treeshap_output"), expected, atol=1e-5)


def test_a_network_keeps_its_outputs(triton):
    total = triton.infer("network", "sum", name="x")
    assert_allclose(total, X.sum(axis=1, keepdims=True), atol=1e-5)
    assert_array_equal(triton.infer("network", "twice", name="x"), 2 * X)


def test_the_model_is_described_as_it_is_configured(triton):
    options = {"as_json": True} if triton.face == "grpc" else {}
    metadata = triton.client.get_model_metadata("chances", **options)
    config = triton.client.get_model_config("chances", **options)
    config = config.get("config", config)
    tensors = [*metadata["inputs"], *metadata["outputs"]]
    assert [(t["name"], t["datatype"], [*map(int, t["shape"])]) for t in tensors] == [
        ("input__0", "FP32", [-1, 4]),
        ("output__0", "FP32", [-1, 2]),
    ]
    assert (config["max_batch_size"], [*map(int, config["input"][0]["dims"])]) == (32768, [4])
    for model in "ranker", "chances":
        assert triton.client.get_model_metadata(model, **options)["versions"] == ["1"]


def test_a_caller_that_names_no_output_gets_the_configured_ones(moved):
    tensor = {"name": "input__0", "datatype": "FP32", "shape": [2, 4], "data": X[:2].tolist()}
    url = f"http://{moved.server.http_address}/v2/models/chances/infer"
    body = json.dumps({"inputs": [tensor]}).encode()
    call = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    (output,) = json.load(urllib.request.urlopen(call))["outputs"]
    assert (output["name"], output["shape"]) == ("output__0", [2, 2])
    assert_allclose(output["data"], moved.binary.predict_proba(X[:2]).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ('backend: "python"', "found 'python'"),
        (
            'platform: "ensemble" ensemble_scheduling { step [{ model_version: -1 }] }',
            "pipeline.toml",
        ),
        (fil()[:120], "config.pbtxt: "),
        (fil(output_class="yes"), "true or false"),
        ('default_model_filename: "../model.txt"', "without a folder"),
        ('output { name: "y" }', "a data_type and dims"),
    ],
)
def test_a_configuration_that_cannot_be_followed_says_why(tmp_path, text, words):
    (tmp_path / "config.pbtxt").write_text(text)
    with pytest.raises(ModelError, match=words):
        read_config(tmp_path / "config.pbtxt")
