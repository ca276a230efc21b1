"""A damaged bundle gives a ModelError, and never a score."""

import json
import shutil

import numpy as np
import pytest

import shortlist
from shortlist.errors import ModelError
from shortlist.inputs.ids import as_ids
from shortlist.runtime.bundle import sections


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "first byte": lambda data: flip(data, 0),
    "middle byte": lambda data: flip(data, len(data) // 2),
    "last byte": lambda data: flip(data, len(data) - 1),
    "truncated": lambda data: data[:-1],
    "emptied": lambda data: b"",
    "extended": lambda data: data + b"\0",
}


def files_of(bundle):
    return [path for path in sorted(bundle.rglob("*")) if path.is_file()]


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damaged_file_is_named_before_it_is_used(bundle, catalogue, damage):
    for path in files_of(bundle):
        if not (data := path.read_bytes()):
            continue
        path.write_bytes(DAMAGE[damage](data))
        with pytest.raises(ModelError, match=path.name):
            shortlist.load(bundle).verify()
        with pytest.raises(ModelError, match=path.name):
            model = shortlist.load(bundle)
            model.score(catalogue.live(1), ids=[70], user="u3")
            model.attributes(["clicks", "length"], as_ids([70]))
            shortlist.update(bundle, bundle, users={"user_id": ["u3"], "query_len": [0]})
        path.write_bytes(data)


def test_any_missing_file_is_named_on_opening(bundle):
    for path in files_of(bundle):
        aside = path.rename(bundle.parent / "aside")
        with pytest.raises(ModelError, match=path.name):
            shortlist.load(bundle)
        aside.rename(path)


def test_only_the_blocks_in_use_are_read(catalogue, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "BLOCK_BYTES", 256)
    catalogue.compile(tmp_path).verify()
    tensors = tmp_path / "items" / "tensors.0.bin"
    tensors.write_bytes(DAMAGE["last byte"](tensors.read_bytes()))
    model = shortlist.load(tmp_path)
    for _ in range(2):
        scores = model.score(catalogue.live(100), ids=np.arange(100) * 10, user="u3")
        catalogue.check(scores, range(100), 3)
        for items in (None, catalogue.items([1])):
            with pytest.raises(ModelError, match="checksum of block"):
                model.score(catalogue.live(2), ids=[10, 2990], user="u3", items=items)


def test_a_table_from_another_bundle_is_refused(bundle, catalogue, tmp_path):
    items = catalogue.items(range(100, 400), range(0, 3000, 10))
    catalogue.compile(tmp_path / "other", items=items, attributes=["clicks"])
    shutil.copytree(tmp_path / "other" / "items", bundle / "items", dirs_exist_ok=True)
    with pytest.raises(ModelError, match="differs from the manifest"):
        shortlist.load(bundle)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda body: {**body, "format": 3}, "expected bundle format 1 to 2, found 3; upgrade"),
        (lambda body: {**body, "provenance": {}}, "checksum"),
        (lambda body: [body], "not a Shortlist manifest"),
        (lambda body: None, "not a Shortlist manifest"),
    ],
)
def test_an_edited_or_newer_manifest(bundle, edit, message):
    manifest = bundle / "manifest.json"
    manifest.write_text(json.dumps(edit(json.loads(manifest.read_text()))))
    with pytest.raises(ModelError, match=message):
        shortlist.load(bundle)
