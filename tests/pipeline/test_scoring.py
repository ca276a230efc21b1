import gc
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import shortlist
from shortlist.errors import ExpiredError, InputError
from shortlist.inputs.request import as_request
from shortlist.pipeline import Member, read_pipeline
from shortlist.results import rank
from testkit.profiles import Catalogue

CASCADE = 'stage = [{model = "light", keep = 50}, {model = "ranker"}]'


def by_score(scores, rows):
    """Best first, with ties in input order."""
    return sorted(rows, key=lambda row: (-scores[row], row))


def named(ranker, x):
    return dict(zip(ranker.names, x.T, strict=True))


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_a_cascade_ranks_survivors_first_and_the_rest_by_their_cut(
    pipeline, ranker, trained, rows, first, second, bare
):
    x = ranker.x[:rows]
    scores = pipeline(
        f"""stage = [{{model = "light", keep = {first}}},
                     {{model = "grades", output = "2", keep = {second}}}, {{model = "ranker"}}]"""
    ).evaluate(as_request(x if bare else dict(reversed(named(ranker, x).items()))))
    light = by_score(trained.light.predict(x[:, [1, 0]]), range(rows))
    graded = by_score(trained.grades.predict_proba(x)[:, 2], light[:first])
    best = by_score(ranker.scores, graded[:second])
    assert scores.order.tolist() == best + graded[second:] + light[first:]
    expected = np.where(np.isin(np.arange(rows), best), ranker.scores[:rows], np.nan)
    assert_allclose(scores.values, expected, atol=1e-6)


def test_a_blend_with_top_k_and_each_stages_scores(pipeline, ranker, trained):
    bound = pipeline(
        """
        top_k = 7
        stage = [
            {model = "light", keep = 30},
            {model = "grades", name = "g"},
            {blend = "0.5 * g['2'] - g['0'] + sigmoid(light)"},
        ]
        """
    )
    request = as_request(ranker.x)
    request.stages = True
    scores = bound.evaluate(request)
    light, grades = (
        trained.light.predict(ranker.x[:, [1, 0]]),
        trained.grades.predict_proba(ranker.x),
    )
    blend = 0.5 * grades[:, 2] - grades[:, 0] + 1 / (1 + np.exp(-light))
    best = by_score(blend, by_score(light, range(400))[:30])[:7]
    ranking = rank(scores, None, None, None)
    assert ranking.indices.tolist() == best
    assert_allclose(ranking.scores, blend[best], atol=1e-6)
    assert len(rank(scores, None, 3, None)) == 3
    assert list(scores.stages) == ["light", "g.0", "g.1", "g.2", "blend"]
    assert_allclose(scores.stages["light"], light, atol=1e-6)
    assert np.isnan(scores.stages["g.1"]).sum() == 370
    with pytest.raises(InputError, match="no raw score"):
        bound.evaluate(as_request(ranker.x, raw=True))


def test_raw_reaches_only_the_last_stage(pipeline, ranker, trained):
    bound = pipeline('stage = [{model = "light"}, {model = "grades", output = "1"}]')
    expected = trained.grades.predict(ranker.x, "RawFormulaVal")[:, 1]
    assert_allclose(bound.evaluate(as_request(ranker.x, raw=True)).values, expected, atol=1e-6)


def test_each_stage_gets_only_the_context_that_it_knows(pipeline, ranker):
    bound, x = pipeline(CASCADE), ranker.x[:40].copy()
    x[:, [1, 4]] = 1, 0.5
    context = {"query_len": 0.5, "clicks": 1}
    scores = bound.evaluate(as_request(x[:, [0, 2, 3, 5]], context))
    assert_allclose(scores.values, ranker.model.predict(x), atol=1e-6)
    with pytest.raises(InputError, match="context has 'hour'"):
        bound.evaluate(as_request(x, {"hour": 9}))


def test_models_without_names_follow_the_pipelines_columns(pipeline, ranker, trained):
    bound = pipeline(
        """stage = [{model = "narrow", inputs = ["title_match", "bm25"]}, {model = "nameless"},
                    {model = "ranker"}, {blend = "narrow + nameless + ranker"}]"""
    )
    x = ranker.x
    expected = trained.narrow.predict(x[:, [5, 0]]) + trained.nameless.predict(x) + ranker.scores
    for candidates in x, dict(reversed(named(ranker, x).items())):
        assert_allclose(bound.evaluate(as_request(candidates)).values, expected, atol=1e-6)


def test_a_column_sent_for_one_stage_leaves_anothers_table_in_use(pipeline, ranker, trained):
    bound = pipeline('stage = [{model = "light", keep = 3}, {model = "feed"}]')
    catalogue = Catalogue(ranker)
    first, *others, cut = by_score(
        trained.light.predict([[3, v] for v in ranker.x[:4, 0]]), range(4)
    )
    ids = [7 if row == first else 10 * row for row in range(4)]
    scores = bound.evaluate(
        as_request({**catalogue.live(4), "clicks": [3] * 4}, ids=ids, user="u2")
    )
    catalogue.check(scores.values[others], range(4), 2, others)
    assert scores.order[2:].tolist() == [cut, first]
    assert (np.flatnonzero(scores.unscored).tolist(), scores.unknown) == ([first], 1)


