"""A bundle appears whole or not at all, and never at the cost of the user's other files."""

import hashlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

import shortlist
from shortlist.errors import ModelError, ShortlistError


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_bundle_needs_nothing_outside_its_folder(ranker, tmp_path):
    source = shutil.copy(ranker.path, tmp_path / "copy.cbm")
    written = shortlist.compile(source, tmp_path / "repo" / "ranker" / "1")
    source.unlink()
    model = shortlist.load(written.rename(tmp_path / "moved"))
    np.testing.assert_allclose(model.score(ranker.x), ranker.scores, atol=1e-6)
    assert model.provenance["model"] == "copy.cbm"
    assert model.provenance["model sha256"] == hashlib.sha256(ranker.path.read_bytes()).hexdigest()


def test_compiling_again_replaces_all_of_a_bundle(bundle, ranker):
    assert not shortlist.load(shortlist.compile(ranker.path, bundle)).tables
    assert not (bundle / "items").exists()
    assert list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_a_failure_half_way_leaves_the_old_bundle(bundle, catalogue, failure):
    def mapper(step, pieces):
        yield from map(step, pieces)
        raise failure

    before = snapshot(bundle.parent)
    with pytest.raises((KeyboardInterrupt, ShortlistError)):
        catalogue.compile(bundle, mapper=mapper)
    assert snapshot(bundle.parent) == before


@pytest.mark.parametrize("name", ["notes.txt", ".notes", "items/notes.txt"])
def test_a_users_file_in_a_bundle_is_never_deleted(bundle, ranker, name):
    (bundle / name).write_text("mine")
    before = snapshot(bundle.parent)
    with pytest.raises(ModelError, match="choose a new folder"):
        shortlist.compile(ranker.path, bundle)
    assert snapshot(bundle.parent) == before


def test_nor_is_a_file_that_appears_while_compiling(bundle, catalogue):
    def mapper(step, pieces):
        (bundle / "notes.txt").write_text("mine")
        return map(step, pieces)

    with pytest.raises(ModelError, match="choose a new folder"):
        catalogue.compile(bundle, mapper=mapper)
    assert (bundle / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("target", [".", "manifest.json", "manifest.json/inside"])
def test_nor_is_anything_that_is_not_a_bundle(ranker, tmp_path, target):
    (tmp_path / "manifest.json").write_text('{"files": [], "tables": []}')
    before = snapshot(tmp_path)
    with pytest.raises(ModelError):
        shortlist.compile(ranker.path, tmp_path / target)
    assert snapshot(tmp_path) == before


def test_scoring_integer_ids_imports_no_table_or_training_library(catalogue, tmp_path):
    catalogue.compile(tmp_path, users=None)
    script = (
        "import sys, numpy, shortlist;"
        "shortlist.load(sys.argv[1]).score(numpy.zeros((1, 3)), ids=[70]);"
        "shortlist.load(sys.argv[2]).score(numpy.zeros((1, 6)));"
        "print(*{'pyarrow', 'pandas', 'onnxruntime', 'onnx', 'catboost'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path, catalogue.ranker.path]
    assert subprocess.check_output(command, text=True).split() == []
