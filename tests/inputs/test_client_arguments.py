"""A client refuses a wrong argument as a model does, before it sends anything."""

import numpy as np
import pytest

from shortlist.client import exchanges
from shortlist.errors import InputError

ROWS = np.zeros((3, 2))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"top_k": 2.0}, "top_k as a count"),
        ({"top_k": "2"}, "top_k as a count"),
        ({"output": 7}, "output to rank by as a string"),
        ({"model": ROWS}, "name as a string"),
    ],
)
def test_an_argument_of_the_wrong_type(arguments, reason):
    with pytest.raises(InputError, match=reason):
        exchanges.rank(**{"model": "ranker", "candidates": ROWS} | arguments)
