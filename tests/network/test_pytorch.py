"""Architectures that other people wrote, through both of PyTorch's exporters."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import shortlist
from testkit.architectures import DEEPCTR, RECHUB, SMALL, export, packed
from tests.support.networks import ById, assert_close, floats, whole

torch = pytest.importorskip("torch")
architectures_plain = pytest.importorskip("testkit.architectures_plain")
PLAIN = architectures_plain.PLAIN
PLAIN_WORK = {"transformer": 0.15, "ple": 0.8, "dcn": 0.8, "autoint": 0.9}
PLAIN_WORK |= dict.fromkeys(["dlrm", "masknet", "fibinet"], 1)
"""The most that may remain of the source's multiply-adds, at the small size."""

MOST_WORK = {
    "two-tower": 33,
    **dict.fromkeys(["deepfm", "wide-deep", "dcn", "WDL", "DeepFM", "DCN"], 2600),
    **dict.fromkeys(["mmoe", "ple"], 12_600),
    "din": 8500,
    "din-dice": 14_000,
    "DIN": 20_500,
}
"""Multiply-adds per candidate. The layers after the first take 2,080 of them, or more."""
DYNAMO = ["two-tower", "deepfm", "mmoe", "din-dice", "DIN", "DCN"]


@pytest.mark.parametrize(
    ("name", "dynamo"), [(name, False) for name in RECHUB + DEEPCTR] + [(n, True) for n in DYNAMO]
)
def test_architecture(tmp_path, name, dynamo):
    if not find_spec("deepctr_torch" if name in DEEPCTR else "torch_rechub"):
        pytest.skip("the library is not installed")
    path = tmp_path / "model.onnx"
    ranges = export(name, SMALL, path, dynamo)
    net = ById(path, tmp_path, SMALL.rows("user", 10), SMALL.rows("item", 10), ranges=ranges)
    names = {spec.name for spec in net.model.schema.inputs}
    live = SMALL.rows("candidate", 10) if "live" in names else None
    for user in (0, 1, 2):
        feed = net.joined(user, list(range(10)), live)
        expected = whole(path, {"x": packed(feed, ranges)} if ranges else feed)
        assert_close(net.model.score(live, ids=range(10), user=user), expected)
    assert np.ptp(expected) > 0
    assert not any(title.startswith("Rejected") for title in net.facts)
    assert "as exported" not in net.facts["Stays online"]
    if name in MOST_WORK:
        assert net.remaining <= MOST_WORK[name]


PLAIN_DYNAMO = ["transformer"]


@pytest.mark.parametrize(
    ("name", "dynamo"), [(name, False) for name in PLAIN] + [(n, True) for n in PLAIN_DYNAMO]
)
def test_plain_pytorch(tmp_path, name, dynamo):
    size = replace(SMALL, content=0, history=20)
    architectures_plain.export(name, size, path := tmp_path / "model.onnx", dynamo)
    users, items = size.rows("user", 10), size.rows("item", 10)
    del items["content"]
    net, live = ById(path, tmp_path, users, items), size.rows("candidate", 40)
    module, ids = architectures_plain.build(name, size), np.arange(40) % 10
    for user in (0, 1, 2):
        feed = {key: torch.from_numpy(v) for key, v in net.joined(user, ids, live).items()}
        expected = module(feed).detach().numpy().squeeze()
        assert_close(net.model.score(live, ids=ids, user=user), expected)
    net.check(live)
    assert "as exported" not in net.facts["Stays online"]
    assert net.remaining < PLAIN_WORK[name.split("-")[0]] * net.exported


class Ranker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = torch.nn.Embedding(20, 8)
        self.query = torch.nn.Linear(120, 8)
        self.attend = torch.nn.MultiheadAttention(8, 2, batch_first=True)
        self.top = torch.nn.Sequential(
            torch.nn.Linear(128, 48), torch.nn.BatchNorm1d(48), torch.nn.Dropout(), torch.nn.GELU()
        )
        self.heads = torch.nn.Linear(48, 2)

    def forward(self, history, content):
        keys = self.keys(history)
        interest = self.attend(self.query(content)[:, None], keys, keys)[0][:, 0]
        click, like = self.heads(self.top(torch.cat([interest, content], 1))).sigmoid().unbind(1)
        return {"click": click, "like": like}


def test_a_module_that_takes_one_dict(tmp_path):
    class Sum(torch.nn.Module):
        def forward(self, features):
            return (features["u"] * features["i"]).sum(1)

    users, items = {"u": floats(10, 3)}, {"i": floats(11, 3)}
    examples = {"u": users["u"][:2], "i": items["i"][:2]}
    net = ById(Sum(), tmp_path, users, items, example_inputs=examples)
    assert_close(net.model.score(ids=range(11), user=2), items["i"] @ users["u"][2])


