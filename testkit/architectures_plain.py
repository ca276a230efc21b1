"""Today's rankers in plain PyTorch, each in the spellings that practitioners use.

All take the inputs of a `Size`: embedded user and item fields, a padded history and a few live
values.
"""

import contextlib
import io
import itertools
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from testkit.architectures import HISTORIES, Size


def mlp(inputs, layers, activation=nn.ReLU, outputs=1):
    sizes = [inputs, *layers]
    parts = [p for a, b in itertools.pairwise(sizes) for p in (nn.Linear(a, b), activation())]
    return nn.Sequential(*parts, *([nn.Linear(sizes[-1], outputs)] if outputs else []))


class Ranker(nn.Module):
    """Embeds the inputs. A subclass scores `[batch, fields, width]` in `top`."""

    def __init__(self, size, pooling="sum"):
        super().__init__()
        self.size, self.pooling = size, pooling
        names = [*size.names("user"), *size.names("item")]
        table = partial(nn.Embedding, size.vocabulary, size.width)
        if pooling == "bags":
            table = partial(nn.EmbeddingBag, size.vocabulary, size.width, mode="sum")
        self.tables = nn.ModuleDict({name: table() for name in names})
        self.history = table()
        if pooling == "gru":
            self.gru = nn.GRU(size.width, size.width, batch_first=True)
        self.bottom = mlp(size.live, [size.width], outputs=0)
        self.count = len(names) + 2
        self.flat = self.count * size.width

    def fields(self, x, scope):
        ids = {name: x[name] for name in self.size.names(scope)}
        if self.pooling == "bags":
            ids = {name: values[:, None] for name, values in ids.items()}
        return [self.tables[name](values) for name, values in ids.items()]

    def user(self, x):
        ids = x[HISTORIES[0]]
        seen = self.history(ids)
        if self.pooling == "sum":
            seen = seen.sum(1)
        elif self.pooling == "mean":
            mask = (ids > 0).unsqueeze(-1).float()
            seen = (seen * mask).sum(1) / mask.sum(1).clamp(min=1)
        elif self.pooling == "gru":
            seen = self.gru(seen)[1][0]
        return torch.stack([seen, *self.fields(x, "user")], 1)

    def forward(self, x):
        live, item = self.bottom(x["live"]).unsqueeze(1), torch.stack(self.fields(x, "item"), 1)
        return self.top(torch.cat([live, self.user(x), item], 1)).sigmoid()


class Dlrm(Ranker):
    def __init__(self, size, spelling="bmm", pooling="sum"):
        super().__init__(size, pooling)
        self.spelling = spelling
        self.mlp = mlp(size.width + self.count * (self.count - 1) // 2, size.layers)

    def top(self, x):
        rows, columns = torch.triu_indices(self.count, self.count, 1)
        if self.spelling == "bmm":
            pairs = torch.bmm(x, x.transpose(1, 2))[:, rows, columns]
        elif self.spelling == "einsum":
            flat = rows * self.count + columns
            pairs = torch.einsum("bik,bjk->bij", x, x).flatten(1).index_select(1, flat)
        else:
            pairs = (x[:, rows] * x[:, columns]).sum(-1)
        return self.mlp(torch.cat([x[:, 0], pairs], 1))


class DcnV2(Ranker):
    def __init__(self, size, rank=None, stacked=False):
        super().__init__(size, "mean")
        n, self.stacked = self.flat, stacked
        self.cross = nn.ModuleList(
            nn.Sequential(nn.Linear(n, rank, bias=False), nn.Linear(rank, n))
            if rank
            else nn.Linear(n, n)
            for _ in range(3)
        )
        self.deep = mlp(n, size.layers, outputs=0)
        self.head = nn.Linear(size.layers[-1] + n * (not stacked), 1)

    def top(self, x):
        x = first = x.flatten(1)
        for layer in self.cross:
            x = first * layer(x) + x
        return self.head(self.deep(x) if self.stacked else torch.cat([x, self.deep(first)], 1))


class MaskNet(Ranker):
    def __init__(self, size, serial=True):
        super().__init__(size, "mean")
        n, self.serial = self.flat, serial
        sizes = list(itertools.pairwise([n, *size.layers])) if serial else [(n, size.layers[1])] * 2
        self.norm = nn.LayerNorm(size.width)
        self.masks = nn.ModuleList(mlp(n, [a], outputs=a) for a, _ in sizes)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(a, b, bias=False), nn.LayerNorm(b), nn.ReLU()) for a, b in sizes
        )
        self.head = nn.Linear(size.layers[-1] * (1 if serial else 2), 1)

    def top(self, x):
        raw, x, outputs = x.flatten(1), self.norm(x).flatten(1), []
        for mask, block in zip(self.masks, self.blocks, strict=True):
            outputs.append(block(mask(raw) * x))
            x = outputs[-1] if self.serial else x
        return self.head(x if self.serial else torch.cat(outputs, 1))


