import pytest

from shortlist.errors import ModelError
from shortlist.server.repository.listing import scan
from shortlist.server.repository.routing import Split, in_order, read_routing


def test_versions_sort_as_numbers():
    versions = ["old", "v1.9", "v1.10", "2", "9", "10", "2024-01-09", "2024-01-10"]
    assert in_order(reversed(versions)) == versions


def test_a_larger_share_keeps_the_users_it_had():
    def users(share):
        return {user for user in range(5000) if Split(version="2", share=share).takes("m", user)}

    assert set() == users(0) < users(0.1) < users(0.5) < users(1) == set(range(5000))
    assert 430 < len(users(0.1)) < 570


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[canary]\nversion = 2\nshare = 10", "canary.share"),
        ("[canary]\nversion = 2\nshare = nan", "canary.share"),
        ("[shadow]\nshare = 1", "shadow.version"),
        ('default = "../1"', "default"),
        ("default = 1.10", "in quotes"),
        ("format = 2", "format"),
    ],
)
def test_a_bad_routing_file_names_the_key(tmp_path, text, words):
    (tmp_path / "routing.toml").write_text(text)
    with pytest.raises(ModelError, match=words):
        read_routing(tmp_path / "routing.toml")


def test_what_a_path_is_served_as(tmp_path, publish):
    for place in "feed/3", "alone":
        publish(tmp_path / place, 1)
    (tmp_path / "feed" / ".4").mkdir()

    def names(path):
        return {name: list(found.versions) for name, found in scan(path).items() if found.versions}

    assert names(tmp_path / "alone") == {"alone": ["1"]}
    assert names(tmp_path / "feed" / "3") == names(tmp_path) == {"feed": ["3"]}
