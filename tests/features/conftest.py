import pytest

from shortlist.features.state.stores import open_store
from testkit.stores import Cluster, Redis, Sentinel
from tests.features.support import DECLARED


@pytest.fixture(scope="session")
def _redis():
    with Redis() as server:
        server.nodes = [server]
        yield server


@pytest.fixture(scope="session")
def _cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _sentinel():
    with Sentinel() as sentinel:
        yield sentinel


@pytest.fixture(params=["embedded", "redis", "cluster", "sentinel"])
def place(request, tmp_path):
    """What --state would be given, for each kind of store."""
    if request.param == "embedded":
        return str(tmp_path / "state")
    servers = request.getfixturevalue(f"_{request.param}")
    for node in servers.nodes:
        node.client.flushall()
    return servers.url


@pytest.fixture
def store(place):
    opened = open_store(place, DECLARED)
    yield opened
    opened.close()
