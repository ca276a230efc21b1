"""Long lists of numbers are read apart from the rest, and must mean what the plain parser says."""

import json
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shortlist.errors import InputError
from shortlist.server.http import bodies, json_numbers
from shortlist.server.http.bodies import parse_json

MATRIX = np.random.default_rng(0).normal(size=(300, 7)).tolist()


def parse(text):
    return json_numbers.parse_numbers_apart(text, lambda body: [(body, ("rows",))])


def plain(body):
    """Comparable: an array as lists, and null like NaN."""
    rows = body.get("rows")
    return json.dumps({**body, "rows": rows.tolist()} if isinstance(rows, np.ndarray) else body)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(json_numbers, "_PIECE_BYTES", 500)


@pytest.mark.parametrize("spacing", [{}, {"indent": 2}, {"separators": (",", ":")}])
@pytest.mark.parametrize("flat", [False, True])
def test_numbers_come_as_one_array_with_null_and_nan_missing(spacing, flat):
    rows = [[None, 3, float("nan"), -0.0, 1e-320, 2**53 - 1, 0.1], *MATRIX]
    rows = [cell for row in rows for cell in row] if flat else rows
    body = {"model": 'null NaN "rows":[', "rows": rows, "ids": list(range(2000)), "user": None}
    found = parse(json.dumps(body, **spacing).encode())
    assert isinstance(found["rows"], np.ndarray)
    assert_array_equal(found.pop("rows"), np.array(body.pop("rows"), float))
    assert found == body


@pytest.mark.parametrize(
    "odd",
    [
        *([1] * 6, [1] * 8, [[1], *[1] * 6], [[1, 1], [], *[1] * 5], [True] * 7, ["1"] * 7),
        *(5, None, [2**53 + 1] * 7, [10**30] * 7, [float("inf")] * 7, {"a": 1}, []),
    ],
)
@pytest.mark.parametrize("at", [0, 150, 300])
def test_any_other_row_leaves_the_list_to_the_plain_parser(odd, at):
    body = {"rows": [*MATRIX[:at], odd, *MATRIX[at:]]}
    assert parse(json.dumps(body).encode()) == body


def test_whole_numbers_stay_integers_of_64_bits():
    rows = [2**63 - 1, -(2**63), *range(1000)]
    found = parse(json.dumps({"rows": rows}).encode())["rows"]
    assert found.dtype == np.int64 and found.tolist() == rows
    assert parse(json.dumps({"rows": [2**63, *rows]}).encode())["rows"] == [2**63, *rows]


def test_a_list_under_another_key_or_in_a_string_stays_what_it_was():
    body = {"context": {"rows": MATRIX}, "note": 'a":' + json.dumps(MATRIX), "rows": [[1]]}
    assert parse(json.dumps(body).encode()) == body


def test_damaged_text_is_refused_or_read_as_the_plain_parser_does():
    rng, whole = random.Random(0), json.dumps({"rows": MATRIX[:20], "top_k": 3}).encode()
    damaged = [whole.replace(b"]]", b"],]"), whole.replace(b"]]", b"]],[1]"), whole[:-20]]
    for _ in range(1500):
        at = rng.choice([i for i, byte in enumerate(whole) if byte in b"[],"]) + rng.randrange(2)
        insert = rng.choice([b"", b",", b"[", b"]", b"null", b"-", b"}", b'"', b"[]", b" "])
        damaged.append(whole[:at] + insert + whole[at + rng.randrange(2) :])
    for text in damaged:
        try:
            expected = plain(parse_json(text))
        except InputError as error:
            with pytest.raises(InputError) as caught:
                parse(text)
            assert str(caught.value) == str(error)
        else:
            assert plain(parse(text)).replace("NaN", "null") == expected


def test_a_body_parsed_in_parts_is_the_same(monkeypatch):
    body = {"rows": [{"a": "é", "b": [1, 2.5, None]}, 2**64 - 1], "context": {"x": [[1e-7]]}, "": 1}
    monkeypatch.setattr(bodies, "_PARTS_BYTES", 0)
    assert parse_json(json.dumps(body).encode()) == body
    assert parse_json(b'{"a": 1, "a": 2, "b": 1e999}') == {"a": 2, "b": float("inf")}
    with pytest.raises(InputError, match="nested too deep"):
        parse_json(b'{"a": %b%b}' % (b"[" * 500, b"]" * 500))
