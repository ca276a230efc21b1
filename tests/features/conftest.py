import pytest

from shortlist.features.state.stores import open_store
from testkit.stores import Redis


@pytest.fixture(scope="session")
def _redis():
    with Redis() as server:
        yield server


@pytest.fixture
def redis(_redis):
    _redis.client.flushall()
    return _redis


@pytest.fixture(params=["embedded", "redis"])
def place(request, tmp_path):
    """What --state would be given, for each kind of store."""
    if request.param == "embedded":
        return str(tmp_path / "state")
    return request.getfixturevalue("redis").url


@pytest.fixture
def store(place):
    opened = open_store(place)
    yield opened
    opened.close()
