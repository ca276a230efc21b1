"""Recovers the keys of the categories that a model knows from its lookups' hashed keys.

A lookup's key is a sum of each of its parts times a power of an odd multiplier. Given all parts but
one, the last follows, and a wrong guess at the others almost never leaves a number of 32 bits.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.lookups import KEY_MULTIPLIER, BinLookup

_MOST_GUESSES = 1 << 22
"""For one lookup. Past this, only some of the keys are recovered."""


def known_keys(lookups: Sequence[BinLookup]) -> dict[int, Array]:
    """Sorted int64 keys by coding, each from the simplest lookup that reveals them."""
    known: dict[int, Array] = {}
    for lookup in sorted(lookups, key=lambda own: (len(own.codings), len(own.tests))):
        new = [coding for coding in lookup.codings if coding not in known]
        if len(new) == 1:
            known[new[0]] = _solve(lookup, new[0], known)
    return known


def _solve(lookup: BinLookup, wanted: int, known: Mapping[int, Array]) -> Array:
    parts = [known.get(coding) for coding in lookup.codings] + [np.arange(2)] * len(lookup.tests)
    powers = [pow(KEY_MULTIPLIER, len(parts) + 1 - at, 2**64) for at in range(len(parts))]
    most = max(1, _MOST_GUESSES // max(1, len(lookup.keys)))
    others = np.zeros(1, np.uint64)
    for values, power in zip(parts, powers, strict=True):
        if values is not None and len(others):
            terms = values[: most // len(others)].astype(np.uint64) * power
            others = (others[:, None] + terms).ravel()
    inverse = pow(powers[lookup.codings.index(wanted)], -1, 2**64)
    found = ((lookup.keys[:, None] - others) * inverse).view(np.int64)
    return np.unique(found[found == found.astype(np.int32)])
