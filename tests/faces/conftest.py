from types import SimpleNamespace

import pytest

from testkit.faces import build_repository
from testkit.servers import serve


@pytest.fixture(scope="session")
def repository(tmp_path_factory, ranker):
    folder = tmp_path_factory.mktemp("faces")
    return SimpleNamespace(folder=folder, **vars(build_repository(folder, ranker)))


@pytest.fixture(scope="session")
def server(repository):
    limits = ["--max-candidates", 5000, "--max-message-bytes", 1 << 20]
    with serve(repository.folder, *limits, "--allow-host", "ranking.test") as running:
        yield running
