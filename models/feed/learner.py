"""One network with its optimisers: a single pass over the rows, in time order.

A second pass would find its own labels in the statistics. Batches never span two days, so a run
that stops and resumes ends with the same bits as one that does not.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shortlist.batch.metrics import Ranked, auc, mean
from shortlist.errors import InputError

from .counts import Counts
from .dataset import Dataset
from .hashing import HashedEmbedding
from .networks import NETWORKS
from .params import Params

# More threads gain little on batches this small, and would change the order of the sums.
torch.set_num_threads(1)
torch.sparse.check_sparse_tensor_invariants.disable()


@dataclass(frozen=True)
class Share:
    """One worker's part of each batch. By default it is the only worker."""

    rank: int = 0
    workers: int = 1
    add_up: Callable[[nn.Module, Tensor], float] = lambda _, loss: loss.item()
    """Adds the other workers' gradients to the network's, and gives the whole batch's loss."""


ALONE = Share()


class Learner:
    def __init__(self, name: str, params: Params, data: Dataset) -> None:
        torch.manual_seed(params.seed)
        self.params = params
        self.network = NETWORKS[name](params, tensors(data.take(slice(2))), data.counters)
        tables = [part.table.weight for part in self._parts(HashedEmbedding)]
        layers = [p for p in self.network.parameters() if all(p is not t for t in tables)]
        self._optimisers = [
            torch.optim.Adagrad(tables, params.embedding_rate, initial_accumulator_value=0.1),
            torch.optim.Adam(layers, params.learning_rate),
        ]

    def _parts(self, kind: type[nn.Module]) -> list[Any]:
        return [part for part in self.network.modules() if isinstance(part, kind)]

    def cluster(self, data: Dataset) -> None:
        """Only before the first day: the centres must not move under their embeddings."""
        if "content" not in data.items:
            return
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        if (count := len(data.items["content"])) < self.params.clusters:
            raise InputError(f"cannot make {self.params.clusters} clusters of {count} items")
        with threadpool_limits(1):
            means = KMeans(self.params.clusters, random_state=self.params.seed % 2**32)
            means.fit(data.items["content"])
        self.network.encoder.centres.copy_(torch.from_numpy(means.cluster_centers_))

    def learn(self, data: Dataset, share: Share = ALONE) -> Iterator[tuple[np.datetime64, float]]:
        """Yields each day with its log loss. Every row is scored before it is learnt from."""
        for day in np.unique(data.rows["day"]):
            rows = data.take(data.rows["day"] == day)
            loss = sum(self._step(batch, share) for batch in batches(rows, self.params.batch_size))
            yield np.datetime64(int(day), "D"), loss / len(rows) / len(self.network.tasks)

    def _step(self, batch: Dataset, share: Share) -> float:
        x, labels = tensors(batch), torch.from_numpy(batch.labels())
        # A worker that a short batch leaves without a row takes one, at no weight.
        idle = share.rank >= len(batch)
        mine = slice(1) if idle else slice(share.rank, None, share.workers)
        logits = self.network.logits({name: column[mine] for name, column in x.items()})
        loss = (not idle) * nn.functional.binary_cross_entropy_with_logits(
            logits, labels[mine, : logits.shape[1]], reduction="sum"
        )
        self.network.zero_grad()
        loss.backward()
        total = share.add_up(self.network, loss)
        for optimiser in self._optimisers:
            optimiser.step()
        # Only now, so that no row has read its own label.
        actions = nn.functional.pad(labels, (1, 0), value=1)
        for counts in self._parts(Counts):
            counts.update(x, actions)
        return total

    @torch.no_grad()
    def predict(self, data: Dataset) -> np.ndarray:
        """A column for each task. The statistics stay as they are, as they do in a server."""
        logits = [self.network.logits(tensors(batch)) for batch in batches(data, 4096)]
        return torch.cat(logits).sigmoid().numpy()

    def state(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in (self.network, *self._optimisers)]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for part, saved in zip((self.network, *self._optimisers), state, strict=True):
            part.load_state_dict(saved)


def batches(data: Dataset, size: int) -> Iterator[Dataset]:
    return (data.take(slice(at, at + size)) for at in range(0, len(data), size))


def tensors(data: Dataset) -> dict[str, Tensor]:
    return {name: torch.tensor(column) for name, column in data.inputs().items()}


def quality(data: Dataset, scores: np.ndarray, tasks: tuple[str, ...]) -> dict[str, dict]:
    """Per-user AUC is over the users who have both labels, weighted by their impressions."""
    found = {}
    for task, column in zip(tasks, scores.T, strict=True):
        users = Ranked(data.rows[task], column, data.rows["user_id"])
        found[task] = {
            "auc": auc(data.rows[task], column),
            "user_auc": mean(users.auc(), users.sizes()),
        }
    return found
