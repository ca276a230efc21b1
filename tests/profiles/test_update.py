import numpy as np
import pytest

import shortlist
from shortlist.compiler.profiles.update import update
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
        (catalogue.items([1]), "'author'"),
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
