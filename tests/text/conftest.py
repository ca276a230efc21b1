from types import SimpleNamespace

import pytest

import shortlist
from testkit.texts import tiny_xlm_roberta


@pytest.fixture(scope="session")
def reference():
    """Scores from sentence-transformers."""
    library = pytest.importorskip("sentence_transformers")

    def scores(folder, queries, texts):
        queries = [queries] * len(texts) if isinstance(queries, str) else queries
        return library.CrossEncoder(str(folder)).predict(list(zip(queries, texts, strict=True)))

    return scores


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, reference):
    """A small XLM-R's `folder`, its `bundle` and the loaded `model`."""
    folder = tiny_xlm_roberta(tmp_path_factory.mktemp("tiny"))
    bundle = shortlist.compile(folder, tmp_path_factory.mktemp("bundles") / "tiny")
    return SimpleNamespace(folder=folder, bundle=bundle, model=shortlist.load(bundle))
