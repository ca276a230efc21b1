import shutil

import pytest

import shortlist
from testkit.servers import serve


@pytest.fixture(scope="session")
def bundles(ranker, tmp_path_factory):
    """Bundles by number. Each scores `ranker.scores` plus its number, which shows who answered."""
    folder = tmp_path_factory.mktemp("bundles")
    for number in 1, 2, 3, 10:
        model = ranker.model.copy()
        scale, bias = model.get_scale_and_bias()
        model.set_scale_and_bias(scale, bias + number)
        shortlist.compile(model, folder / str(number))
    return {int(path.name): path for path in folder.iterdir()}


@pytest.fixture(scope="session")
def publish(bundles):
    def publish(folder, number):
        """Copy a bundle to a hidden folder, and rename it into place."""
        hidden = shutil.copytree(bundles[number], folder.with_name(f".{folder.name}"))
        hidden.rename(folder)

    return publish


@pytest.fixture(scope="session")
def slow(ranker, tmp_path_factory):
    """A bundle of the ranker 100 times over, so that a large request has to be queued."""
    import catboost

    model = catboost.sum_models([ranker.model] * 100, [0.01] * 100)
    return shortlist.compile(model, tmp_path_factory.mktemp("slow") / "slow")


@pytest.fixture(scope="session")
def server(ranker):
    with serve(ranker.path, "--max-candidates", 200_000, "--max-message-bytes", 8 << 20) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with shortlist.Client(server.address, timeout=120) as client:
        yield client
