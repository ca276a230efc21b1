import shutil

import pytest

from testkit.profiles import Catalogue


@pytest.fixture(scope="session")
def catalogue(ranker):
    return Catalogue(ranker)


@pytest.fixture(scope="session")
def original(catalogue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    catalogue.compile(folder, attributes=["clicks"])
    return folder


@pytest.fixture
def bundle(original, tmp_path):
    """A bundle with both tables, for a test to spoil."""
    return shutil.copytree(original, tmp_path / "bundle")
