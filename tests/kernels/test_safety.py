"""The kernel stays inside its memory, whatever the array or the tables."""

import ctypes
import json
import mmap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from shortlist import Model
from shortlist.compiler.profiles.roles import Roles
from shortlist.compiler.trees.compile import compile_forest
from shortlist.errors import ModelError, ShortlistError
from shortlist.runtime.kernels import headers
from shortlist.runtime.kernels.isa import available
from shortlist.runtime.trees.settings import Transform
from tests.support.forests import RECIPES, random_forest

PAGES = 16 * mmap.PAGESIZE


@pytest.fixture(scope="module")
def guarded():
    """Bytes between two pages that fault when touched."""
    memory = np.frombuffer(mmap.mmap(-1, PAGES + 2 * mmap.PAGESIZE), np.uint8)
    for offset in 0, PAGES + mmap.PAGESIZE:
        page = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


@pytest.mark.parametrize("isa", available())
@pytest.mark.parametrize("width", [1, 3, 4, 7, 9, 18])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_an_array_may_touch_a_guard_page(guarded, isa, width, precision, monkeypatch):
    monkeypatch.setenv("SHORTLIST_ISA", isa)
    forest = random_forest(0, 30, depths=[4], width=width, precision=precision)
    model = Model(compile_forest(forest, Roles()))
    for rows in 1, 7, 17, 33, 128, 131, 271:
        for dtype in np.float32, np.float64:
            x = np.random.default_rng(rows).normal(size=(rows, width)).astype(dtype)
            for memory in guarded[: x.nbytes], guarded[-x.nbytes :]:
                flat = memory.view(dtype)
                for view in flat.reshape(x.shape), flat.reshape(width, rows).T:
                    for layout in view, view[::-1], view[:, ::-1]:
                        layout[...] = x
                        np.testing.assert_array_equal(model.score(layout), model.score(x))


def test_threads_share_models():
    models = [
        Model(compile_forest(random_forest(0, **RECIPES[r]), Roles()))
        for r in ("cursor", "outliers")
    ]
    x = np.random.default_rng(0).normal(size=(3000, 7))
    expected = [model.score(x) for model in models]

    def agrees(call):
        rows = slice(call, call * 14)
        return np.array_equal(models[call % 2].score(x[rows]), expected[call % 2][rows])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(1, 200)))


def numbers_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict | list):
            yield from numbers_in(inner)
        elif type(inner) is int:
            yield value, key


@pytest.mark.parametrize(
    ("recipe", "name"),
    [(recipe, "trees") for recipe in ("cursor", "levels", "linear", "categories")]
    + [("categories", "shap")],
)
def test_wrong_tables_with_a_right_checksum_are_refused_or_harmless(recipe, name):
    bundle = compile_forest(random_forest(0, **RECIPES[recipe]), Roles())
    rng, refused = np.random.default_rng(0), 0
    x = rng.normal(size=(300, 7))
    for trial in range(80):
        structure = json.loads(bundle.files[f"{name}.json"])
        numbers = bytearray(bundle.files[f"{name}.bin"])
        if trial % 2:
            places = list(numbers_in(structure))
            owner, key = places[rng.integers(len(places))]
            owner[key] = int(rng.choice([-1, 0, owner[key] + 1, 2**31, 2**62]))
        else:
            for at in rng.integers(len(numbers), size=2):
                numbers[at] = rng.integers(256)
        files = {f"{name}.json": json.dumps(structure).encode(), f"{name}.bin": bytes(numbers)}
        refused += 1
        with suppress(ModelError), np.errstate(all="ignore"):
            model = Model(replace(bundle, files=bundle.files | files))
            call = model.explain if name == "shap" else model.rank
            assert (len(call(x)), len(call(x[:1]))) == (300, 1)
            refused -= 1
    assert refused > 20


@pytest.mark.parametrize("field", ["ITEMS", "DATA", "DIMENSIONS"])
def test_an_unexpected_layout_of_arrays_is_refused(field, monkeypatch):
    monkeypatch.setattr(headers, field, getattr(headers, field) + 8)
    with pytest.raises(ShortlistError, match="cannot find the data of numpy"):
        headers.check_headers()


def test_the_short_way_takes_only_matrices_that_the_usual_way_has_taken():
    forest = replace(random_forest(0, 8, depths=[4], outputs=2), transform=Transform("softmax"))
    model, x = Model(compile_forest(forest, Roles())), np.random.default_rng(0).normal(size=(9, 7))
    assert model.engine.score_matrix(x) is None
    expected = model.score(x, raw=False)
    np.testing.assert_array_equal(model.engine.score_matrix(x[::-1]), expected[::-1])
    model.score(x.astype(int), raw=False)
    for other in x[:0], x[0], x[:, :6], x[None], x.astype(int), x.astype(">f8"), x.astype("f4"):
        assert model.engine.score_matrix(other) is None
