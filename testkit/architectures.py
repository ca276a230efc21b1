"""Rankers from torch-rechub and deepctr-torch, at a chosen size, with seeded weights and rows."""

import contextlib
import io
import sys
import types
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray]
Ranges = dict[str, tuple[int, int]]

RECHUB = [
    *("two-tower", "deepfm", "wide-deep", "mmoe", "ple", "din", "din-dice", "dcn", "dcn-v2"),
    *("dcn-mix", "edcn", "afm", "autoint", "fibinet", "deep-ffm", "bst", "shared-bottom"),
    *("esmm", "aitm"),
]
DEEPCTR = [
    *("WDL", "DeepFM", "DCN", "DCNMix", "xDeepFM", "NFM", "AFM", "AFN", "AutoInt", "CCPM", "DIFM"),
    *("IFM", "FiBiNET", "ONN", "PNN", "MLR", "DIN", "MMOE", "PLE", "ESMM", "SharedBottom"),
]


@dataclass(frozen=True)
class Size:
    fields: int = 20
    """Embedded fields of the user, and as many of the item."""
    width: int = 16
    vocabulary: int = 1000
    history: int = 50
    content: int = 512
    live: int = 8
    layers: tuple[int, ...] = (512, 256, 128)

    def rows(self, scope: str, count: int, seed: int = 0) -> Columns:
        rng = np.random.default_rng([seed, len(scope), ord(scope[0])])
        if scope == "candidate":
            return {"live": rng.standard_normal((count, self.live), np.float32)}
        columns = {name: rng.integers(self.vocabulary, size=count) for name in self.names(scope)}
        if scope == "item":
            return columns | {"content": rng.standard_normal((count, self.content), np.float32)}
        for name in HISTORIES:
            ids = rng.integers(1, self.vocabulary, (count, self.history))
            lengths = np.arange(count)[:, None] * 37 % (self.history + 1)
            columns[name] = np.where(np.arange(self.history) < self.history - lengths, ids, 0)
        return columns | {"seen": (columns[HISTORIES[0]] > 0).sum(axis=1)}

    def names(self, scope: str) -> list[str]:
        return [f"{scope}_{at}" for at in range(self.fields)]

    def everything(self, count: int) -> Columns:
        scopes = ("user", "item", "candidate")
        return {name: v for scope in scopes for name, v in self.rows(scope, count).items()}


HISTORIES = ("hist_item_0", "hist_item_1")
SMALL = Size(fields=3, width=8, vocabulary=30, history=6, content=40, live=3, layers=(64, 32))
FEED = Size(fields=12, content=0, layers=(512, 256))
"""The size at which the rankers of `architectures_plain` are measured."""


def export(name: str, size: Size, path: Path, dynamo: bool = False) -> Ranges | None:
    """Write the ONNX file. deepctr-torch packs all inputs into one, whose ranges are returned."""
    import torch

    torch.manual_seed(0)
    rows = {key: torch.from_numpy(values) for key, values in size.everything(4).items()}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        if name in DEEPCTR:
            model = _deepctr(name, size)
            ranges = dict(model.feature_index)
            rows = {"x": torch.from_numpy(packed(size.everything(4), ranges))}
            arguments = (rows["x"],)
        else:
            model, ranges = _rechub(name, size), None
            arguments = (rows, {})
        _scatter_weights(torch, model.eval())
        batch = {key: {0: "batch"} for key in rows}
        shapes = (batch["x"],) if ranges else (batch,)
        options = {"dynamic_shapes": shapes} if dynamo else {"dynamic_axes": batch}
        torch.onnx.export(
            model,
            arguments,
            path,
            input_names=list(rows),
            output_names=["score"],
            dynamo=dynamo,
            **options,
        )
    return ranges


def packed(columns: Columns, ranges: Ranges) -> NDArray[np.float32]:
    return np.column_stack([columns[name] for name in ranges]).astype(np.float32)


def _scatter_weights(torch, model) -> None:
    """The libraries start with tiny weights, under which every candidate scores one half."""
    with torch.no_grad():
        for part in model.modules():
            if isinstance(part, torch.nn.Embedding):
                part.weight.normal_(0, 0.1)
            elif isinstance(part, torch.nn.Linear):
                part.weight.normal_(0, part.in_features**-0.5)
            elif isinstance(part, torch.nn.BatchNorm1d):
                part.running_mean.normal_(0, 0.1)
                part.running_var.uniform_(0.5, 1.5)