class FiBiNet(Ranker):
    def __init__(self, size, each=False):
        super().__init__(size, "mean")
        n, width = self.count, size.width
        self.excite = mlp(n, [n // 3, n], outputs=0)
        shape = (2, n, width, width) if each else (2, width, width)
        self.bilinear = nn.Parameter(torch.randn(shape) / width**0.5)
        self.mlp = mlp(n * (n - 1) * width, size.layers)

    def top(self, x):
        rows, columns = map(list, zip(*itertools.combinations(range(self.count), 2), strict=True))
        pairs = []
        for v, w in zip((x, x * self.excite(x.mean(-1))[..., None]), self.bilinear, strict=True):
            left = v @ w if w.dim() == 2 else torch.einsum("bfi,fij->bfj", v, w)
            pairs.append(left[:, rows] * v[:, columns])
        return self.mlp(torch.cat(pairs, 1).flatten(1))


class Ple(Ranker):
    """One extraction layer of two tasks, after a LayerNorm over all inputs."""

    def __init__(self, size, by_hand=False):
        super().__init__(size, "gru" if by_hand else "mean")
        self.norm, self.by_hand = nn.LayerNorm(self.flat), by_hand
        activation = nn.GELU if by_hand else nn.ReLU
        self.experts = nn.ModuleList(mlp(self.flat, size.layers, activation, 0) for _ in range(3))
        self.gates = nn.ModuleList(nn.Linear(self.flat, 2) for _ in range(2))
        self.towers = nn.ModuleList(mlp(size.layers[-1], [64], activation) for _ in range(2))

    def top(self, x):
        x = x.flatten(1)
        if self.by_hand:
            spread = torch.sqrt(x.var(1, unbiased=False, keepdim=True) + 1e-5)
            x = (x - x.mean(1, keepdim=True)) / spread * self.norm.weight + self.norm.bias
        else:
            x = self.norm(x)
        *own, shared = [expert(x) for expert in self.experts]
        scores = []
        for expert, gate, tower in zip(own, self.gates, self.towers, strict=True):
            both, weights = torch.stack([expert, shared], 1), gate(x).softmax(-1)
            if self.by_hand:
                scores.append(tower(torch.einsum("be,bed->bd", weights, both)))
            else:
                scores.append(tower((weights.unsqueeze(-1) * both).sum(1)))
        return torch.cat(scores, 1)


class AutoInt(Ranker):
    def __init__(self, size, by_hand=False):
        super().__init__(size, "mean")
        width, self.by_hand = size.width, by_hand
        self.layers = nn.ModuleList(
            nn.Linear(width, 4 * width, bias=False)
            if by_hand
            else nn.MultiheadAttention(width, 2, batch_first=True)
            for _ in range(3)
        )
        self.head, self.mlp = nn.Linear(self.flat, 1), mlp(self.flat, size.layers)

    def top(self, x):
        deep = self.mlp(x.flatten(1))
        for layer in self.layers:
            if self.by_hand:
                *parts, residual = layer(x).chunk(4, -1)
                q, k, v = (part.unflatten(-1, (2, -1)).transpose(1, 2) for part in parts)
                mixed = functional.scaled_dot_product_attention(q, k, v)
                x = (mixed.transpose(1, 2).flatten(2) + residual).relu()
            else:
                x = (layer(x, x, x)[0] + x).relu()
        return deep + self.head(x.flatten(1))


class Transformer(Ranker):
    """One layer over the history with the candidate appended, read at the candidate's place.

    With a causal mask, two layers.
    """

    def __init__(self, size, norm_first=False, causal=False):
        super().__init__(size)
        hidden = torch.ones(size.history + 1, size.history + 1, dtype=torch.bool).triu(1)
        self.causal = hidden if causal else None
        width = 4 * size.width
        self.history = nn.Embedding(size.vocabulary, width)
        self.project = nn.Linear(size.fields * size.width, width)
        self.positions = nn.Parameter(torch.randn(size.history + 1, width) / 10)
        options = {"activation": "gelu", "norm_first": True} if norm_first else {}
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True, **options)
        self.encoder = nn.TransformerEncoder(layer, 1 + causal, enable_nested_tensor=False)
        self.mlp = mlp(width + self.flat - size.width, size.layers)

    def forward(self, x):
        ids, live = x[HISTORIES[0]], x["live"]
        fields, item = (torch.cat(self.fields(x, scope), 1) for scope in ("user", "item"))
        seen, padded = self.history(ids), ids == 0
        if self.causal is not None:
            # The first position attends to itself alone, so it must not be masked.
            padded = torch.cat([torch.zeros_like(padded[:, :1]), padded[:, 1:]], 1)
        sequence = torch.cat([seen, self.project(item).unsqueeze(1)], 1) + self.positions
        mask = torch.cat([padded, torch.zeros_like(padded[:, :1])], 1)
        last = self.encoder(sequence, self.causal, mask, is_causal=False)[:, -1]
        return self.mlp(torch.cat([last, fields, item, self.bottom(live)], 1)).sigmoid()


PLAIN = {
    "dlrm": Dlrm,
    "dlrm-einsum": partial(Dlrm, spelling="einsum"),
    "dlrm-pairs": partial(Dlrm, spelling="pairs"),
    "dlrm-bags": partial(Dlrm, pooling="bags"),
    "dcn-v2-full": DcnV2,
    "dcn-v2-low-rank": partial(DcnV2, rank=64),
    "dcn-v2-stacked": partial(DcnV2, rank=64, stacked=True),
    "masknet": MaskNet,
    "masknet-parallel": partial(MaskNet, serial=False),
    "fibinet-all": FiBiNet,
    "fibinet-each": partial(FiBiNet, each=True),
    "ple-norm": Ple,
    "ple-by-hand": partial(Ple, by_hand=True),
    "autoint-mha": AutoInt,
    "autoint-by-hand": partial(AutoInt, by_hand=True),
    "transformer": Transformer,
    "transformer-causal": partial(Transformer, causal=True),
    "transformer-pre-norm": partial(Transformer, norm_first=True),
}


def build(name: str, size: Size) -> Ranker:
    torch.manual_seed(0)
    model = PLAIN[name](size).eval()
    with torch.no_grad():
        for part in model.modules():
            if isinstance(part, nn.Embedding | nn.EmbeddingBag):
                part.weight.normal_(0, 0.3)
            elif isinstance(part, nn.Linear):
                part.weight.normal_(0, part.in_features**-0.5)
            elif isinstance(part, nn.LayerNorm):
                part.weight.uniform_(0.5, 1.5)
                part.bias.normal_(0, 0.1)
    return model


def export(name: str, size: Size, path: Path, dynamo: bool = False) -> None:
    names = [*size.names("user"), HISTORIES[0], *size.names("item"), "live"]
    rows = {key: torch.from_numpy(size.everything(4)[key]) for key in names}
    batch = {key: {0: "batch"} for key in rows}
    options = {"dynamic_shapes": (batch,)} if dynamo else {"dynamic_axes": batch}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            build(name, size),
            (rows, {}),
            path,
            input_names=names,
            output_names=["score"],
            dynamo=dynamo,
            external_data=False,
            **options,
        )
