import numpy as np
import pytest
from scipy.stats import spearmanr

from shortlist.results import Scores
from shortlist.server.telemetry.agreement import compare


@pytest.mark.parametrize("seed", range(5))
def test_the_correlation_is_spearmans_with_ties(seed):
    ours, noise = np.random.default_rng(seed).integers(8, size=(2, 50)).astype(float)
    found = compare(Scores(ours), Scores(ours + noise))
    assert found.correlation == pytest.approx(spearmanr(ours, ours + noise).statistic)


def test_a_shift_agrees_and_a_reversal_does_not():
    values = np.arange(100.0)
    shifted, reversed_ = (compare(Scores(other), Scores(values)) for other in (values + 5, -values))
    assert (shifted.gap, shifted.overlap, shifted.correlation) == (5, 1, 1)
    assert (reversed_.overlap, reversed_.correlation) == (0, -1)
    assert compare(Scores(np.roll(values, -3)), Scores(values)).overlap == 0.7


def test_a_pipeline_is_compared_by_its_order():
    values = np.array([np.nan, np.nan, 1, 2])
    cut = Scores(values, order=np.array([2, 3, 1, 0]))
    found = compare(cut, Scores(np.array([0.0, 1, 3, 2])))
    assert (found.overlap, found.correlation) == (1, 1)


def test_what_has_no_order_is_not_compared():
    assert compare(Scores(np.ones(1)), Scores(np.ones(1))).overlap is None
    several = Scores(np.ones((4, 2)), outputs=("a", "b"))
    assert compare(several, Scores(np.arange(4.0))).overlap is None
    assert compare(Scores(np.ones(4)), Scores(np.arange(4.0))).correlation == 0
