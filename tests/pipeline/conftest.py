from types import SimpleNamespace

import numpy as np
import pytest

import shortlist
from shortlist.pipeline import Member, read_pipeline
from testkit.faces import train
from testkit.profiles import Catalogue


@pytest.fixture(scope="session")
def trained(ranker):
    """The trainer's own models. `light` takes two of the ranker's columns, in another order."""
    x, y = ranker.x, ranker.scores
    return SimpleNamespace(
        ranker=ranker.model,
        light=train(x[:, [1, 0]], y, ["Clicks", "bm25"]),
        nameless=train(x, -y),
        narrow=train(x[:, [5, 0]], y),
        grades=train(x, np.digitize(y, [-1, 0]), ranker.names, "Classifier"),
    )


@pytest.fixture(scope="session")
def models(trained, ranker, tmp_path_factory):
    loaded = {name: shortlist.load(model) for name, model in vars(trained).items()}
    return {**loaded, "feed": Catalogue(ranker).compile(tmp_path_factory.mktemp("feed"))}


@pytest.fixture
def pipeline(tmp_path, models):
    """Binds the declared text to `models`, or to the given stand-ins for some of them."""

    def bind(text, live=(), **others):
        (tmp_path / "pipeline.toml").write_text(text)
        every = models | others
        return read_pipeline(tmp_path / "pipeline.toml", live).bind(
            lambda name, version: Member(version or "1", every[name])
        )

    return bind
