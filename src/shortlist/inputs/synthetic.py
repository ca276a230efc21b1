"""Makes up valid requests from a model's description, for warming it up and for load tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.ids import as_ids
from shortlist.inputs.request import Request
from shortlist.inputs.tables import as_frame
from shortlist.schema import Description, Id, Input, Scope

FREE_LENGTH = 16
"""The length given to an axis that may have any."""

_WORDS = ("the", "of", "a", "river", "city", "price", "light", "winter", "how", "makes", "small")
_QUERY_WORDS, _TEXT_WORDS = (3, 10), (20, 100)
_LARGEST = {"float32": 1e30, "float64": 1e30, "int32": 2**31 - 1, "bool": 1}


def synthetic_request(
    description: Description, candidates: int, seed: int = 0, *, named: bool = False
) -> Request:
    """A request of this many candidates. The same seed gives the same request.

    Profiles are asked for by id if the description has sample ids, and are made up otherwise.
    The candidates are a bare float32 matrix if the model allows one, unless `named`.
    """
    rng, schema = np.random.default_rng(seed), description.schema
    named = named or schema.positions == "unknown"
    ids = _sample(description.item_ids, candidates, rng) if description.item_ids else None
    user = _sample(description.user_ids, 1, rng)[0] if description.user_ids else None
    own: list[Scope] = ["candidate", "item"] if ids is None else ["candidate"]
    shared: list[Scope] = ["context", "user"] if user is None else ["context"]
    return Request(
        _frame(schema.scoped(*own), candidates, rng, named),
        _frame(schema.scoped(*shared), 1, rng, named=True),
        None if ids is None else as_ids(ids),
        user,
    )


def _sample(pool: Sequence[Id], count: int, rng: np.random.Generator) -> list[Id]:
    return [pool[at] for at in rng.choice(len(pool), count, replace=count > len(pool)).tolist()]


def _frame(inputs: Sequence[Input], rows: int, rng: np.random.Generator, named: bool) -> Frame:
    if not inputs:
        return EMPTY
    columns = {spec.name: _values(spec, rows, rng) for spec in inputs}
    if named or any(spec.shape or not spec.dtype.startswith("float") for spec in inputs):
        return as_frame(columns)
    return Frame(rows, np.column_stack(list(columns.values())).astype(np.float32))


def _values(spec: Input, rows: int, rng: np.random.Generator) -> Any:
    if spec.dtype == "text":
        least, most = _QUERY_WORDS if spec.scope in ("context", "user") else _TEXT_WORDS
        sizes = rng.integers(least, most, size=rows)
        return as_column([" ".join(rng.choice(_WORDS, size)) for size in sizes])
    if spec.dtype == "category" and spec.examples:
        return as_column([spec.examples[at] for at in rng.integers(len(spec.examples), size=rows)])
    return _numbers(spec, (rows, *(FREE_LENGTH if n < 0 else n for n in spec.shape)), rng)


def _numbers(spec: Input, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    # Without a span, 0 to 1 is the range most likely to suit a count, a mask, a log or an index.
    largest = _LARGEST.get(spec.dtype, 2**62)
    low, high = (min(max(end, -largest), largest) for end in spec.span or (0, 1))
    if spec.dtype.startswith("float"):
        return rng.uniform(low, high, shape).astype(spec.dtype)
    whole = rng.integers(int(low), int(high), shape, endpoint=True)
    return whole if spec.dtype == "category" else whole.astype(spec.dtype)
