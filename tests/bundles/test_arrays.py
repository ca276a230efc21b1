"""Mapped arrays are stored once, checked before use, and shared between bundles."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import shortlist
from shortlist.errors import ModelError
from shortlist.runtime.bundle import MappedArray, copy_bundle, read_bundle, staged, write_bundle

TABLE = np.random.default_rng(0).standard_normal((50_000, 5), np.float32)


def with_arrays(original, target, **arrays):
    mapped = {name: MappedArray(values) for name, values in arrays.items()}
    with staged(target) as folder:
        write_bundle(replace(read_bundle(original), tables={}, arrays=mapped), folder)
    return target


def inodes(bundle):
    return {file.stat().st_ino for file in bundle.glob("arrays/*.bin")}


def test_equal_arrays_are_stored_once(original, tmp_path):
    arrays = {"a": TABLE, "b/weight": TABLE.copy(), "turned": TABLE.T, "empty": TABLE[:0]}
    for _ in range(2):
        bundle = with_arrays(original, tmp_path / "1", **arrays)
    assert len(inodes(bundle)) == 3
    for name, array in pickle.loads(pickle.dumps(read_bundle(bundle).arrays)).items():
        np.testing.assert_array_equal(array.values, arrays[name])


def test_damage_is_found_in_the_rows_that_are_wanted(original, tmp_path):
    (file,) = with_arrays(original, tmp_path / "1", a=TABLE).glob("arrays/*.bin")
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    array, rows = read_bundle(tmp_path / "1").arrays["a"], np.array([[3, 9000], [0, 3]])
    np.testing.assert_array_equal(array.take(rows), TABLE[rows])
    with pytest.raises(ModelError, match=file.name):
        array.take(np.array([49_999]))
    with pytest.raises(ModelError, match=file.name):
        shortlist.load(tmp_path / "1").verify()
    sound = with_arrays(original, tmp_path / "2", a=TABLE)
    shortlist.load(sound).verify()


def test_versions_and_their_copies_share_bytes(original, tmp_path):
    first = with_arrays(original, tmp_path / "repo" / "1", a=TABLE)
    second = with_arrays(original, tmp_path / "repo" / "2", b=TABLE, c=TABLE + 1)
    assert inodes(first) < inodes(second)
    copy_bundle(first, tmp_path / "a")
    copy_bundle(second, tmp_path / "b", [tmp_path / "a"])
    assert inodes(tmp_path / "a") < inodes(tmp_path / "b")
    assert not inodes(tmp_path / "b") & inodes(second)
    shortlist.load(tmp_path / "b").verify()
