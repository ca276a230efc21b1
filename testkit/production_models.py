"""Versions of one model that take the same requests and give different scores.

Trees and a network alternate, each with two tables of item profiles, so a reply that came from one
version's model and another's table matches the scores of neither.
"""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

import shortlist
from shortlist.inputs.frame import Array
from shortlist.inputs.request import Call, as_request
from shortlist.loadtest import Traffic
from shortlist.v1.ranking_pb2 import Reply
from shortlist.wire.requests import write_call
from shortlist.wire.tensors import read_column
from testkit.workloads import documents

MODEL = "ranker"
TREES, NETWORK = 1, 2
"""The first version of each kind."""
WRONG = "wrong"
_MESSAGES = 8


@dataclass(frozen=True)
class Judge:
    """Names a reply by its version, or as `WRONG` if its scores are not that version's."""

    expected: Sequence[Array]

    def __call__(self, message: int, data: bytes) -> str:
        reply = Reply.FromString(data)
        version = reply.versions[MODEL]
        expected = self.expected[(int(version) - 1) % len(self.expected)][message]
        right = np.abs(read_column(reply.packed_scores) - expected).max() < 1e-4
        return version if right else WRONG


@dataclass(frozen=True)
class Versions:
    bundles: Sequence[Path]
    traffic: Traffic

    def publish(self, repository: Path, version: int) -> Path:
        hidden = repository / MODEL / ".arriving"
        # Links, because copying would take the generator's core and show as the server's latency.
        bundle = self.bundles[(version - 1) % len(self.bundles)]
        shutil.copytree(bundle, hidden, copy_function=os.link)
        return hidden.rename(hidden.with_name(str(version)))


def build_versions(
    folder: Path, cbm: Path, candidates: int, items: int, layers: Sequence[int]
) -> Versions:
    """Requests carry an eighth of the CatBoost model's features. The rest are stored by id."""
    import catboost
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    trees = catboost.CatBoost().load_model(cbm)
    names, onnx = trees.feature_names_, folder / "network.onnx"
    sent = max(len(names) // 8, 2)
    _write_network(onnx, sent, len(names) - sent, layers)
    network = onnxruntime.InferenceSession(onnx)
    live = documents(_MESSAGES * candidates, sent)
    ids = np.random.default_rng(0).integers(items, size=len(live))

    bundles, expected = [], []
    for seed in 2, 3:
        profiles = documents(items, len(names) - sent, seed)
        columns = dict(zip(names[sent:], profiles.T, strict=True))
        for model, table in (cbm, columns), (onnx, {"profile": list(profiles)}):
            table = {"item_id": np.arange(items), **table}
            bundles.append(shortlist.compile(model, folder / f"bundle{len(bundles)}", items=table))
        expected.append(trees.predict(np.hstack([live, profiles[ids]])))
        expected.extend(network.run(None, {"live": live, "profile": profiles[ids]}))
    parts = zip(np.split(live, _MESSAGES), np.split(ids, _MESSAGES), strict=True)
    messages = [write_call(Call(MODEL, as_request(x, ids=i))) for x, i in parts]
    judge = Judge([scores.reshape(_MESSAGES, candidates) for scores in expected])
    return Versions(bundles, Traffic(messages, [candidates] * _MESSAGES, judge))


def _write_network(path: Path, live: int, profile: int, layers: Sequence[int]) -> None:
    from onnx import TensorProto, helper, numpy_helper

    rng, weights = np.random.default_rng(0), []
    nodes = [helper.make_node("Concat", ["live", "profile"], ["h0"], axis=1)]
    for at, shape in enumerate(pairwise([live + profile, *layers, 1])):
        values = rng.normal(0, (2 / shape[0]) ** 0.5, shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"w{at}"))
        activation, output = ("Relu", f"h{at + 1}") if at < len(layers) else ("Sigmoid", "score")
        nodes.append(helper.make_node("MatMul", [f"h{at}", f"w{at}"], [f"z{at}"]))
        nodes.append(helper.make_node(activation, [f"z{at}"], [output]))
    *inputs, score = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])
        for name, width in (("live", live), ("profile", profile), ("score", 1))
    )
    graph = helper.make_graph(nodes, "network", inputs, [score], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())
