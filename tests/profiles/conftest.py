import pytest

from tests.support.profiles import Catalogue


@pytest.fixture(scope="session")
def catalogue(ranker):
    return Catalogue(ranker)
