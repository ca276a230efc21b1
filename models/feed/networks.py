"""The two-tower pre-ranker and the multi-task ranker.

Each is one plain module over a dict of named inputs. Shortlist's compiler finds what depends only
on the user, the item or the request. Nothing here is split by hand.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from shortlist.errors import InputError

from .counts import Counts
from .dataset import SENT, TASKS
from .hashing import HashedEmbedding
from .params import Params

Inputs = Mapping[str, Tensor]

SESSIONS = ("viewed", "liked")
USER_FIELDS = ("user_id", *SENT)
ITEM_FIELDS = ("item_id", "author_id", "tag", "duration_band")
CODES = 129
"""Feedback codes run from 1, and 0 is padding."""


class Encoder(nn.Module):
    """Turns raw inputs into vectors: embeddings, statistics, or both."""

    def __init__(self, params: Params, example: Inputs, counters: Sequence[str], crosses: bool):
        super().__init__()
        width, self.counters = params.embedding_width, counters
        self.embed = HashedEmbedding(params.embedding_bits, width) if params.embeddings else None
        self.code = nn.Embedding(CODES, width)
        self.sent = HashedEmbedding(10, width)
        self.counts = nn.ModuleDict({side: nn.ModuleList() for side in ("user", "item", "cross")})
        for key, bits in params.keys.items() if params.statistics else ():
            if (side := side_of(key.split())) != "cross" or crosses:
                self.counts[side].append(Counts(key.split(), bits, params.decay, params.prior))
        if "content" in example:
            shape = params.clusters, example["content"].shape[1]
            self.register_buffer("centres", torch.zeros(shape))
            self.cluster = nn.Embedding(params.clusters, width)
            nn.init.normal_(self.cluster.weight, std=0.1)
        nn.init.normal_(self.code.weight, std=0.1)

    def user(self, x: Inputs) -> Tensor:
        counters = torch.stack([x[name] for name in self.counters], 1)
        parts = [x["user_numbers"], torch.log(counters + 1), *(self.sent(x[n], n) for n in SENT)]
        if self.embed:
            parts += [self.embed(x["user_id"], "user_id")]
            parts += [self.embed.columns(x["user_traits"], "user_traits")]
        return torch.cat(parts + self.rates(x, "user"), 1)

    def item(self, x: Inputs) -> Tensor:
        parts = [x["item_numbers"]]
        if self.embed:
            parts += [self.embed(x[name], name) for name in ITEM_FIELDS]
            parts += [self.embed.columns(x["item_traits"], "item_traits")]
        if "content" in x:
            closeness = x["content"] @ self.centres.T - self.centres.square().sum(1) / 2
            parts += [x["content"], self.cluster(closeness.argmax(1))]
        return torch.cat(parts + self.rates(x, "item"), 1)

    def rates(self, x: Inputs, side: str) -> list[Tensor]:
        return [counts(x) for counts in self.counts[side]]

    def session(self, x: Inputs, name: str) -> tuple[Tensor, Tensor]:
        """A vector for each entry of the queue, and 1 where it holds one."""
        entries, filled = self.code(x[f"{name}_codes"]), (x[f"{name}_codes"] > 0).float()
        if self.embed:
            entries = entries + self.embed(x[f"{name}_items"], "item_id")
            entries = entries + self.embed(x[f"{name}_tags"], "tag")
        return entries * filled[:, :, None], filled


class Network(nn.Module):
    tasks: tuple[str, ...]

    def logits(self, x: Inputs) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Inputs) -> dict[str, Tensor]:
        chances = self.logits(x).sigmoid()
        return {task: chances[:, at] for at, task in enumerate(self.tasks)}


class Preranker(Network):
    """Once compiled, it costs one dot product per candidate."""

    tasks = ("click",)

    def __init__(self, params: Params, example: Inputs, counters: Sequence[str]) -> None:
        super().__init__()
        self.encoder = Encoder(params, example, counters, crosses=False)
        self.user_tower = layers(self.user(example).shape[1], *params.tower)
        self.item_tower = layers(self.encoder.item(example).shape[1], *params.tower)

    def user(self, x: Inputs) -> Tensor:
        sessions = [self.encoder.session(x, name) for name in SESSIONS]
        means = [entries.sum(1) / (filled.sum(1, True) + 1) for entries, filled in sessions]
        return torch.cat([self.encoder.user(x), *means], 1)

    def logits(self, x: Inputs) -> Tensor:
        return (self.user_tower(self.user(x)) * self.item_tower(self.encoder.item(x))).sum(1, True)


class Ranker(Network):
    """The candidate attends to each session queue, and the tasks share all but the last layer."""

    tasks = TASKS

    def __init__(self, params: Params, example: Inputs, counters: Sequence[str]) -> None:
        super().__init__()
        self.encoder = Encoder(params, example, counters, crosses=True)
        widths = self.encoder.item(example).shape[1], params.embedding_width
        self.attention = nn.ModuleDict(
            {name: Attention(*widths, example[f"{name}_codes"].shape[1]) for name in SESSIONS}
        )
        self.top = layers(self.features(example).shape[1], *params.hidden, len(TASKS))

    def features(self, x: Inputs) -> Tensor:
        """The user's and the request's inputs may also have one row for all candidates."""
        item = self.encoder.item(x)
        parts = [self.encoder.user(x).expand(item.shape[0], -1), item]
        parts += [self.attention[name](item, *self.encoder.session(x, name)) for name in SESSIONS]
        return torch.cat(parts + self.encoder.rates(x, "cross"), 1)

    def logits(self, x: Inputs) -> Tensor:
        return self.top(self.features(x))


class Attention(nn.Module):
    """Gives a summary of the queue as the candidate sees it, and how well the two match."""

    def __init__(self, item_width: int, width: int, length: int) -> None:
        super().__init__()
        self.query = nn.Linear(item_width, width)
        self.recency = nn.Parameter(-torch.arange(length) / length)

    def forward(self, item: Tensor, entries: Tensor, filled: Tensor) -> Tensor:
        query = self.query(item)
        matches = (query[:, None, :] @ entries.transpose(1, 2))[:, 0]
        weights = torch.softmax(matches + (self.recency + 1e4 * (filled - 1)), 1)
        summary = (weights[:, None, :] @ entries)[:, 0]
        return torch.cat([summary, (summary * query).sum(1, True)], 1)


NETWORKS = {"preranker": Preranker, "ranker": Ranker}


def layers(*widths: int) -> nn.Sequential:
    steps = [step for pair in pairwise(widths) for step in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*steps[:-1])


def side_of(fields: Sequence[str]) -> str:
    if not fields or set(fields) - {*USER_FIELDS, *ITEM_FIELDS}:
        known = ", ".join(USER_FIELDS + ITEM_FIELDS)
        raise InputError(f"expected keys made of {known}, found {' '.join(fields)!r}")
    if set(fields) <= set(USER_FIELDS):
        return "user"
    return "item" if set(fields) <= set(ITEM_FIELDS) else "cross"
