"""Statistics kept inside the model: decayed counts of actions for each hashed key."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from .hashing import key_rows


class Counts(nn.Module):
    """Gives the log of a key's views, and of each other action's rate, relative to the prior."""

    def __init__(
        self, fields: Sequence[str], bits: int, decay: float, prior: Sequence[float]
    ) -> None:
        super().__init__()
        self.fields, self.decay = tuple(fields), decay
        difference = torch.eye(len(prior))
        difference[0, 1:] = -1
        difference[0, 0] = 0.25  # Log views span a wider range than log rates do.
        self.register_buffer("stats", torch.zeros(2**bits, len(prior)))
        self.register_buffer("prior", torch.tensor(prior))
        self.register_buffer("difference", difference)

    def forward(self, x: Mapping[str, Tensor]) -> Tensor:
        rows = key_rows(x, self.fields, len(self.stats))
        return (
            torch.log(nn.functional.embedding(rows, self.stats) / self.prior + 1) @ self.difference
        )

    @torch.no_grad()
    def update(self, x: Mapping[str, Tensor], actions: Tensor) -> None:
        """`stats = stats * decay + actions` for each row in turn, however often a key repeats."""
        rows, order = key_rows(x, self.fields, len(self.stats)).sort(stable=True)
        keys, repeats = rows.unique_consecutive(return_counts=True)
        later = torch.searchsorted(rows, rows, right=True) - 1 - torch.arange(len(rows))
        self.stats[keys] *= self.decay ** repeats[:, None]
        self.stats.index_add_(0, rows, actions[order] * self.decay ** later[:, None])
