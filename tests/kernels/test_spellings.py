"""A spelling that a model does not know, of a category that it does, is that category."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shortlist
from shortlist.runtime.kernels.hashing import hash_text
from shortlist.runtime.kernels.lookups import KEY_MULTIPLIER, BinLookup
from shortlist.runtime.kernels.spellings import Spellings
from shortlist.runtime.trees.known_keys import known_keys
from tests.support.trainers import train_catboost, train_lightgbm
from tests.support.trees import assert_close


def text(words):
    return pa.array(words, pa.large_string())


def keys(words, bits=64):
    return hash_text(text(words)).view(np.int64) << 64 - bits >> 64 - bits


@pytest.mark.parametrize("bits", [32, 64])
def test_only_other_spellings_of_the_same_value_are_taken(bits):
    known = ["3", "-12", "5.0", "7", "7.0", "True", "0", "3.1", "123456789012345678"]
    meant = {"3.0": "3", "3.000": "3", "3.": "3", "-12.0": "-12", "5": "5.0", "5.00": "5.0"}
    meant |= {"1": "True", "1.0": "True", "TRUE": "True", "false": "0", "0.0": "0"}
    own = [*known, "03", "3.10", "3.01", "30", "3 ", "", "-", ".0", "t", "123456789012345678.0"]
    found = Spellings(keys(known, bits), bits).keys(text([*meant, *own]))
    assert found.tolist() == keys([*meant.values(), *own], bits).tolist()


def test_new_ids_are_not_matched_by_chance_among_many_short_hashes():
    known = keys([str(number) for number in range(400_000)], 32)
    new = [str(number) for number in range(400_000, 500_000)]
    np.testing.assert_array_equal(Spellings(known, 32).keys(text(new)), keys(new, 32))
    decimals = keys([f"{number}.0" for number in range(5000)], 32)
    assert Spellings(decimals, 32).keys(text(["4999"])) == decimals[-1]


def members():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"member": rng.random(400) < 0.5, "shop": rng.integers(1, 9, 400)})
    return frame, frame.member * 2 + np.sin(frame.shop * 3.0)


def spellings_of(frame):
    floats = frame.astype(float)
    yield from (frame, floats, frame.astype(int))
    for written in frame, floats:
        yield pd.read_csv(io.StringIO(written.to_csv(index=False)), dtype=str)


@pytest.mark.parametrize("one_hot", [2, 20])
@pytest.mark.parametrize("trained_as", [int, str, "decimals"])
def test_catboost(trained_as, one_hot):
    frame, y = members()
    seen = frame.astype(float).astype(str) if trained_as == "decimals" else frame.astype(trained_as)
    trained = train_catboost(seen, y, list(frame), one_hot_max_size=one_hot)
    model = shortlist.load(trained)
    for rows in spellings_of(frame):
        assert_close(model.score(rows), trained.predict(seen))


def test_categories_that_occur_only_in_combinations_are_known():
    def lookup(codings, *parts):
        hashed = np.zeros(len(parts[0]), np.uint64)
        for part in parts:
            hashed = (hashed + part.astype(np.uint64) * KEY_MULTIPLIER) * KEY_MULTIPLIER
        return BinLookup(codings, np.zeros((len(parts) - len(codings), 3)), hashed, None, 0)

    a, b, c = np.sort(np.random.default_rng(0).integers(-(2**31), 2**31, (3, 30)))
    known = known_keys([lookup((0, 1, 2), a, b, c), lookup((0, 1), a, b, c % 2), lookup((1,), b)])
    np.testing.assert_array_equal([known[0], known[1], known[2]], [a, b, c])


@pytest.mark.parametrize("trained_as", [int, str])
def test_lightgbm(trained_as):
    frame, y = members()
    seen = frame.astype(trained_as).astype("category")
    booster = train_lightgbm(seen, y)
    model = shortlist.load(booster)
    for rows in spellings_of(frame):
        assert_close(model.score(rows), booster.predict(seen))


def by_level(levels):
    codes = np.arange(200) % len(levels)
    frame = pd.DataFrame({"kind": pd.Categorical.from_codes(codes, levels)})
    booster = train_lightgbm(frame, codes * 1.0)
    return shortlist.load(booster), booster.predict(frame)[: len(levels)]


def test_a_fraction_is_found_in_any_precision_and_beside_other_text():
    model, expected = by_level([0.1, 0.7, 2.5])
    assert_close(model.score({"kind": np.array([0.1, 0.7, 2.5], np.float32)}), expected)
    assert_close(model.score({"kind": ["0.10", "7e-1", "2.50", "other"]})[:3], expected)


def test_among_text_names_a_number_is_a_name_or_a_code_but_never_both():
    model, expected = by_level(["other", "40", "1"])
    assert_close(model.score({"kind": [0, 40, 2]}), expected)
    with pytest.raises(shortlist.ShortlistError, match=r"row 1, input 'kind'.*both"):
        model.score({"kind": [0, 1]})


def test_a_float_that_may_have_been_rounded_is_not_a_name():
    model, _ = by_level([2**24, 2**24 + 1])
    with pytest.raises(shortlist.ShortlistError, match="lost digits"):
        model.score({"kind": np.array([2**24 + 1], np.float32)})
