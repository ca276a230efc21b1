"""Long lists of numbers are read apart from the rest, and must mean what the plain parser says."""

import json
import math
import random
from decimal import Decimal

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
        *(5, None, [2**53 + 1] * 7, [10**30] * 7, {"a": 1}, []),
    ],
)
@pytest.mark.parametrize("at", [0, 150, 300])
def test_any_other_row_leaves_the_list_to_the_plain_parser(odd, at):
    body = {"rows": [*MATRIX[:at], odd, *MATRIX[at:]]}
    assert parse(json.dumps(body).encode()) == body


def test_whole_numbers_stay_integers():
    rows = [2**53 - 1, 1 - 2**53, *range(1000)]
    found = parse(json.dumps({"rows": rows}).encode())["rows"]
    assert found.dtype == np.int64 and found.tolist() == rows
    assert parse(json.dumps({"rows": [2**53, *rows]}).encode())["rows"] == [2**53, *rows]


def test_each_number_has_the_bits_that_python_gives_it():
    rng, floats = random.Random(0), np.random.default_rng(0).normal(size=20_000)
    texts = [*map(repr, floats.tolist()), *map(str, floats.astype("f"))]
    for value in (floats * 10.0 ** np.linspace(-60, 60, len(floats))).tolist():
        halfway = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
        texts += [repr(value), f"{value:.{rng.randrange(19)}E}", f"{halfway:.17e}"]
    for _ in range(20_000):
        whole, decimals = rng.randrange(10 ** rng.randint(1, 12)), rng.randint(1, 9)
        texts.append(f"{whole}.{rng.randrange(10**decimals):0{decimals}}")
    texts += ["0e99", "-0.0", "1e-320", "1e308", "9007199254740993.0", "0." + "0" * 40 + "1", "1e5"]
    texts += ["9223372036854775807.5", "0." + "0" * 27 + "1e-99", "1" * 29 + "e99", "-Infinity"]
    found = parse(b'{"rows": [%b]}' % ",".join(texts).encode())["rows"]
    assert_array_equal(found.view(np.int64), np.array(list(map(float, texts))).view(np.int64))


NOT_NUMBERS = "01 -01 - 1. .5 -.5 1.2.3 1..2 +1 1e 1e+ 1e5.0 1e5e5 --1 1- 1-2 1/2 / nul nulll NaNa"
NOT_NUMBERS += " -null 0x1 1_0 e5 é \0 1\1"


@pytest.mark.parametrize("token", NOT_NUMBERS.split(" "))
def test_what_json_does_not_allow_is_refused(token):
    with pytest.raises(InputError, match="as JSON"):
        parse(b'{"rows": [%b%b, 1]}' % (b"1.5, " * 300, token.encode()))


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
            assert json.loads(plain(parse(text)).replace("NaN", "null")) == json.loads(expected)


def test_a_body_parsed_in_parts_is_the_same(monkeypatch):
    body = {"rows": [{"a": "é", "b": [1, 2.5, None]}, 2**64 - 1], "context": {"x": [[1e-7]]}, "": 1}
    monkeypatch.setattr(bodies, "_PARTS_BYTES", 0)
    assert parse_json(json.dumps(body).encode()) == body
    assert parse_json(b'{"a": 1, "a": 2, "b": 1e999}') == {"a": 2, "b": float("inf")}
    with pytest.raises(InputError, match="nested too deep"):
        parse_json(b'{"a": %b%b}' % (b"[" * 500, b"]" * 500))