def test_a_module_with_example_inputs(tmp_path):
    module = Ranker()
    users, items = {"history": np.arange(50).reshape(10, 5) % 20}, {"content": floats(10, 120)}
    examples = {"content": items["content"][:1], "history": users["history"][:1]}
    net = ById(module, tmp_path, users, items, example_inputs=examples)
    assert module.training
    assert net.model.schema.outputs == ("click", "like")
    assert net.remaining < 1200
    feed = {name: torch.as_tensor(v) for name, v in net.joined(2, list(range(10))).items()}
    expected = torch.stack(list(module.eval()(**feed).values()), 1).detach().numpy()
    assert_close(net.model.score(ids=range(10), user=2), expected)
    with pytest.raises(shortlist.ShortlistError, match="example_inputs"):
        shortlist.load(module)


class Bags(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        modes = ("sum", "mean", "max")
        self.bags = torch.nn.ModuleList(torch.nn.EmbeddingBag(20, 4, mode=m) for m in modes)
        self.padded = torch.nn.ModuleList(
            torch.nn.EmbeddingBag(20, 4, mode=m, **options) for m in modes * bool(options)
        )

    def forward(self, history, weights):
        pooled = [bag(history) for bag in (*self.bags, *self.padded)]
        return torch.cat([*pooled, self.bags[0](history, per_sample_weights=weights)], 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_embedding_bags_become_lookups(tmp_path, dynamo):
    module = Bags(padding_idx=3) if dynamo else Bags()
    rows = {"history": np.arange(50).reshape(10, 5) % 7, "weights": floats(10, 5)}
    rows["history"][2] = 3
    tensors = tuple(map(torch.from_numpy, rows.values()))
    source, options = module, {"example_inputs": tensors}
    if not dynamo:
        source, options = tmp_path / "bags.onnx", {}
        axes = {name: {0: "batch"} for name in rows}
        torch.onnx.export(
            module, tensors, source, input_names=[*rows], dynamic_axes=axes, dynamo=False
        )
    model = shortlist.load(shortlist.compile(source, tmp_path / "bundle", **options))
    assert_close(model.score(rows), module(*tensors).detach().numpy())
    assert "as exported" not in model.engine.describe()["Stays online"]
    with pytest.raises(shortlist.ShortlistError, match="from 0 to 19"):
        model.score(rows | {"history": rows["history"] - 1})


def test_a_module_may_take_any_keywords(tmp_path):
    class Keywords(torch.nn.Module):
        def forward(self, **features):
            return features["a"] - features["b"]

    examples = {"b": torch.ones(1), "a": torch.ones(1)}
    model = shortlist.load(shortlist.compile(Keywords(), tmp_path / "b", example_inputs=examples))
    assert model.score({"a": [5, 7, 9], "b": [1, 2, 3]}).tolist() == [4, 5, 6]


def test_nested_inputs_and_outputs_keep_their_names(tmp_path):
    class Nested(torch.nn.Module):
        def forward(self, user, pair, mask, logits):
            y = user["age"] * pair[0] - user["b"] * pair[1]
            y = y if logits and mask is None else y.sigmoid()
            return {"tasks": (y, y * 2), "b": y}

    one, many = torch.ones(1), torch.ones(3)
    examples = {"pair": [many, many], "user": {"b": one, "age": one}, "mask": None, "logits": True}
    model = shortlist.load(shortlist.compile(Nested(), tmp_path / "b", example_inputs=examples))
    assert model.schema.outputs == ("tasks_0", "tasks_1", "b_output")
    found = model.score({"pair_0": [1, 2], "pair_1": [3, 5]}, context={"age": 7, "b": 1})
    assert found.tolist() == [[4, 8, 4], [9, 18, 9]]


class LastPosition(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(4, 16, batch_first=True)
        self.wide = torch.nn.Conv1d(3, 5, 3, stride=2, padding=2, dilation=2)
        self.head = torch.nn.Linear(5 * 9 + 9, 1)

    def forward(self, history, length, item):
        last = self.gru(history)[0][torch.arange(history.shape[0]), length - 1]
        fields = torch.stack([last, item, last * item], 1)
        pairs = (fields @ fields.transpose(1, 2)).triu(1)
        windows = self.wide(torch.nn.functional.pad(fields, (1, 0), value=0.5))
        return self.head(torch.cat([windows.flatten(1), pairs.flatten(1)], 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_a_last_position_padding_and_a_convolution_are_split(tmp_path, dynamo):
    users = {"history": floats(10, 3, 4), "length": np.arange(10) % 3 + 1}
    items = {"item": floats(10, 16)}
    rows, path = users | items, tmp_path / "model.onnx"
    batch = {name: {0: "batch"} for name in rows}
    options = {"dynamic_shapes" if dynamo else "dynamic_axes": batch, "dynamo": dynamo}
    tensors = tuple(map(torch.from_numpy, rows.values()))
    torch.onnx.export(LastPosition().eval(), tensors, path, input_names=[*rows], **options)
    net = ById(path, tmp_path, users, items)
    for user in range(3):
        net.check(user=user)
    assert not net.model.engine.mixes_rows
    assert "Kernel" in net.facts
    assert "as exported" not in net.facts["Stays online"]
