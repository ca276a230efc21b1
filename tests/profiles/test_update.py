import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shortlist
from shortlist.changes.offline import update
from shortlist.errors import InputError, ModelError
from shortlist.inputs.ids import as_ids
from shortlist.runtime.trees.engine import TreeEngine
from testkit.profiles import ITEM


def with_authors(items, first):
    return {**items, "author": first + np.arange(len(items["item_id"]))}


@pytest.fixture
def old(catalogue, tmp_path):
    catalogue.compile(
        tmp_path / "1",
        items=with_authors(catalogue.items(), 0),
        attributes=["author"],
        default_item=catalogue.profile(ITEM, 390),
        provenance={"run": 12},
    )
    return tmp_path / "1"


def check(catalogue, model, ids, rows, user=3):
    catalogue.check(model.score(catalogue.live(len(ids)), ids=ids, user=f"u{user}"), rows, user)


def test_only_the_given_rows_are_computed(catalogue, old, tmp_path, monkeypatch):
    encoded, encode = [], TreeEngine.encode
    monkeypatch.setattr(
        TreeEngine, "encode", lambda *call: encoded.append(call[2].rows) or encode(*call)
    )
    items = with_authors(catalogue.items([350, 351], [20, 5]), 1000)
    new = shortlist.load(update(old, tmp_path / "2", items=items))
    assert encoded == [2]
    check(catalogue, new, [*range(0, 3000, 10), 5, 6], [0, 1, 350, *range(3, 300), 351, 390])
    assert new.attributes(["author"], as_ids([20, 5, 30]))[0]["author"].tolist() == [1000, 1001, 3]
    assert (new.tables["item"].layout.count, new.provenance["run"]) == (301, "12")
    check(catalogue, shortlist.load(old), [20, 5], [2, 390])


def test_in_place_while_the_old_model_is_in_use(catalogue, old):
    before = shortlist.load(old)
    update(old, old, users=catalogue.users([350]))
    check(catalogue, shortlist.load(old), [20], [2], user=350)
    check(catalogue, shortlist.load(old), [20], [2])
    check(catalogue, before, [20], [2])


@pytest.mark.parametrize(
    ("new_id", "kind"), [("5", "integer"), (2**63, "integer"), ("05", "string")]
)
def test_ids_change_type_only_when_they_must(catalogue, old, new_id, kind):
    new = shortlist.load(update(old, old, items=with_authors(catalogue.items([350], [new_id]), 0)))
    assert new.schema.item_key.dtype == kind
    check(catalogue, new, [str(new_id), "20"], [350, 2])


def test_a_refused_update_leaves_the_bundle(catalogue, old):
    for items, message in [
        (None, "--items"),
        (with_authors(catalogue.items([1, 1]), 0), "row 2.*duplicate of 10"),
        (catalogue.items([1], [1]), "row 1.*1 is new.*'author'"),
        ({"item_id": [10], "klicks": [1]}, "expected some of the columns"),
        ({"item_id": [1], "author": [1], "clicks": [1]}, "'freshness', 'length'"),
    ]:
        with pytest.raises(InputError, match=message):
            update(old, old, items=items)
    check(catalogue, shortlist.load(old), [10], [1])


def test_a_table_cannot_be_added(catalogue, tmp_path):
    catalogue.compile(tmp_path, users=None)
    with pytest.raises(InputError, match="no table of users"):
        update(tmp_path, tmp_path, users=catalogue.users())


def test_damage_is_not_copied_under_a_new_checksum(catalogue, old, tmp_path):
    tensors = old / "items" / "tensors.0.bin"
    tensors.write_bytes(tensors.read_bytes()[::-1])
    with pytest.raises(ModelError, match="corrupt"):
        update(old, tmp_path / "2", users=catalogue.users([350]))


def test_one_column_changes_and_ids_are_removed(catalogue, old):
    update(old, old, items={"item_id": [20], "author": [77]}, remove_items=[30, 31])
    update(old, old, items={"item_id": [20], **catalogue.columns(ITEM[:1], [350])})
    update(old, old, items={"item_id": [20], **catalogue.columns(ITEM[1:], [350])})
    new = shortlist.load(update(old, old, remove_users=["u1"]))
    check(catalogue, new, [20, 40], [350, 4])
    assert new.attributes(["author"], as_ids([20]))[0]["author"].tolist() == [77]
    ranking = new.rank(catalogue.live(3), ids=[30, 32, 31], user="u3")
    assert ranking.ids == [32], "the default profile stands in for unknown ids, not removed ones"
    with pytest.raises(InputError, match="no profile for the user"):
        new.rank(catalogue.live(1), ids=[20], user="u1")
    update(old, old, items=with_authors(catalogue.items([351], [30]), 0))
    check(catalogue, shortlist.load(old), [30], [351])


def test_a_small_change_shares_the_other_rows(catalogue, tmp_path):
    rows = np.arange(100_000) % 300
    catalogue.compile(tmp_path / "1", items=catalogue.items(rows, np.arange(100_000)))
    update(tmp_path / "1", tmp_path / "2", items=catalogue.items([350, 351], [5, -1]))
    update(tmp_path / "2", tmp_path / "3", remove_items=[-1, 6])
    files = {file.stat().st_ino: file.stat().st_size for file in tmp_path.glob("*/*/*")}
    assert sum(files.values()) < 1.1 * shortlist.load(tmp_path / "1").size
    check(catalogue, shortlist.load(tmp_path / "2"), [5, -1, 6], [350, 351, 6])
    last = shortlist.load(tmp_path / "3")
    assert last.rank(catalogue.live(3), ids=[5, -1, 6], user="u3").ids == [5]
    assert last.tables["item"].count == 99_999

    update(tmp_path / "3", tmp_path / "3", remove_items=range(20_000, 100_000))
    assert not (tmp_path / "3" / "items-patch").exists()
    check(catalogue, shortlist.load(tmp_path / "3"), [5, 7], [350, 7])


def test_updates_at_once_lose_no_rows(catalogue, old):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: update(old, old, users=catalogue.users([n])), range(350, 356)))
    assert shortlist.load(old).tables["user"].count == 26
    assert list(old.parent.iterdir()) == [old]


def test_what_a_killed_update_left_is_removed(catalogue, old, tmp_path):
    script = (
        "import os, pathlib, sys; from shortlist.runtime.bundle import staged\n"
        "with staged(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "2"], check=False)
    assert len(list(tmp_path.iterdir())) == 3
    update(old, old, users=catalogue.users([350]))
    assert list(tmp_path.iterdir()) == [old]