def test_no_candidate_need_survive(pipeline, ranker):
    bound = pipeline('stage = [{model = "feed"}, {model = "light"}, {blend = "feed + light"}]')
    columns = {**Catalogue(ranker).live(2), "clicks": [1.0, 2.0]}
    scores = bound.evaluate(as_request(columns, ids=[1, 2], user="u2"))
    assert np.isnan(scores.values).all() and scores.order.tolist() == [0, 1]
    assert bound.evaluate(as_request([])).values.shape == (0,)


def test_an_error_in_a_later_stage_names_the_callers_row(pipeline, ranker, trained):
    best = by_score(trained.light.predict(ranker.x[:, [1, 0]]), range(400))[0]
    length = [None] * 400
    length[best] = "long"
    with pytest.raises(InputError, match=f"row {best}, input 'length'"):
        pipeline(CASCADE).evaluate(as_request({**named(ranker, ranker.x), "length": length}))


def test_models_are_resolved_once_and_not_kept(tmp_path, trained):
    path = tmp_path / "pipeline.toml"
    path.write_text('stage = [{model = "m", name = "a"}, {model = "m", name = "b"}]')
    declared, versions = read_pipeline(path), iter("12")
    bound = declared.bind(lambda *_: Member(next(versions), shortlist.load(trained.light)))
    assert bound.evaluate(as_request([[1, 2]])).versions == {"m": "1"}
    model = weakref.ref(bound.members["b"].scorer)
    gc.disable()
    try:
        del bound
        assert model() is None
    finally:
        gc.enable()


class Costly:
    """A model that moves a stopped clock on, by so much for each candidate."""

    def __init__(self, model, monkeypatch, seconds):
        self.model, self.schema, self.seconds, self.now = model, model.schema, seconds, 0.0
        self.engine, self.attribute_names, self.column_names = model.engine, (), ()
        self.kind = "costly"
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def evaluate(self, request):
        self.now += self.seconds * request.rows
        return self.model.evaluate(request)

    def request(self, x, seconds):
        request = as_request(x)
        request.deadline = self.now + seconds
        return request


@pytest.mark.parametrize("seconds", [0.001, 0.03, 0.1, 0.39])
def test_the_earlier_order_comes_back_flagged_and_in_time(
    pipeline, ranker, trained, models, monkeypatch, seconds
):
    costly = Costly(models["ranker"], monkeypatch, 0.001)
    text = 'fallback = true\nstage = [{model = "light"}, {model = "ranker"}]'
    bound, request = pipeline(text, ranker=costly), costly.request(ranker.x, seconds)
    scores = bound.evaluate(request)
    light = trained.light.predict(ranker.x[:, [1, 0]])
    assert costly.now < request.deadline
    assert (scores.flags, scores.order.tolist()) == (
        ("fallback:light",),
        by_score(light, range(400)),
    )
    assert_allclose(scores.values, light, atol=1e-6)
    with pytest.raises(ExpiredError, match="call rank"):
        scores.whole(None)

    costly.seconds /= 100
    scores = bound.evaluate(costly.request(ranker.x, 0.03))
    assert scores.flags == ()
    assert_array_equal(scores.whole(None), models["ranker"].score(ranker.x))


def test_there_is_no_fall_back_unless_it_is_declared(pipeline, ranker, models, monkeypatch):
    costly = Costly(models["ranker"], monkeypatch, 1)
    assert pipeline(CASCADE, ranker=costly).evaluate(costly.request(ranker.x, 0.1)).flags == ()


def test_a_stage_too_slow_for_its_first_slice_falls_back_in_time(
    pipeline, ranker, models, monkeypatch
):
    costly = Costly(models["ranker"], monkeypatch, 0.06)
    rules = '{filter = "bm25 > 0"}, {filter = "ranker > 9"}'
    text = f'fallback = true\nstage = [{{model = "light"}}, {{model = "ranker"}}, {rules}]'
    bound = pipeline(text, ranker=costly)
    for _ in range(12):
        request = costly.request(ranker.x, 0.15)
        scores = bound.evaluate(request)
        assert costly.now < request.deadline and scores.flags == ("fallback:light",)
        assert set(scores.order) == set(np.flatnonzero(ranker.x[:, 0] > 0))


def test_a_stage_that_mixes_rows_runs_whole_or_not_at_all(pipeline, ranker, models, monkeypatch):
    costly, sizes = Costly(models["ranker"], monkeypatch, 0.001), []
    costly.engine, evaluate = SimpleNamespace(mixes_rows=True), costly.evaluate
    costly.evaluate = lambda request: sizes.append(request.rows) or evaluate(request)
    text = 'fallback = true\nstage = [{model = "light"}, {model = "ranker"}]'
    bound = pipeline(text, ranker=costly)
    flags = [bound.evaluate(costly.request(ranker.x, left)).flags for left in (0.6, 0.6, 0.3)]
    assert (flags, sizes) == ([(), (), ("fallback:light",)], [400, 400])
