"""One server of two workers follows a repository. Each test has a model folder of its own."""

import shutil

import pytest

from testkit.servers import serve
from tests.repository.served import REMOVAL_SECONDS, Model, Workers
from tests.server.conftest import bundles, publish  # noqa: F401


@pytest.fixture(scope="session")
def repository(tmp_path_factory, publish):  # noqa: F811
    root = tmp_path_factory.mktemp("repository") / "models"
    publish(root / "other/1", 1)
    flags = "--poll-seconds", 0.05, "--removal-delay", REMOVAL_SECONDS
    with serve(root, *flags, workers=2) as server, Workers(server) as workers:
        yield root, workers


@pytest.fixture
def model(repository, ranker, publish, tmp_path):  # noqa: F811
    root, workers = repository
    model = Model(root / tmp_path.name, workers, ranker)
    publish(model.folder / "1", 1)
    model.reaches("1", "serving")
    yield model
    shutil.rmtree(model.folder, ignore_errors=True)
