"""An unchanged tritonclient, in the process that also holds Shortlist's own client."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shortlist
from shortlist.server.inference.messages import POOL, SERVICE
from testkit.profiles import ITEM, Catalogue

triton_grpc = pytest.importorskip("tritonclient.grpc")
triton_http = pytest.importorskip("tritonclient.http")
utils = pytest.importorskip("tritonclient.utils")


class Triton:
    """One way of calling, behind the same methods as the others."""

    def __init__(self, server, form):
        self.form = form
        self.api = triton_grpc if form == "grpc" else triton_http
        address = server.address if form == "grpc" else server.http_address
        self.client = self.api.InferenceServerClient(address)
        self.as_json = {"as_json": True} if form == "grpc" else {}

    def infer(self, model, arrays, outputs=None, **options):
        form = {"binary_data": False} if self.form == "json" else {}
        inputs = []
        for name, values in arrays.items():
            values = np.asarray(values)
            values = values.astype(object) if values.dtype.kind == "U" else values
            tensor = self.api.InferInput(name, values.shape, utils.np_to_triton_dtype(values.dtype))
            inputs.append(tensor.set_data_from_numpy(values, **form))
        outputs = outputs and [self.api.InferRequestedOutput(name, **form) for name in outputs]
        return self.client.infer(model, inputs, outputs=outputs, **options)

    def scores(self, *arguments, **options):
        return self.infer(*arguments, ["score"], **options).as_numpy("score")


@pytest.fixture(scope="module", params=["grpc", "binary", "json"])
def triton(request, server):
    caller = Triton(server, request.param)
    yield caller
    caller.client.close()


@pytest.mark.parametrize("copies, dtype", [(1, np.float32), (10, np.float32), (1, np.float64)])
def test_one_matrix_of_any_name_scores_as_the_native_api_does(
    triton, server, ranker, copies, dtype
):
    x = np.tile(ranker.x, (copies, 1)).astype(dtype)
    x[3, 0] = np.nan
    scores = triton.scores("ranker", {"bm25": x})
    assert_allclose(scores, ranker.model.predict(x), atol=1e-6)
    with shortlist.Client(server.address) as client:
        assert_array_equal(scores, client.score("ranker", x))


def test_named_inputs_bind_in_any_order_beside_context(triton, ranker):
    x = ranker.x[:20].copy()
    x[:, 4] = 3
    arrays = {name: x[:, [at]] for at, name in reversed(list(enumerate(ranker.names))) if at != 4}
    for query_len in [3], [[3.0]]:
        scores = triton.scores("ranker", {**arrays, "context.query_len": query_len})
        assert_allclose(scores, ranker.model.predict(x), atol=1e-6)


def test_ids_user_and_fresh_profiles(triton, ranker):
    catalogue = Catalogue(ranker)
    arrays = {**catalogue.live(3), "ids": [50, 10, 7]}
    arrays |= {f"items.{name}": values for name, values in catalogue.items([350], [7]).items()}
    catalogue.check(triton.scores("feed", {**arrays, "user": ["u2"]}), [5, 1, 350], 2)
    catalogue.check(triton.scores("feed", arrays, parameters={"user": "u4"}), [5, 1, 350], 4)
    profiles = {**catalogue.live(3), **catalogue.columns(ITEM, [5, 1, 350])}
    profiles |= catalogue.columns(["query_len"], [6])
    catalogue.check(triton.scores("feed", profiles), [5, 1, 350], 6)


def test_top_k_ranks(triton, ranker):
    arrays = {"input": ranker.x, "ids": [f"döc{row}" for row in range(400)]}
    result = triton.infer("ranker", arrays, parameters={"top_k": 4}, request_id="q1")
    best = np.argsort(-ranker.scores)[:4]
    assert_array_equal(result.as_numpy("indices"), best)
    assert [name.decode() for name in result.as_numpy("ids")] == [f"döc{row}" for row in best]
    assert_allclose(result.as_numpy("score"), ranker.scores[best], atol=1e-6)
    assert result.get_response(**triton.as_json)["id"] == "q1"


def test_a_label_is_a_version(triton, ranker, repository):
    result = triton.infer("ranker", {"input": ranker.x}, model_version="previous")
    assert result.get_response(**triton.as_json)["model_version"] == "1"
    assert_allclose(result.as_numpy("score"), repository.old.predict(ranker.x), atol=1e-6)


def test_several_outputs_come_together_and_by_name(triton, ranker, repository):
    result = triton.infer("grades", {"input": ranker.x}, ["score", "2"], parameters={"raw": True})
    expected = repository.grades.predict(ranker.x, "RawFormulaVal")
    assert_allclose(result.as_numpy("score"), expected, atol=1e-6)
    assert_allclose(result.as_numpy("2"), expected[:, 2], atol=1e-6)


def test_a_pipeline_gives_its_stages(triton, ranker, repository):
    result = triton.infer("cascade", {"input": ranker.x}, ["score", "stage.light"])
    light = repository.light.predict(ranker.x[:, [1, 0]])
    assert_allclose(result.as_numpy("stage.light"), light, atol=1e-6)
    assert np.isfinite(result.as_numpy("score")).sum() == 5
    assert "version.light" in result.get_response(**triton.as_json)["parameters"]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(triton, ranker, algorithm):
    sides = [""] if triton.form == "grpc" else ["request_", "response_"]
    options = {f"{side}compression_algorithm": algorithm for side in sides}
    assert_allclose(triton.scores("ranker", {"x": ranker.x}, **options), ranker.scores, atol=1e-6)
    with pytest.raises(utils.InferenceServerException, match=r"larger than max|at most 1048576"):
        triton.scores("ranker", {"x": np.zeros((1000, 300), np.float32)}, **options)


def test_health_and_metadata(triton):
    client = triton.client
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("ranker", "previous")
    assert not client.is_model_ready("nobody") and not client.is_model_ready("ranker", "9")
    assert client.get_server_metadata(**triton.as_json)["name"] == "shortlist"
    metadata = client.get_model_metadata("ranker", **triton.as_json)
    assert metadata["versions"] == ["1", "2"]
    assert [list(map(int, tensor["shape"])) for tensor in metadata["inputs"]] == [[-1, 6]]
    config = client.get_model_config("feed", **triton.as_json)
    inputs = {t["name"]: t["data_type"] for t in config.get("config", config)["input"]}
    assert list(inputs) == ["ids", "user", "bm25", "title_match"]
    assert (inputs["ids"], inputs["user"]) == ("TYPE_INT64", "TYPE_STRING")
    index = client.get_model_repository_index(**triton.as_json)
    assert {m["state"] for m in (index["models"] if triton.as_json else index)} == {"READY"}


def test_errors_carry_their_reason(triton, ranker):
    with pytest.raises(utils.InferenceServerException, match="expected 6 columns"):
        triton.scores("ranker", {"input": ranker.x[:, :5]})
    with pytest.raises(utils.InferenceServerException, match="at most 5000 candidates"):
        triton.scores("ranker", {"input": np.zeros((5001, 6), np.float32)})


def test_typed_contents(server, ranker):
    request = triton_grpc.service_pb2.ModelInferRequest(model_name="ranker")
    request.inputs.add(name="x", datatype="FP32", shape=[400, 6])
    request.inputs[0].contents.fp32_contents.extend(ranker.x.ravel())
    with triton_grpc.grpc.insecure_channel(server.address) as channel:
        stub = triton_grpc.service_pb2_grpc.GRPCInferenceServiceStub(channel)
        result = triton_grpc.InferResult(stub.ModelInfer(request))
    assert_allclose(result.as_numpy("score"), ranker.scores, atol=1e-6)


def test_our_fields_are_numbered_as_tritons():
    def compare(ours):
        theirs = triton_grpc.service_pb2.DESCRIPTOR.pool.FindMessageTypeByName(ours.full_name)
        for field in ours.fields:
            twin = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (twin.number, twin.type), field.full_name
            if field.message_type:
                compare(field.message_type)

    for method in POOL.FindServiceByName(SERVICE).methods:
        compare(method.input_type)
        compare(method.output_type)


def test_requests_of_one_form_keep_their_own_values_and_ids(triton, ranker):
    for start in range(3):
        rows, given = slice(start, start + 50), f"r{start}" * start
        options = {"request_id": given, "parameters": {"top_k": 2}}
        result = triton.infer("ranker", {"x": ranker.x[rows]}, **options)
        assert_allclose(result.as_numpy("score"), np.sort(ranker.scores[rows])[:-3:-1], atol=1e-6)
        response = result.get_response(**triton.as_json)
        assert response["id"] == given or not given
