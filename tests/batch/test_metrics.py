from itertools import permutations

import catboost.utils
import lightgbm
import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from shortlist.batch.metrics import Ranked, auc, difference, mean
from shortlist.errors import InputError

RNG = np.random.default_rng(0)
GROUPS = RNG.permutation(np.repeat(np.arange(20), 12))
LABELS = RNG.integers(0, 4, len(GROUPS)) * (GROUPS > 0)
SCORES = RNG.normal(size=len(GROUPS)) + LABELS / 3
TIED = SCORES.round()
TOGETHER = np.argsort(GROUPS, kind="stable")


def each(metric, scores):
    """Group 0 has nothing relevant."""
    return [np.nan] + [metric(LABELS[g == GROUPS], scores[g == GROUPS]) for g in range(1, 20)]


@pytest.mark.parametrize("k", [1, 5, None])
def test_ndcg_with_ties_is_scikit_learns(k):
    expected = each(lambda y, s: metrics.ndcg_score([y], [s], k=k), TIED)
    np.testing.assert_allclose(Ranked(LABELS, TIED, GROUPS).ndcg(k), expected)


def test_exponential_gain_in_input_order_is_lightgbms():
    data = lightgbm.Dataset(
        np.zeros((240, 1)), LABELS[TOGETHER], group=[12] * 20, init_score=TIED[TOGETHER]
    )
    settings = {"objective": "lambdarank", "metric": "ndcg", "eval_at": [5], "verbose": -1}
    expected = lightgbm.Booster({**settings, "num_threads": 1}, data).eval_train()[0][2]
    found = Ranked(LABELS, TIED, GROUPS, "input").ndcg(5, "exponential")
    assert mean(np.nan_to_num(found, nan=1)) == pytest.approx(expected)


def test_worst_order_is_catboosts():
    def theirs(metric, labels):
        arguments = labels[TOGETHER], TIED[TOGETHER], metric
        return catboost.utils.eval_metric(*arguments, group_id=GROUPS[TOGETHER], thread_count=1)[0]

    ranked = Ranked(LABELS, TIED, GROUPS, "worst")
    assert mean(np.nan_to_num(ranked.ndcg(5), nan=1)) == pytest.approx(theirs("NDCG:top=5", LABELS))
    assert mean(np.nan_to_num(ranked.reciprocal_rank())) == pytest.approx(theirs("MRR", LABELS))


def test_average_precision_and_auc_are_scikit_learns():
    expected = each(lambda y, s: metrics.average_precision_score(y > 0, s), SCORES)
    np.testing.assert_allclose(Ranked(LABELS, SCORES, GROUPS).average_precision(), expected)
    expected = each(lambda y, s: metrics.roc_auc_score(y >= 2, s), TIED)
    np.testing.assert_allclose(Ranked(LABELS, TIED, GROUPS).auc(relevant=2), expected)
    assert auc(LABELS, TIED) == pytest.approx(metrics.roc_auc_score(LABELS > 0, TIED))


@pytest.mark.parametrize("metric", ["ndcg", "reciprocal_rank", "average_precision"])
@pytest.mark.parametrize("scores", [[3, 2, 2, 2, 2, 1], [1] * 6, [2, 2, 1, 1, 1, 1]])
def test_a_tie_counts_as_the_mean_over_its_orders(metric, scores):
    labels, orders = np.array([0, 1, 0, 2, 0, 1]), np.array(list(permutations(range(6))))
    groups = np.repeat(np.arange(len(orders)), 6)
    every = Ranked(labels[orders].ravel(), np.array(scores)[orders].ravel(), groups, "input")
    found = getattr(Ranked(labels, scores, np.zeros(6)), metric)()
    assert found[0] == pytest.approx(getattr(every, metric)().mean())


@pytest.mark.parametrize("count", [2, 6, 7, 12, 240])
def test_the_interval_is_that_of_a_paired_t_test(count):
    one, other = SCORES[:count], TIED[:count]
    found, expected = difference(one, other), stats.ttest_rel(one, other).confidence_interval()
    assert found.high - found.low == pytest.approx(expected.high - expected.low, rel=1e-4)
    assert found.mean == pytest.approx((expected.high + expected.low) / 2)


def test_negative_labels_are_refused():
    with pytest.raises(InputError, match="from 0"):
        Ranked([-1, 1], [0, 1], [0, 0]).ndcg()
