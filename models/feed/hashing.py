"""Raw ids to rows of a table. It is exported with the networks, so serving cannot differ."""

from collections.abc import Mapping, Sequence
from zlib import crc32

import torch
from torch import Tensor, nn

PRIME = 2**31 - 1
"""Small enough that no product overflows 64 bits, which ONNX leaves undefined."""


def hashed(ids: Tensor, salt: str | Tensor) -> Tensor:
    """Any 64-bit integers to [0, PRIME), differently for each salt."""
    factor = factor_of(salt) if isinstance(salt, str) else salt
    return (ids % PRIME * factor + factor) % PRIME


def factor_of(name: str) -> int:
    return 1 + crc32(name.encode()) % (PRIME - 1)


def key_rows(x: Mapping[str, Tensor], fields: Sequence[str], size: int) -> Tensor:
    """Fields are hashed apart, so that only an addition and a remainder are left per candidate."""
    first, *others = (hashed(x[name], name) for name in fields)
    return sum(others, first) % size


class HashedEmbedding(nn.Module):
    """One table for all fields. A field's name is its salt."""

    def __init__(self, bits: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(2**bits, width, sparse=True)
        # Ids that were never trained must stay out of the way.
        nn.init.normal_(self.table.weight, std=0.01)

    def forward(self, ids: Tensor, field: str) -> Tensor:
        return self.table(hashed(ids, field) % self.table.num_embeddings)

    def columns(self, ids: Tensor, name: str) -> Tensor:
        """Each column of `ids` is a field of its own. Their embeddings come side by side."""
        factors = torch.tensor([factor_of(f"{name} {at}") for at in range(ids.shape[1])])
        return self.table(hashed(ids, factors) % self.table.num_embeddings).flatten(1)
