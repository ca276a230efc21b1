"""The index against a dict keyed by each id's text."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.errors import InputError
from shortlist.inputs.ids import narrowest, one_id
from shortlist.runtime.profiles import index as index_module
from shortlist.runtime.profiles.index import Index, build_index

EDGES = [0, 7, -1, -7, 2**32, 2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1]
NEAR = ["007", "-0", "+7", " 7", "7 ", "7\n", "7.0", "0x7", "7e0", "", "-", "\u0667", "9" * 20]
NEAR += [str(2**64 + 7), str(2**64 * 2 + 7), "-01", "7:", "/7"]
INTEGERS = st.sampled_from(EDGES) | st.integers(-(2**63), 2**64 - 1)
IDS = INTEGERS | st.sampled_from(NEAR) | st.text(max_size=70)


def text(ids):
    return pa.array([str(value) for value in ids], pa.large_string())


@given(
    st.lists(INTEGERS, min_size=1, unique=True) | st.lists(IDS, min_size=1, unique_by=str),
    st.lists(IDS),
    st.booleans(),
)
def test_an_id_finds_its_own_row_or_none(stored, others, narrow):
    index = build_index(narrowest(text(stored)) if narrow else text(stored), "id")
    rows = {str(value): row for row, value in enumerate(stored)}
    wanted = stored + others + EDGES + NEAR
    expected = [rows.get(str(value), -1) for value in wanted]
    assert index.find(text(["skipped", *wanted])[1:]).tolist() == expected
    assert [index.find(one_id(value))[0] for value in wanted] == expected
    for dtype in (np.int8, np.uint32, np.int64, np.uint64):
        span = np.iinfo(dtype)
        fit = [value for value in wanted if type(value) is int and span.min <= value <= span.max]
        found = index.find(np.array(fit, dtype)[::-1])[::-1]
        assert found.tolist() == [rows.get(str(value), -1) for value in fit]


@pytest.mark.parametrize("stem", ["", "a long stem, "])
def test_texts_that_share_a_hash_never_share_a_row(monkeypatch, stem):
    wanted = text([f"{stem}a", f"{stem}b", f"{stem}c"])
    slots = build_index(wanted, "id").slots
    others = text([f"{stem}x", f"{stem}b", f"{stem}cc"])
    assert Index(others, slots).find(wanted).tolist() == [-1, 1, -1]
    monkeypatch.setattr(index_module, "hash_text", lambda ids: np.zeros(len(ids), np.uint64))
    with pytest.raises(InputError, match="'a', 'b' share a hash"):
        build_index(text(["a", "b"]), "id")