def _rechub(name: str, size: Size):
    from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
    from torch_rechub.models import matching, multi_task, ranking
    from torch_rechub.models.ranking.deepffm import DeepFFM

    def sparse(scope, width=size.width, rows=size.vocabulary):
        return [SparseFeature(field, rows, width) for field in size.names(scope)]

    def histories(pooling):
        return [
            SequenceFeature(field, size.vocabulary, size.width, pooling, padding_idx=0)
            for field in HISTORIES
        ]

    def mlp(dims=size.layers):
        return {"dims": list(dims)}

    user, item = sparse("user"), sparse("item")
    content, live = DenseFeature("content", size.content), DenseFeature("live", size.live)
    fields = [*user, *item]
    every = [*fields, *histories("mean"), content, live]
    sequence = ([*user, *item[2:]], histories("concat"), item[:2], mlp())
    tasks, towers = ["classification"] * 2, [mlp(size.layers[-1:])] * 2
    crossed = size.vocabulary * len(fields)
    builders = {
        "two-tower": lambda: matching.DSSM(
            [*user, *histories("mean")], [*item, content], mlp(), mlp()
        ),
        "deepfm": lambda: ranking.DeepFM(every, fields, mlp()),
        "wide-deep": lambda: ranking.WideDeep([content, live], every, mlp()),
        "mmoe": lambda: multi_task.MMOE(every, tasks, 4, mlp(size.layers[:2]), towers),
        "ple": lambda: multi_task.PLE(every, tasks, 1, 1, 2, mlp(size.layers[:2]), towers),
        "din": lambda: _din(ranking.DIN, sequence, [content, live], "relu"),
        "din-dice": lambda: _din(ranking.DIN, sequence, [content, live], "dice"),
        "dcn": lambda: ranking.DCN(every, 3, mlp()),
        "dcn-v2": lambda: ranking.DCNv2(every, 2, mlp(), use_low_rank_mixture=False),
        "dcn-mix": lambda: ranking.DCNv2(every, 2, mlp(), low_rank=8, num_experts=2),
        "edcn": lambda: ranking.EDCN(fields, 2, mlp()),
        "afm": lambda: ranking.AFM(fields, size.width),
        "autoint": lambda: ranking.AutoInt(fields, [], 2, mlp_params=mlp()),
        "fibinet": lambda: ranking.FiBiNet(fields, mlp()),
        "deep-ffm": lambda: DeepFFM(
            sparse("user", 1), sparse("user", 4, crossed) + sparse("item", 4, crossed), 4, mlp()
        ),
        "bst": lambda: ranking.BST(*sequence, nhead=2),
        "shared-bottom": lambda: multi_task.SharedBottom(every, tasks, mlp(), towers),
        "esmm": lambda: multi_task.ESMM(user, item, mlp(), mlp()),
        "aitm": lambda: multi_task.AITM(every, 2, mlp(), towers),
    }
    return builders[name]()


def _din(kind, sequence, dense, activation):
    """The library's DIN takes no dense input, and always has Dice in its main layers."""
    from torch_rechub.basic.layers import MLP

    model = kind(*sequence, {"dims": [36], "activation": activation})
    model.features = [*model.features, *dense]
    width = model.all_dims + sum(feature.embed_dim for feature in dense)
    model.mlp = MLP(width, activation=activation, **sequence[-1])
    embed = model.embedding.forward
    model.embedding.forward = lambda x, features: embed(x, features, features is model.features)
    return model


def _deepctr(name: str, size: Size):
    # Importing the package would ask a package index for its latest version.
    silent = types.ModuleType("deepctr_torch.utils")
    silent.check_version = lambda version: None
    sys.modules[silent.__name__] = silent
    from deepctr_torch import models
    from deepctr_torch.inputs import DenseFeat, SparseFeat, VarLenSparseFeat

    names = [*size.names("user"), *size.names("item")]
    fields = [SparseFeat(field, size.vocabulary, size.width) for field in names]
    histories = [
        VarLenSparseFeat(
            SparseFeat(field, size.vocabulary, size.width, embedding_name=field[5:]),
            size.history,
            length_name="seen" if name == "DIN" else None,
        )
        for field in HISTORIES
    ]
    every = [*fields, *histories, DenseFeat("content", size.content), DenseFeat("live", size.live)]
    kind, layers = getattr(models, name), {"dnn_hidden_units": size.layers}
    if name == "DIN":
        return kind(every, ["item_0", "item_1"], **layers)
    if name in ("MMOE", "PLE", "ESMM", "SharedBottom", "MLR"):
        return kind(every)
    if name == "PNN":
        return kind(every, **layers)
    if name in ("AFM", "AFN", "CCPM", "ONN"):
        return kind(fields, fields)
    if name in ("xDeepFM", "AutoInt", "FiBiNET"):
        every = [*fields, *every[-2:]]
    return kind(every, every, **layers)
