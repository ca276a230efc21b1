import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.errors import InputError
from shortlist.inputs.frame import EMPTY
from shortlist.inputs.ids import as_ids
from shortlist.inputs.request import Call, Request, as_request
from shortlist.results import Scores, best_first, rank, rank_request

TIED = st.sampled_from([0.0, -0.0, 1.0, 2.0, math.inf, -math.inf, math.nan])


@given(st.lists(TIED, max_size=60), st.none() | st.integers(0, 8))
def test_ties_keep_their_order_and_nan_comes_last(values, top_k):
    def place(row):
        return (1, 0) if math.isnan(values[row]) else (0, -values[row])

    expected = sorted(range(len(values)), key=place)[:top_k]
    assert best_first(np.array(values), top_k).tolist() == expected


@pytest.mark.parametrize("top_k", [-1, 2.5, "3"])
def test_top_k_is_a_count(top_k):
    with pytest.raises(InputError, match="top_k"):
        Call("", Request(EMPTY), top_k=top_k)


def test_several_outputs_rank_by_the_named_one():
    scores = Scores(np.array([[1.0, 5.0], [2.0, 4.0]]), outputs=("click", "like"))
    assert rank(scores, as_ids(["a", "b"]), None, "click").ids == ["b", "a"]
    assert rank(scores, None, 1, "like").scores.tolist() == [[1.0, 5.0]]
    for output in (None, "share"):
        with pytest.raises(InputError, match="'click', 'like'"):
            rank(scores, None, None, output)


def test_unscored_candidates_follow_even_a_score_of_nan():
    scores = Scores(np.array([np.nan, np.nan, -np.inf]), np.array([True, False, False]))
    ranking = rank(scores, as_ids([7, 8, 9]), None, None)
    assert (ranking.ids, ranking.scored.tolist()) == ([9, 8, 7], [True, True, False])


@pytest.mark.parametrize("levels", [3, 500, 10**9])
def test_a_long_ranking_keeps_ties_in_input_order(levels):
    values = np.random.default_rng(0).integers(levels, size=1000).astype(np.float32)
    values[[5, 9]] = 0.0, -0.0
    assert best_first(values).tolist() == sorted(range(1000), key=lambda row: -values[row])


def test_excluded_ids_are_left_out_and_pinned_ones_come_first():
    def ranked(top_k=None, ids=(1, 2, 3, 4, 2), **rules):
        request = as_request(np.zeros((5, 1)), ids=ids, **rules)
        return rank_request(Scores(np.arange(5.0)), request, top_k, None).ids

    assert ranked(exclude=[2, 99]) == [4, 3, 1]
    assert ranked(3, pin=["3", 1, 3], exclude=[4]) == [3, 1, 2]
    for rules, words in [
        ({"pin": [9]}, "which ids lacks"),
        ({"pin": [1], "exclude": [1]}, "both in exclude and in pin"),
        ({"exclude": [1], "ids": None}, "pass the candidates' ids"),
    ]:
        with pytest.raises(InputError, match=words):
            ranked(**rules)
