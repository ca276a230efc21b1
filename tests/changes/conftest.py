import pytest

from testkit.profiles import Catalogue


@pytest.fixture(scope="session")
def catalogue(ranker):
    return Catalogue(ranker)
